"""An engine that is slow, or fails on some audio, costs that audio at most."""

import asyncio
import contextlib
import math

import pytest
from livekit.agents import APIConnectOptions, APIError

from livekit_vibeasr import RoomListener, Speaker
from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.protocol import Segment, Word, join_text
from livekit_vibeasr.engines.base import Capacity, Decoded, Priority
from tests.support.listening import Heard, listening
from tests.support.serving import retry_at_once, serve, tone_stt, until
from tests.support.streams import Recorded
from tests.support.tones import ToneEngine, script

ANA, BEN = Speaker("ana", "Ana"), Speaker("ben", "Ben")
QUICK = APIConnectOptions(max_retry=2, retry_interval=0.01)


class Allergic(ToneEngine):
    """Answers audio that holds the word "stop" with `reaction(audio)`."""

    def __init__(self, reaction, **options):
        super().__init__(**options)
        self._reaction = reaction

    async def decode(self, audio, priority):
        decoded = await super().decode(audio, priority)
        return self._reaction(audio) if "stop" in join_text(decoded.segments) else decoded


def out_of_memory(audio):
    raise MemoryError


def answer(**fields):
    return lambda audio: Decoded((Segment(**{"start": 0, "end": 1} | fields),), len(audio))


NONSENSE = {
    "out of memory": out_of_memory,
    "no answer": lambda audio: None,
    "broken text": lambda audio: Decoded(
        (Segment.model_construct(text="\ud800", start=0, end=1),), len(audio)
    ),
    "endless text": answer(text="ha " * 2_000_000),
    "not a number": answer(text="ha", embedding=(math.nan,)),
}


def gaps_of(stt):
    gaps = []
    stt.on("error", lambda failure: gaps.append(failure.error.body))
    return lambda: [(g["start_s"], g["end_s"]) for g in gaps if g and g["code"] == "gap"]


@pytest.mark.parametrize("reaction", NONSENSE.values(), ids=NONSENSE)
async def test_nonsense_costs_one_utterance_of_one_track(reaction, monkeypatch):
    retry_at_once(monkeypatch)
    async with listening(engine=Allergic(reaction)) as heard, asyncio.timeout(20):
        await heard.listener.play({ANA: script("one", 1, "stop", 1, "two"), BEN: script(3, "yes")})
    assert (heard.text("Ana"), heard.text("Ben")) == ("one two", "yes")
    assert [(gap.speaker, gap.start_s) for gap in heard.events["gap"]] == [(ANA, 1.2)]
    assert set(heard.names("error")) == {"Ana"}


async def test_times_stay_within_the_audio_whatever_the_engine_says():
    word = Word(text="ha", start=10**15, end=-5)
    async with listening(engine=Allergic(answer(text="ha", end=10**15, words=(word,)))) as heard:
        await heard.listener.play({ANA: script(1, "stop", 1)})
    (final,) = heard.finals
    for timed in (final, *final.words):
        assert 0.7 <= timed.start_s <= timed.end_s <= 1.4


async def test_giving_up_an_utterance_keeps_the_audio_that_the_vad_has_yet_to_judge():
    class Dawdles:
        """Holds each event back once the engine is at work, until an utterance is given up."""

        def __init__(self, stream):
            self.push_frame, self.end_input = stream.push_frame, stream.end_input
            self.aclose, self._stream = stream.aclose, stream

        async def __aiter__(self):
            async for event in self._stream:
                if event.timestamp > 1.5:
                    await until(gaps)
                yield event

    async with serve(Allergic(out_of_memory, window_s=1.0)) as server:
        stt = tone_stt(server.url)
        gaps, open_stream = gaps_of(stt), stt.options.vad.stream
        stt.options.vad.stream = lambda: Dawdles(open_stream())
        async with Recorded(stt.stream(conn_options=QUICK)) as heard:
            heard.push(script("stop one two three four five six", 2, "bye"))
            finals = await heard.finish()
    assert finals[-1].text == "bye"
    assert gaps() == [(0, pytest.approx(1.5, abs=0.1))]


