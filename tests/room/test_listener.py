"""Recordings and live audio through a listener, without a room."""

import asyncio
import contextlib

import numpy as np
import pytest
from livekit.agents import APIError

from livekit_vibeasr import RoomListener, Speaker, Utterance
from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.protocol import Segment
from livekit_vibeasr.engines.base import Decoded
from livekit_vibeasr.room.subscription import MAX_UNREAD, Subscription
from tests.support.listening import Heard, listening
from tests.support.serving import free_port, retry_at_once, serve, tone_stt, transcribe, until
from tests.support.streams import Recorded
from tests.support.tones import LoudnessVAD, ToneEngine, say, script

ANA, BEN = Speaker("ana", "Ana"), Speaker("ben", "Ben")


async def test_overlapping_tracks_share_one_clock_and_each_utterance_keeps_its_id():
    async with listening() as heard:
        recordings = {ANA: script(0.2, "one two three four", 0.6), BEN: script(0.5, "yes no", 0.6)}
        await heard.listener.play(recordings, realtime=True)
    assert [(u.speaker, u.text, u.start_s, u.end_s) for u in heard.finals] == [
        (BEN, "yes no", pytest.approx(0.5), pytest.approx(0.94)),
        (ANA, "one two three four", pytest.approx(0.2), pytest.approx(1.12)),
    ]
    revisions = [u for u in heard.events["utterance"] if u.speaker == ANA]
    assert list(dict.fromkeys(u.kind for u in revisions)) == ["interim", "preflight", "final"]
    assert len({u.id for u in revisions}) == 1
    assert heard.names("speech_started") == ["Ana", "Ben"]
    assert heard.names("speech_ended") == ["Ben", "Ana"]
    assert heard.listener.model == "tones"


async def test_the_audio_event_gives_each_track_back_sample_for_sample():
    pcm = script(0.3, "one two", 0.123)
    async with listening() as heard:
        await heard.listener.play({ANA: np.array_split(pcm, 7)})
    blocks = heard.events["audio"]
    assert [block.offset for block in blocks[1:]] == [b.offset + len(b.pcm) for b in blocks[:-1]]
    np.testing.assert_array_equal(np.concatenate([b.pcm for b in blocks])[: len(pcm)], pcm)


async def test_a_recording_longer_than_the_backlog_is_paced_and_loses_nothing():
    async with serve(ToneEngine(delay_s=0.005)) as server:
        pcm = script(*["one two three four five six seven eight nine ten", 0.6] * 75)
        finals = await transcribe(tone_stt(server.url), {"ana": pcm})
    assert [len(final.words) for final in finals] == [10] * 75


async def test_playing_to_a_server_that_was_never_there_is_an_error():
    with pytest.raises(APIError, match="vibeasr serve"):
        await transcribe(tone_stt(f"ws://127.0.0.1:{free_port()}"), {"ana": script("one", 200)})


async def test_a_minute_of_speech_during_an_outage_arrives_afterwards_as_replayed(monkeypatch):
    monkeypatch.setattr("livekit_vibeasr.client.session.REPLAYED_AFTER_S", 0.0)
    retry_at_once(monkeypatch)
    port = free_port()
    async with contextlib.aclosing(RoomListener(tone_stt(f"ws://127.0.0.1:{port}"))) as listener:
        heard, feed = Heard(listener), listener.add_track(ANA, "track")
        feed.push(script(*["one two three four", 0.6] * 40))
        feed.flush()
        await until(lambda: len(heard.events["error"]) > 50)
        assert len(heard.events["audio"]) * len(heard.events["audio"][0].pcm) > to_samples(60)
        async with serve(ToneEngine(), port):
            await until(lambda: len(heard.finals) == 40)
            feed.push(say("bye"))
            feed.flush()
            await until(lambda: len(heard.finals) == 41)
    assert heard.text("Ana") == "one two three four " * 40 + "bye"
    assert (heard.finals[0].replayed, heard.finals[-1].replayed) == (True, False)
    assert all(error.recoverable for error in heard.events["error"])
    assert [speaker.name for speaker in heard.events["connected"]] == ["Ana"]


