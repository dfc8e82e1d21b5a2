"""The plugin in a real `AgentSession`, in virtual time."""

import asyncio
import contextlib

import pytest
from livekit.agents import Agent, AgentSession, inference

from livekit_vibeasr import STT, turn_handling
from livekit_vibeasr.core.audio import to_pcm, to_samples
from tests.support.serving import serve, tone_stt, until
from tests.support.sessions import Microphone, ScriptedLLM, said
from tests.support.tones import LoudnessVAD, ToneEngine, read, say, script, silence
from tests.support.vibevoice import read_clip

pytestmark = pytest.mark.usefixtures("virtual_time")

SLOW_S = 0.9
MODES = ["vad", "detector", "stt", "manual"]


@contextlib.asynccontextmanager
async def running(stt, mode, **options):
    detection = inference.TurnDetector(version="v1-mini") if mode == "detector" else mode
    handling = {"turn_detection": detection, "interruption": {"mode": "vad"}}
    session = AgentSession(
        stt=stt,
        llm=ScriptedLLM(),
        turn_handling=turn_handling() if mode == "stt" else handling,
        **options,
    )
    session.input.audio = Microphone()
    await session.start(Agent(instructions=""), record=False)
    async with contextlib.aclosing(session):
        yield session


async def one_turn(session, mode, pcm):
    await session.input.audio.say(pcm)
    if mode == "manual":
        await session.commit_user_turn()
    await until(lambda: said(session, "assistant"))
    await asyncio.sleep(SLOW_S + 0.5)
    return said(session, "user"), said(session, "assistant")


async def test_one_spoken_sentence_gets_one_reply_in_every_mode_on_a_fast_or_slow_engine(
    monkeypatch,
):
    """LiveKit's own VAD and turn detector hear speech; the engine says how much it was given."""
    sentence = to_pcm(read_clip("pause.wav")[: to_samples(2.4)])
    words = say("what time is it")
    monkeypatch.setattr(
        "tests.support.tones.read",
        lambda audio: read(words / 32768)[: 4 if len(audio) > to_samples(2.0) else 2],
    )

    async def run(mode, delay_s):
        async with serve(ToneEngine(delay_s)) as server, running(STT(url=server.url), mode) as s:
            return await one_turn(s, mode, sentence)

    cases = [(mode, delay_s) for mode in MODES for delay_s in (0.0, SLOW_S)]
    results = await asyncio.gather(*(run(*case) for case in cases))
    assert dict(zip(cases, results, strict=True)) == dict.fromkeys(
        cases, (["what time is it"], ["Noted."])
    )


@pytest.mark.parametrize("mode", ["vad", "stt"])
async def test_a_pause_shorter_than_a_slow_final_does_not_split_the_turn(mode):
    async with (
        serve(ToneEngine(1.2)) as server,
        running(tone_stt(server.url), mode, vad=LoudnessVAD()) as session,
    ):
        turn = await one_turn(session, mode, script("what time", 0.6, "is it please thanks"))
    assert turn == (["what time is it please thanks"], ["Noted."])


@pytest.mark.parametrize("delay_s", [0.0, 0.5])
async def test_the_last_words_before_a_close_are_kept(delay_s):
    async with serve(ToneEngine(delay_s)) as server:
        stt = tone_stt(server.url, interim_results=False)
        async with running(stt, "stt", vad=LoudnessVAD()) as session:
            await session.input.audio.say(say("thanks bye"))
    assert said(session, "user") == ["thanks bye"]


async def test_the_reply_that_a_preflight_started_is_the_one_used():
    async with (
        serve(ToneEngine()) as server,
        running(tone_stt(server.url, endpoint_s=1.0), "stt", vad=LoudnessVAD()) as session,
    ):
        await session.input.audio.say(script("hello there", 0.3))
        await until(lambda: session.llm.requests)
        assert said(session, "user") == []
        await session.input.audio.say(silence(0.1))
        await until(lambda: said(session, "assistant"))
    assert len(session.llm.requests) == 1


async def test_recommended_settings_merge_overrides_and_refuse_unknown_ones():
    assert turn_handling(interruption={"min_words": 2})["interruption"] == {
        "mode": "vad",
        "min_words": 2,
    }
    assert turn_handling(turn_detection="manual")["turn_detection"] == "manual"
    with pytest.raises(TypeError, match="endpointing"):
        turn_handling(min_delay=1)
