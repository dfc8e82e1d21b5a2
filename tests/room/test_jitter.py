"""Words that wait in WebRTC's jitter buffer when their track is muted or ends."""

import pytest
from livekit.rtc._proto import stats_pb2

from livekit_vibeasr.room import ffi, jitter, participants
from tests.support.listening import listening
from tests.support.rooms import open_stage
from tests.support.serving import until
from tests.support.tones import script


class Counters:
    """Stands in for a remote track's statistics. Each poll finds one more packet played."""

    def __init__(self, delay_s):
        self.delay_s, self.flowing, self.num_polls = delay_s, True, 0
        self._stats = stats_pb2.RtcStats()

    async def polled(self):
        wanted = self.num_polls + 3
        await until(lambda: self.num_polls >= wanted)

    async def get(self, _track):
        self.num_polls += 1
        if self.flowing:
            rtp = self._stats.inbound_rtp
            rtp.received.packets_received += 1
            rtp.inbound.jitter_buffer_emitted_count += 960
            rtp.inbound.jitter_buffer_delay += 960 * self.delay_s
        return [self._stats]


@pytest.fixture
async def delayed(monkeypatch):
    """Ana, whose audio is 1.5 s late, with her track's counters and what is heard of her."""
    monkeypatch.setattr(jitter, "POLL_S", 0.02)
    async with open_stage() as stage, listening(stage.room) as heard:
        ana = await stage.join("ana", "Ana")
        counters = Counters(1.5)
        monkeypatch.setattr(ffi, "get_stats", counters.get)
        await ana.say(script(1.5))
        await counters.polled()
        yield ana, counters, heard


async def test_a_mute_waits_for_the_delayed_words_and_no_others(delayed):
    ana, _, heard = delayed
    ana.mute()
    await ana.say(script(0.6, "one two", 1.5, "no", 0.6))
    await ana.leave()
    await heard.listener.aclose()

    assert [final.text for final in heard.finals] == ["one two"]
    assert heard.events["gap"] == []


async def test_the_delayed_words_of_someone_who_leaves_are_a_gap(delayed):
    ana, _, heard = delayed
    await ana.leave()
    left_s = heard.listener.now_s
    await heard.listener.aclose()

    [gap] = heard.events["gap"]
    assert (gap.speaker.name, gap.reason, gap.audio_lost) == ("Ana", participants.DROPPED, True)
    assert gap.span.duration_s == pytest.approx(1.5)
    assert gap.start_s < left_s <= gap.end_s


@pytest.mark.parametrize("change", [{"delay_s": 0.1}, {"flowing": False}], ids=str)
async def test_a_buffer_that_has_caught_up_or_run_empty_leaves_no_gap(delayed, change):
    ana, counters, heard = delayed
    vars(counters).update(change)
    await counters.polled()
    await ana.leave()
    await heard.listener.aclose()

    assert heard.events["gap"] == []