async def test_speech_that_is_unanswered_at_the_close_is_a_gap():
    listener = RoomListener(tone_stt(f"ws://127.0.0.1:{free_port()}"))
    heard = Heard(listener)
    listener.add_track(ANA, "track").push(script(0.5, "one two", 1))
    await listener.aclose(timeout_s=0.3)
    (gap,) = heard.events["gap"]
    assert (gap.speaker, heard.finals) == (ANA, [])
    assert gap.end_s - gap.start_s == pytest.approx(0.44, abs=0.25)
    assert heard.names("speech_started") == heard.names("speech_ended") == ["Ana"]


async def test_a_track_whose_frames_stop_is_finalised():
    async with listening() as heard:
        heard.listener.add_track(ANA, "track").push(say("one two"))
        await heard.wait_for("Ana", "one two")


async def test_a_failing_track_or_callback_harms_no_other_track_nor_a_stream_of_the_same_stt():
    class FailsOnce(LoudnessVAD):
        failed = False

        def stream(self):
            if not self.failed:
                self.failed = True
                raise RuntimeError("broken")
            return super().stream()

    engine = ToneEngine()
    async with serve(engine) as server:
        stt = tone_stt(server.url, vad=FailsOnce(), keyterms=["etcd"])
        stt._update_session_keyterms(["session"])
        on_stt = []
        stt.on("error", on_stt.append)
        stt.on("metrics_collected", on_stt.append)
        async with contextlib.aclosing(RoomListener(stt)) as listener:
            listener.on("utterance", lambda utterance: len(1))
            heard = Heard(listener)
            utterances = aiter(listener)
            for speaker in (ANA, BEN):
                listener.add_track(speaker, speaker.identity).push(script("hello", 0.6))
                await until(lambda: heard.events["error"])
            while not (utterance := await anext(utterances)).is_final:
                pass
            assert (utterance.speaker, utterance.text, on_stt) == (BEN, "hello", [])
            async with Recorded(stt.stream()) as alone:
                alone.push(say("yes"))
                assert [final.text for final in await alone.finish()] == ["yes"]
    assert [(e.speaker, e.recoverable) for e in heard.events["error"]] == [(ANA, False)]
    assert [metric.request_id for metric in heard.events["metrics_collected"]] == ["ben"]
    assert [stream.keyterms for stream in engine.streams[-2:]] == [
        ("etcd", "Ana", "Ben"),
        ("etcd", "session"),
    ]


async def test_text_that_moves_to_another_voice_gets_a_new_id(monkeypatch):
    engine = ToneEngine(labels=True)
    answers = [[0], [0], [1, 0]]

    async def decode(audio, priority):
        labels = answers.pop(0)
        segments = [Segment(text=f"by {n} ", start=0, end=len(audio), label=n) for n in labels]
        return Decoded(tuple(segments), len(audio))

    monkeypatch.setattr(engine, "decode", decode)
    async with listening(engine=engine, shared_mics=["ana"]) as heard:
        feed = heard.listener.add_track(ANA, "track")
        feed.push(say("one"))
        feed.flush()
        await until(lambda: heard.finals)
        feed.push(say("two three four"))
        await until(lambda: len(heard.events["utterance"]) == 2)
        feed.flush()
        await until(lambda: len(heard.finals) == 3)
    _, shown, withdrawn, *finals = heard.events["utterance"]
    assert (withdrawn.id, withdrawn.text, withdrawn.kind) == (shown.id, "", "interim")
    assert [(u.speaker.voice, u.text) for u in finals] == [("S1", "by 1"), ("S0", "by 0")]
    assert len({shown.id, *(u.id for u in finals)}) == 3


async def test_a_loop_that_falls_too_far_behind_is_told_so():
    subscription = Subscription()
    for number in range(MAX_UNREAD + 1):
        subscription.put(Utterance(str(number), ANA, "text", 0, 1))
    with pytest.raises(RuntimeError, match="behind"):
        async for _ in subscription:
            await asyncio.sleep(0)
