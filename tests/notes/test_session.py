"""A note-taker on a real `AgentSession`."""

import asyncio
import contextlib

import numpy as np
import pytest
import soxr
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool
from livekit.agents.llm import FunctionToolCall

import livekit_vibeasr as vibeasr
from livekit_vibeasr.core.audio import SAMPLE_RATE, to_seconds
from livekit_vibeasr.notes.recording.recorder import Recorder
from livekit_vibeasr.notes.recording.returning import Consent
from tests.notes.support import all_text, audio_of, journal_of, turns, words_in
from tests.support.serving import tone_stt, until
from tests.support.sessions import HummingTTS, Loudspeaker, Microphone, ScriptedLLM, said
from tests.support.tones import script

AGENT = "(agent)"


@function_tool
async def clock() -> str:
    """Tell the time."""
    return "ten"


def answer(chat_ctx):
    if chat_ctx.items[-1].type == "function_call_output":
        return f"It is {chat_ctx.items[-1].output}."
    return FunctionToolCall(name="clock", arguments="{}", call_id="1")


class Greeter(Agent):
    async def on_enter(self):
        self.session.say("Hi there.")


@contextlib.asynccontextmanager
async def calling(server, directory, agent=None, *, late=False, microphone=None, **options):
    session = AgentSession(
        stt=tone_stt(server.url),
        tts=HummingTTS(),
        vad=None,
        turn_handling=vibeasr.turn_handling(),
        aec_warmup_duration=0,
        **options,
    )
    session.input.audio = microphone = microphone or Microphone()
    session.output.audio = Loudspeaker()
    taker = vibeasr.NoteTaker(session, directory=directory, agent_name="Nova")
    if not late:
        await taker.start()
    await session.start(agent or Agent(instructions=""), record=False)
    if late:
        await taker.start()
    async with contextlib.aclosing(session):
        yield session, microphone, taker


def sounding_s(pcm):
    return to_seconds(np.count_nonzero(pcm))


async def test_an_agent_with_a_tool_gets_minutes_and_its_audio_is_decoded_once(server, tmp_path):
    agent = Greeter(instructions="", tools=[clock])
    async with calling(server, tmp_path, agent, llm=ScriptedLLM(answer)) as (session, user, taker):
        await until(lambda: said(session, "assistant"))
        await user.say(script(0.2, "what time is it"))
        await until(lambda: len(said(session, "assistant")) == 2)
    num_streams = len(server.engine.streams)

    minutes = await taker.write_minutes()

    assert num_streams == 1
    assert turns(minutes) == [
        ("Nova", "Hi there."),
        ("User", "WHAT TIME IS IT"),
        ("Nova", "It is ten."),
    ]
    assert (minutes.status, [line.live for line in minutes.lines]) == ("final", [False] * 3)
    assert sounding_s(audio_of(taker.folder)[AGENT]) == pytest.approx(0.5, abs=0.05)
    assert len(server.offline.calls) == 1


async def test_the_agents_speech_is_saved_as_it_plays_and_only_as_far(server, tmp_path):
    async with calling(server, tmp_path, late=True) as (session, _, taker):
        speech = session.say("la " * 300)
        await until(lambda: sounding_s(audio_of(taker.folder).get(AGENT, [])) > 0.2)
        assert not speech.done()
        await session.interrupt()
        [message] = session.history.messages()
    await taker.aclose()

    played_s = message.metrics["stopped_speaking_at"] - message.metrics["started_speaking_at"]
    assert sounding_s(audio_of(taker.folder)[AGENT]) == pytest.approx(played_s, abs=0.5)
    assert [line.text for line in journal_of(taker.folder).finals] == [message.text_content]


async def test_nothing_of_the_user_is_recorded_while_input_is_disabled(server, tmp_path):
    async with calling(server, tmp_path, late=True) as (session, user, taker):
        heard = []
        session.on("user_input_transcribed", lambda event: heard.append(event))
        session.input.set_audio_enabled(False)
        await user.say(script(0.1, "stop please", 0.2))
        session.input.set_audio_enabled(True)
        await until(lambda: any(event.is_final for event in heard))
        await user.say(script(0.3, "thanks"))
        await until(lambda: any(e.is_final and e.transcript == "thanks" for e in heard))

    assert turns(await taker.write_minutes()) == [("User", "THANKS")]
    assert words_in(audio_of(taker.folder)["user"]) == "thanks"
    assert "please" not in all_text(taker.folder)