async def test_without_a_vad_a_failure_costs_half_a_minute_and_not_the_whole_backlog():
    async with serve(Allergic(out_of_memory, window_s=5.0)) as server:
        stt = tone_stt(server.url, vad=None, interim_results=False)
        gaps = gaps_of(stt)
        async with Recorded(stt.stream(conn_options=QUICK)) as heard:
            heard.push(script("one", 6, "stop", 40, "two", 1), seconds=1)
            assert [final.text for final in await heard.finish()] == ["one", "two"]
    assert gaps() == [pytest.approx((5, 35), abs=0.01)]


async def test_without_a_vad_failures_far_apart_do_not_add_up():
    engine = ToneEngine(window_s=1.0)
    async with serve(engine) as server:
        stt = tone_stt(server.url, vad=None, interim_results=False)
        async with Recorded(stt.stream(conn_options=QUICK)) as heard:
            for word in ("one", "two", "three"):
                engine.failures.append(MemoryError())
                heard.push(script(0.3, word, 2.5))
                await heard.wait_for("final", word)


async def test_speech_that_outlasts_the_retries_is_reported_as_a_gap():
    engine = ToneEngine()
    async with serve(engine) as server:
        stt = tone_stt(server.url)
        gaps = gaps_of(stt)
        async with Recorded(stt.stream(conn_options=QUICK)) as heard:
            heard.push(script(1, "one two three"))
            await until(lambda: heard.texts("interim"))
            await server.aclose()
            with pytest.raises(APIError):
                await heard.ended()
    assert gaps() == [pytest.approx((1, 1.68), abs=0.01)]
    assert (heard.texts("interim")[-1], heard.order[-1]) == ("", "end")


async def test_a_busy_engine_drops_interims_and_no_finals():
    engine = ToneEngine()
    engine.capacity = Capacity(requests=1)
    engine.running.clear()
    async with listening(engine=engine) as heard:
        ana, ben = (heard.listener.add_track(who, who.identity) for who in (ANA, BEN))
        ana.push(script("hello", 0.6))
        ana.flush()
        await until(lambda: any(priority is Priority.FINAL for priority, _ in engine.calls))
        waiting = len(engine.calls)
        for _ in range(10):
            ben.push(script("one two", 0.04))
            await asyncio.sleep(0.02)
        ben.flush()
        assert len(engine.calls) == waiting
        engine.running.set()
        await heard.wait_for("Ben", " ".join(["one two"] * 10))
        await heard.wait_for("Ana", "hello")


async def test_an_engine_that_cannot_keep_up_gives_gaps_and_holds_a_bounded_backlog(monkeypatch):
    monkeypatch.setattr("livekit_vibeasr.client.transcriber.BACKLOG_S", 5.0)
    engine = ToneEngine()
    engine.running.clear()
    async with (
        serve(engine) as server,
        contextlib.aclosing(RoomListener(tone_stt(server.url))) as listener,
    ):
        heard, feed = Heard(listener), listener.add_track(ANA, "track")
        feed.push(script(*["one two", 0.6] * 50))
        await until(lambda: len(heard.events["gap"]) >= 44)
        (track,) = listener._transcribers
        assert track.client._session.num_buffered < to_samples(6)
        engine.running.set()
        await until(lambda: len(heard.finals) + len(heard.events["gap"]) == 50)
    starts = sorted(each.start_s for each in [*heard.finals, *heard.events["gap"]])
    assert [start - starts[0] for start in starts] == pytest.approx(
        [1.04 * n for n in range(50)], abs=0.03
    )


async def test_a_monologue_that_began_on_a_full_backlog_is_heard_once_there_is_room(monkeypatch):
    monkeypatch.setattr("livekit_vibeasr.stt.stream.BACKLOG_S", 2.0)
    engine = ToneEngine()
    engine.running.clear()
    async with serve(engine) as server:
        stt = tone_stt(server.url)
        gaps, first = gaps_of(stt), " ".join(["one"] * 10)
        async with Recorded(stt.stream()) as heard:
            heard.push(script(first, 1, "two three", 0.04))
            await until(lambda: heard.stream._transcriber._detector.judged > to_samples(3.8))
            engine.running.set()
            await heard.wait_for("final", first)
            heard.push(script("four five six"))
            finals = await heard.finish()
    assert [final.text for final in finals] == [first, "four five six"]
    assert gaps() == [pytest.approx((3.36, 3.84), abs=0.05)]
