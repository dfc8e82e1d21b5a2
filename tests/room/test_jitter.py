"""Words that wait in WebRTC's jitter buffer when their track is muted or ends."""

import asyncio
import contextlib
import time

import pytest

from livekit_vibeasr.core.transcript import Spans
from livekit_vibeasr.room import ffi, jitter, reader
from tests.support.jitter import delay_tracks
from tests.support.listening import listening
from tests.support.livekit_server import freeze
from tests.support.rooms import open_stage
from tests.support.tones import script


@pytest.fixture
async def delayed(monkeypatch):
    """Ana, whose audio is 1.5 s late, with her track's counters and what is heard of her."""
    counters = delay_tracks(monkeypatch, 1.5)
    async with open_stage() as stage, listening(stage.room) as heard:
        ana = await stage.join("ana", "Ana")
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
    assert (gap.speaker.name, gap.reason, gap.audio_lost) == ("Ana", reader.DROPPED, True)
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


@pytest.mark.parametrize("ending", ["mute", "leave"])
async def test_a_burst_counts_before_any_of_it_has_waited(delayed, monkeypatch, ending):
    ana, counters, heard = delayed
    counters.delay_s = 0.03
    await counters.polled()
    monkeypatch.setattr(jitter, "POLL_S", 60.0)
    await asyncio.sleep(0.1)

    counters.arrive(burst_s=1.5)
    if ending == "mute":
        ana.mute()
        await ana.say(script(0.6, "one two", 2.0))
    await ana.leave()
    await heard.listener.aclose()

    gaps = [gap.span.duration_s for gap in heard.events["gap"]]
    expected = ("one two", []) if ending == "mute" else ("", [pytest.approx(1.5, abs=0.05)])
    assert (heard.text("Ana"), gaps) == expected


async def test_what_is_held_from_after_a_mute_is_no_gap(delayed):
    ana, _, heard = delayed
    ana.mute()
    await asyncio.sleep(1.1)
    await ana.leave()
    await heard.listener.aclose()

    assert heard.events["gap"] == []


@pytest.mark.parametrize(("lost_s", "reasons"), [(0.1, []), (0.4, [reader.PACKETS_LOST])])
async def test_a_stall_that_loses_many_packets_is_a_gap(delayed, lost_s, reasons):
    _, counters, heard = delayed
    counters.flowing = False
    await asyncio.sleep(1.0)
    counters.arrive(lost_s=lost_s)
    await counters.polled()

    assert [gap.reason for gap in heard.events["gap"]] == reasons
    assert all(gap.span.duration_s >= 1.0 for gap in heard.events["gap"])


async def test_a_burst_that_has_only_just_come_is_not_taken_for_a_wrong_key(monkeypatch):
    counters = delay_tracks(monkeypatch, 0.03)
    monkeypatch.setattr(jitter, "POLL_S", 60.0)
    async with contextlib.aclosing(jitter.JitterBuffer(None, print, encrypted=True)) as buffer:
        await buffer.poll()
        counters.arrive(burst_s=2.0)
        counters.flowing = False
        await buffer.poll()

        assert (buffer.undecrypted, round(buffer.held_s, 1)) == (False, 2.0)


async def test_a_blocked_event_loop_does_not_put_a_mute_off(monkeypatch):
    counters = delay_tracks(monkeypatch, 0.03)
    async with open_stage() as stage, listening(stage.room) as heard:
        stage.queue_s = 3
        ana = await stage.join("ana", "Ana")
        await counters.polled()
        speaking = asyncio.create_task(ana.say(script(1.0, "no please", 0.5)))
        await asyncio.sleep(0.1)
        ana.mute()
        await asyncio.sleep(0)
        time.sleep(2.0)
        await speaking
        await asyncio.sleep(0.5)
        await heard.listener.aclose()

    assert heard.finals == []


async def test_someone_who_is_ignored_is_not_heard_while_the_last_poll_waits(delayed, monkeypatch):
    ana, _, heard = delayed
    monkeypatch.setattr(ffi, "get_stats", lambda _: asyncio.Event().wait())
    heard.listener.update_options(ignore=["ana"])
    await ana.say(script(0.1, "no please", 0.3))
    await heard.listener.aclose()

    assert heard.finals == []


async def test_the_time_without_packets_during_a_mute_is_no_stall(monkeypatch):
    counters = delay_tracks(monkeypatch, 0.03)
    async with open_stage() as stage, listening(stage.room) as heard:
        ana = await stage.join("ana", "Ana")
        await counters.polled()
        counters.flowing = False
        await asyncio.sleep(0.7)
        assert heard.listener.late_s("ana") > 0.5

        ana.mute()
        ana.unmute()
        assert heard.listener.late_s("ana") == 0


@pytest.fixture
async def frozen(livekit_server):
    """Ana in a real room, what is heard of her, and a way to speak while its server is frozen."""
    async with open_stage(livekit_server) as stage, listening(stage.room) as heard:
        ana = await stage.join("ana", "Ana")
        await ana.say(script(2.0))
        yield ana, heard, lambda pcm: asyncio.gather(freeze(livekit_server), ana.say(pcm))


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["mute", "leave"])
async def test_words_said_in_a_freeze_just_before_the_end_are_text_or_a_gap(frozen, ending):
    ana, heard, say_frozen = frozen
    await say_frozen(script(0.2, "one two three four five six seven eight", 0.2))
    said_s = heard.listener.now_s
    if ending == "mute":
        ana.mute()
    else:
        await ana.leave()
    await asyncio.sleep(4.0)
    await heard.listener.aclose()

    gaps = Spans(gap.span for gap in heard.events["gap"])
    assert "seven eight" in heard.text("Ana") or gaps.within(said_s - 0.5, said_s + 0.5)


@pytest.mark.slow
async def test_words_said_in_a_freeze_just_before_an_opt_in_stay_out(frozen):
    ana, heard, say_frozen = frozen
    opt_outs = heard.listener.opt_outs
    opt_outs.switch("ana", True)
    await say_frozen(script(1.1, "no please", 0.6))
    opt_outs.switch("ana", False)
    await ana.say(script(5.0, "good morning", 3.0))
    await heard.listener.aclose()

    assert [final.text for final in heard.finals if opt_outs.allows(final)] == ["good morning"]
