"""The miniature VibeVoice behind the server and the plugin."""

import asyncio
import contextlib
import json

import numpy as np
import pytest
from livekit.agents import Agent, AgentSession

from livekit_vibeasr import STT, turn_handling
from livekit_vibeasr.core.audio import to_pcm, to_samples, to_waveform
from livekit_vibeasr.engines.base import Priority
from livekit_vibeasr.media import read_audio
from tests.support.serving import serve, tone_stt, until
from tests.support.sessions import Microphone, ScriptedLLM
from tests.support.streams import Recorded, finals_of
from tests.support.tones import silence
from tests.support.vibevoice import (
    CHUNK_SAMPLES,
    WINDOW_SAMPLES,
    Spy,
    assert_same_windows,
    load_miniature,
    plain_loop,
    read_clip,
)


@pytest.fixture
async def engine():
    async with contextlib.aclosing(load_miniature()) as engine:
        yield engine


def turns_of(golden):
    turns = json.loads((golden / "clips/turns.json").read_text())["meeting.wav"]
    return [(f"S{turn['speaker']}", turn["text"]) for turn in turns]


async def test_a_session_hears_the_right_speakers_in_the_papers_cadence(engine, golden):
    async with serve(engine) as server:
        stt = STT(url=server.url, vad=None, shared_mic=True)
        session = AgentSession(stt=stt, llm=ScriptedLLM(), turn_handling=turn_handling())
        session.input.audio = Microphone(speed=4)
        heard = []
        session.on("user_input_transcribed", heard.append)
        said = session.input.audio.say(to_pcm(read_clip("meeting.wav")))
        await asyncio.gather(said, session.start(Agent(instructions=""), record=False))
        await until(lambda: sum(event.is_final for event in heard) >= 3)
        await session.aclose()
    assert [(e.speaker_id, e.transcript) for e in heard if e.is_final] == turns_of(golden)
    assert any(not event.is_final for event in heard)


async def test_labels_count_only_on_a_shared_microphone_and_can_go_into_the_text(engine, golden):
    pcm = to_pcm(read_clip("meeting.wav"))
    async with serve(engine) as server:
        personal = await finals_of(STT(url=server.url, vad=None), pcm)
        template = "<{speaker}> {text}"
        stt = STT(url=server.url, vad=None, shared_mic=True, speaker_format=template)
        shared = await finals_of(stt, pcm)
    turns = turns_of(golden)
    assert [(f.speaker_id, f.text) for f in personal] == [("S0", " ".join(t for _, t in turns))]
    assert [final.text for final in shared] == [f"<{who}> {text}" for who, text in turns]
    assert all(final.words is None for final in shared)


@pytest.mark.parametrize("keep_context", [False, True])
async def test_guesses_and_drafts_change_nothing_on_real_speech(engine, data, keep_context):
    track = sorted((data / "speech/bank-calls").glob("*.flac"))[0]
    pcm = np.concatenate(list(read_audio(track)))[: to_samples(25)]
    spy, engine.interim_rest = Spy(engine), 0.0
    async with (
        serve(engine) as server,
        Recorded(STT(url=server.url, keep_context=keep_context).stream()) as heard,
    ):
        for piece in np.array_split(pcm, 100):
            heard.push(piece)
            for _ in range(6):  # Let the piece arrive and its guess finish, however slowly.
                await asyncio.sleep(0.005)
                await engine.thread.run(lambda: None, Priority.OFFLINE)
        await heard.finish()

    committed = spy.streams[0]
    assert len(spy.windows) > len(committed) >= 3
    assert any(window.tokens for window in committed)
    assert (len(spy.contexts) == 1) == keep_context
    for context in spy.contexts:
        assert_same_windows(context, plain_loop(engine, [window.audio for window in context]))


def numbered(*parts_s):
    """Speech and silence in turn, from silence, over a floor that shows each sample's place."""
    loud = np.concatenate([np.full(to_samples(s), n % 2) for n, s in enumerate(parts_s)])
    floor = np.random.default_rng(0).integers(-300, 300, len(loud))
    return (floor + 5000 * loud).astype(np.int16)


def assert_windows_cover(windows, pcm, ranges):
    assert len(windows) == len(ranges)
    for window, (start, end) in zip(windows, ranges, strict=True):
        padded = np.pad(window.audio, (0, WINDOW_SAMPLES - len(window.audio)))
        np.testing.assert_array_equal(padded[: end - start], to_waveform(pcm[start:end]))
        assert not padded[end - start :].any()


async def test_a_last_word_inside_the_lookahead_gets_a_second_window(engine):
    pcm, spy = numbered(1.0, 2.8, 1.0), Spy(engine)
    async with serve(engine) as server:
        await finals_of(tone_stt(server.url), pcm)
    start, end = to_samples(1.0 - 0.3), to_samples(3.8 + 0.2)
    assert CHUNK_SAMPLES < to_samples(3.8) - start < end - start < WINDOW_SAMPLES
    assert_windows_cover(spy.streams[0], pcm, [(start, end), (start + CHUNK_SAMPLES, end)])


async def test_speech_that_resumes_after_a_preflight_has_no_padding_inside_it(engine):
    pcm, spy = numbered(1.0, 1.0, 0.4, 3.0, 1.0), Spy(engine)
    start, paused, end = to_samples(0.7), to_samples(2.2), to_samples(5.6)
    async with (
        serve(engine) as server,
        Recorded(tone_stt(server.url, interim_results=False).stream()) as heard,
    ):
        heard.push(pcm[: to_samples(2.4)])
        await until(lambda: spy.windows)
        heard.push(np.concatenate([pcm[to_samples(2.4) :], silence(1)]))
        await heard.finish()
    assert_windows_cover(spy.windows[:1], pcm, [(start, paused)])
    assert_windows_cover(
        spy.streams[0], pcm, [(start, start + WINDOW_SAMPLES), (start + CHUNK_SAMPLES, end)]
    )
