"""Three synthesised people and the assistant, through the real CPU engine, in real time.

It needs a machine that is otherwise idle: starved of CPU, WebRTC drops and repeats audio.
"""

import asyncio
import contextlib
import functools

import numpy as np
import onnxruntime
import pytest
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, AgentSession, tts

import livekit_vibeasr as vibeasr
from agents.assistant import Assistant
from livekit_vibeasr.core.audio import SAMPLE_RATE, to_pcm, to_samples, to_seconds
from scripts import make_demo_meeting as piper
from tests.support.conversations import asker, user_lines
from tests.support.parakeet import parakeet
from tests.support.serving import serve, until
from tests.support.sessions import Loudspeaker, ScriptedLLM

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

STORY = "Once upon a time a small boat sailed across the wide ocean to find a distant island."
LINES = {
    "side talk": ("Maya", "John, did you finish the report last night?"),
    "reply": ("John", "Not yet. I asked Nova about the numbers yesterday."),
    "about": ("Clara", "Nova said the numbers were fine."),
    "first": ("Maya", "Nova, what time is the meeting?"),
    "second": ("John", "Nova, could you tell me which room we have booked for it?"),
    "story": ("Clara", "Nova, tell us a story."),
    "bystander": ("John", "I think I will get some more coffee."),
    "backchannel": ("Clara", "Oh, I see."),
    "holder": ("Clara", "Wait, tell me a different story."),
    "by name": ("Maya", "Nova, please stop now."),
}


@functools.cache
def voice(name):
    onnxruntime.set_seed(0)  # Piper would otherwise say each line differently in every run.
    return piper.load(piper.VOICES[name])


@functools.cache
def speak(name, text):
    return to_pcm(piper.speak(voice(name), text))


class Storyteller(tts.TTS):
    """Tells the story for two minutes, and says anything else as one second of it."""

    def __init__(self):
        capabilities = tts.TTSCapabilities(streaming=False)
        super().__init__(capabilities=capabilities, sample_rate=SAMPLE_RATE, num_channels=1)

    def synthesize(self, text, *, conn_options=DEFAULT_API_CONNECT_OPTIONS):
        return _Telling(tts=self, input_text=text, conn_options=conn_options)


class _Telling(tts.ChunkedStream):
    async def _run(self, output):
        output.initialize(
            request_id="story", sample_rate=SAMPLE_RATE, num_channels=1, mime_type="audio/pcm"
        )
        length = to_samples(120 if "boat" in self._input_text else 1)
        output.push(np.resize(speak("John", STORY), length).tobytes())
        output.flush()


def answer(chat_ctx):
    return STORY if "story" in user_lines(chat_ctx)[-1] else f"Certainly, {asker(chat_ctx)}."


async def test_the_assistant_takes_turns_with_three_voices(stage, stage_server):
    for line in (*LINES.values(), ("John", STORY)):
        await asyncio.to_thread(speak, *line)
    async with contextlib.AsyncExitStack() as stack:
        server = await stack.enter_async_context(serve(await asyncio.to_thread(parakeet)))
        listener = vibeasr.RoomListener(vibeasr.STT(url=server.url))
        stack.push_async_callback(listener.aclose)
        conversation = vibeasr.Conversation(listener, floor=vibeasr.Addressed("Nova"))
        rulings = []
        conversation.on("decision", rulings.append)
        session = AgentSession(
            stt=conversation.stt,
            llm=ScriptedLLM(answer),
            tts=Storyteller(),
            turn_handling=vibeasr.turn_handling(),
        )
        await stack.enter_async_context(session)
        people = {name: await stage.join(name.lower(), name) for name in ("Maya", "John", "Clara")}
        if stage_server:
            people["Maya"].room.on("track_published", lambda track: track.set_subscribed(True))
        else:
            session.output.audio = Loudspeaker()
        await conversation.start(session, Assistant(conversation), room=stage.room, record=False)
        await session.room_io.wait_for_ready()

        async def play(name, pcm, after_s=0.0):
            await asyncio.sleep(after_s)
            halfway_s = listener.now_s + to_seconds(len(pcm)) / 2
            await people[name].say(np.concatenate([pcm, np.zeros(to_samples(0.8), np.int16)]))
            await until(
                lambda: any(
                    r.turn.speaker.name == name and r.turn.end_s > halfway_s for r in rulings
                ),
                60,
            )

        async def say(key, after_s=0.0):
            await play(LINES[key][0], speak(*LINES[key]), after_s)

        def replies():
            return [m for m in session.history.messages() if m.role == "assistant"]

        async def story_begins():
            await until(lambda: session.current_speech and not session.current_speech.interrupted)
            await until(lambda: session.agent_state == "speaking", 60)
            await asyncio.sleep(0.5)
            return session.current_speech

        try:
            for key in ("side talk", "reply", "about"):
                await say(key)
            assert not session.llm.requests

            await asyncio.gather(say("first"), say("second", after_s=0.7))
            await until(lambda: len(replies()) == 2, 60)
            assert [(m.text_content, m.interrupted) for m in replies()] == [
                ("Certainly, Maya.", False),
                ("Certainly, John.", False),
            ]
            assert any("report" in line for line in user_lines(session.llm.requests[-1]))

            await say("story")
            story = await story_begins()
            await say("bystander")
            await say("backchannel")
            await play("Clara", speak("John", STORY) // 2)
            assert rulings[-1].decision.reason == "the agent's own echo"
            assert not story.interrupted

            await say("holder")
            assert story.interrupted
            story = await story_begins()
            await say("by name")
            assert story.interrupted
            await until(lambda: replies()[-1].text_content == "Certainly, Maya.", 60)
        finally:
            for ruling in rulings:
                turn = ruling.turn
                print(f"{turn.start_s:5.1f} {turn.speaker.name}: {turn.text!r} {ruling.decision}")