async def test_a_pause_keeps_out_the_agent_too(server, tmp_path):
    async with calling(server, tmp_path) as (session, _, taker):
        taker.pause()
        await session.say("Your code is secret.")
        taker.resume()
        await session.say("Goodbye to you.")

    assert turns(await taker.write_minutes()) == [("Nova", "Goodbye to you.")]
    assert sounding_s(audio_of(taker.folder)[AGENT]) == pytest.approx(0.3, abs=0.05)


async def test_a_pause_in_mid_reply_leaves_a_gap_for_what_was_recorded(server, tmp_path):
    async with calling(server, tmp_path) as (session, _, taker):
        speech = session.say("la " * 15)
        await until(lambda: sounding_s(audio_of(taker.folder).get(AGENT, [])) > 0.2)
        taker.pause()
        await speech
    await taker.aclose()

    journal = journal_of(taker.folder)
    assert not journal.finals
    gap_s = sum(gap.end_s - gap.start_s for gap in journal.gaps)
    assert gap_s == pytest.approx(sounding_s(audio_of(taker.folder)[AGENT]), abs=0.2)


async def test_an_agents_words_to_its_one_user_follow_that_users_opt_out(server, tmp_path):
    async with calling(server, tmp_path) as (session, _, taker):
        await session.say("Hi there.")
        taker._capture.obey(Consent(opted_out=frozenset(["user"])))
        await session.say("Your code is secret.")

    assert turns(await taker.write_minutes()) == [("Nova", "Hi there.")]
    assert sounding_s(audio_of(taker.folder)[AGENT]) == pytest.approx(0.2, abs=0.05)


async def test_a_conversations_room_is_recorded_from_its_listener(server, tmp_path):
    listener = vibeasr.RoomListener(tone_stt(server.url))
    conversation = vibeasr.Conversation(listener, floor=vibeasr.Addressed("hello"))
    session = AgentSession(
        stt=conversation.stt,
        llm=ScriptedLLM(),
        tts=HummingTTS(),
        turn_handling=vibeasr.turn_handling(),
    )
    session.input.audio = microphone = Microphone()
    session.output.audio = Loudspeaker()
    with pytest.raises(TypeError, match="session=session"):
        vibeasr.NoteTaker(session)
    taker = vibeasr.NoteTaker(listener, session=session, directory=tmp_path)
    await taker.start()
    await conversation.start(session, Agent(instructions=""), record=False)
    async with contextlib.aclosing(session):
        await microphone.say(script(0.3, "hello what time is it"))
        await until(lambda: said(session, "assistant"))

    minutes = await taker.write_minutes()

    assert turns(minutes) == [("User", "HELLO WHAT TIME IS IT"), ("Agent", "Noted.")]


class ResamplingMicrophone(Microphone):
    def __init__(self, rate):
        super().__init__()
        self._rate = rate

    async def __anext__(self):
        pcm = np.frombuffer((await super().__anext__()).data, np.int16)
        pcm = soxr.resample(pcm, SAMPLE_RATE, self._rate)
        return rtc.AudioFrame(pcm.tobytes(), self._rate, 1, len(pcm))


@pytest.mark.parametrize("rate", [16_000, 48_000])
async def test_the_agent_hears_and_is_recorded_at_any_input_rate(server, tmp_path, rate):
    options = {"microphone": ResamplingMicrophone(rate), "llm": ScriptedLLM()}
    async with calling(server, tmp_path, **options) as (session, user, taker):
        await asyncio.wait_for(user.say(script(0.2, "good morning")), 30)
        await until(lambda: said(session, "user"))
    await taker.aclose()

    assert said(session, "user") == ["good morning"]
    assert words_in(audio_of(taker.folder)["user"]) == "good morning"


@pytest.mark.parametrize("method", ["add_audio", "add_final"])
async def test_a_fault_in_the_recorder_is_logged_and_the_agent_goes_on(
    server, tmp_path, monkeypatch, caplog, method
):
    def fail(*_, **__):
        raise TypeError("a bug")  # The one error that LiveKit's event emitter lets through.

    monkeypatch.setattr(Recorder, method, fail)
    async with calling(server, tmp_path, llm=ScriptedLLM()) as (session, user, taker):
        await asyncio.wait_for(user.say(script(0.2, "good morning")), 30)
        await until(lambda: said(session, "assistant"))
    await taker.aclose()

    assert (said(session, "user"), said(session, "assistant")) == (["good morning"], ["Noted."])
    assert caplog.text.count("not being recorded") == 2  # Once for each side of the call.
