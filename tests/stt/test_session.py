"""The plugin in a real `AgentSession`, in virtual time."""

import asyncio
import contextlib
import time

import pytest
from livekit.agents import Agent, AgentSession, inference

from livekit_vibeasr import STT, turn_handling
from livekit_vibeasr.core.audio import to_pcm, to_samples
from livekit_vibeasr.core.endpointing import DOUBT_S, OPEN_S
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
        await session.commit_user_turn(transcript_timeout=30)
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


def doubting_detector():
    """No probability comes near this threshold, so every pause sounds unfinished."""
    return inference.TurnDetector(version="v1-mini", unlikely_threshold=1000)


@pytest.mark.parametrize("vad", [None, LoudnessVAD()], ids=["no session VAD", "session VAD"])
@pytest.mark.parametrize(
    ("first", "detector", "turns"),
    [
        ("what time is", None, ["what time is ten please"]),
        ("one two", doubting_detector, ["one two ten please"]),
        ("one two", None, ["one two", "ten please"]),
    ],
)
async def test_a_turn_outlasts_a_pause_if_its_words_or_its_sound_are_unfinished(
    first, detector, turns, vad
):
    async with serve(ToneEngine()) as server:
        stt = tone_stt(server.url, turn_detector=detector and detector())
        async with running(stt, "stt", vad=vad) as session:
            await session.input.audio.say(script(first, 1.5, "ten please", 3))
            assert said(session, "user") == turns


@pytest.mark.parametrize(
    ("words", "detector", "silence_s"),
    [("one two", None, 0.5), ("one two", doubting_detector, DOUBT_S), ("time is", None, OPEN_S)],
)
async def test_only_the_end_of_speech_is_held_and_never_the_final(words, detector, silence_s):
    async with serve(ToneEngine()) as server:
        stt = tone_stt(server.url, turn_detector=detector and detector())
        async with running(stt, "stt", vad=None) as session:
            finals = []
            session.on(
                "user_input_transcribed", lambda e: e.is_final and finals.append(time.time())
            )
            await session.input.audio.say(say(words))
            stopped_at = time.time()
            await until(lambda: said(session, "user"))
            assert time.time() - stopped_at == pytest.approx(silence_s, abs=0.15)
            assert finals[0] - stopped_at == pytest.approx(0.5, abs=0.15)


async def test_a_broken_turn_detector_is_logged_once_and_costs_no_turn(monkeypatch, caplog):
    monkeypatch.setattr("livekit.local_inference.EOT", None)
    async with serve(ToneEngine()) as server:
        stt = tone_stt(server.url, turn_detector=doubting_detector())
        async with running(stt, "stt", vad=None) as session:
            await session.input.audio.say(script("one two", 1.5, "three", 1))
            assert said(session, "user") == ["one two", "three"]
    assert [record.name for record in caplog.records if record.levelname == "ERROR"] == [
        "livekit_vibeasr.client.turn_detector"
    ]


async def test_the_default_turn_detector_is_local_even_where_livekits_default_is_not(monkeypatch):
    monkeypatch.setenv("LIVEKIT_INFERENCE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("LIVEKIT_API_KEY", "key")
    monkeypatch.setenv("LIVEKIT_API_SECRET", "secret")
    monkeypatch.setattr("livekit.agents.utils.is_dev_mode", lambda: True)
    assert inference.TurnDetector().model == "turn-detector-v1"
    assert STT().options.turn_detector.model == "turn-detector-v1-mini"


@pytest.mark.parametrize(("words", "delay_s"), [("what time is it", 5.0), ("time is", 0.0)])
async def test_push_to_talk_waits_for_the_words_and_no_longer(words, delay_s, caplog):
    async with (
        serve(ToneEngine(delay_s)) as server,
        running(tone_stt(server.url, interim_results=False), "manual", vad=None) as session,
    ):
        for pcm, text in (say(words), words), (silence(1), ""):
            await session.input.audio.say(pcm)
            released_at = time.time()
            assert await session.commit_user_turn(transcript_timeout=30) == text
            assert time.time() - released_at == pytest.approx(delay_s if text else 0, abs=0.2)
            await until(lambda: said(session, "assistant"))
    assert said(session, "user")[0] == words
    assert caplog.text.count("transcript_timeout=30") == bool(delay_s)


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
