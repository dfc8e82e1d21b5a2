"""A `Conversation` on a real session and room I/O, whose listener's events are given by hand."""

import asyncio
import contextlib
import time
from dataclasses import replace

from livekit.agents import Agent, AgentSession, llm
from livekit.agents.utils import shortuuid
from livekit.agents.voice import io
from livekit.agents.voice.room_io import RoomOptions, TextOutputOptions

import livekit_vibeasr as vibeasr
from livekit_vibeasr.core.endpointing import TurnEvidence, turn_ends_in_s

from .rooms import LocalStage
from .serving import tone_stt, until
from .sessions import HummingTTS, ScriptedLLM, said


class SkippingListener(vibeasr.RoomListener):
    """Its meeting clock is the event loop's, which may be virtual, plus the time skipped."""

    def __init__(self, *arguments, **options):
        self._loop_time = asyncio.get_running_loop().time
        self.skipped_s = -self._loop_time()
        super().__init__(*arguments, **options)

    @property
    def now_s(self):
        return self._loop_time() + self.skipped_s


class HeldLoudspeaker(io.AudioOutput):
    """Plays a reply in no time, or while `held` is set, until `release`."""

    def __init__(self, can_pause=True):
        super().__init__(label="held", capabilities=io.AudioOutputCapabilities(pause=can_pause))
        self.held = self.paused = self.playing = self._flushed = False
        self.pauses = self.cuts = 0

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self.playing:
            self.playing, self._flushed = True, False
            self.on_playback_started(created_at=time.time())

    def flush(self):
        super().flush()
        self._flushed = True
        if not self.held:
            self._finish(False)

    def clear_buffer(self):
        super().flush()
        self.cuts += self.playing
        self._finish(True)

    def pause(self):
        self.pauses += not self.paused
        self.paused = True

    def resume(self):
        self.paused = False

    def release(self):
        self.held = False
        if self._flushed:
            self._finish(False)

    def _finish(self, interrupted):
        if self.playing:
            self.playing = False
            self.on_playback_finished(playback_position=0.1, interrupted=interrupted)


def user_lines(chat_ctx):
    return [message.text_content for message in chat_ctx.messages() if message.role == "user"]


def asker(chat_ctx):
    return user_lines(chat_ctx)[-1].split(":")[0]


def call(name, arguments="{}"):
    return llm.FunctionToolCall(name=name, arguments=arguments, call_id=shortuuid())


def calling(name):
    """An LLM's script: call one tool for each request, then read out its result."""

    def answer(chat_ctx):
        last = chat_ctx.items[-1]
        return last.output if last.type == "function_call_output" else call(name)

    return answer


class Call:
    def __init__(self, floor=None, answer=None, *, session=None, can_pause=True, **options):
        self.stage = LocalStage()
        self.people = {}
        self.listener = SkippingListener(tone_stt("ws://127.0.0.1:9"), captions=False)
        floor = floor or vibeasr.Addressed("Nova")
        self.conversation = vibeasr.Conversation(self.listener, floor=floor, **options)
        self.rulings = []
        self.conversation.on("decision", self.rulings.append)
        self.llm = ScriptedLLM(answer or (lambda chat_ctx: f"Yes, {asker(chat_ctx)}."))
        settings = {
            "stt": self.conversation.stt,
            "llm": self.llm,
            "tts": HummingTTS(0.01),
            "turn_handling": vibeasr.turn_handling(),
        }
        self.session = AgentSession(**settings | (session or {}))
        self.speaker = self.session.output.audio = HeldLoudspeaker(can_pause)
        self._guesses = {}

    async def start(self, agent=None, people=("Ana", "Ben", "Carla"), **options):
        for name in people:
            await self.join(name.lower(), name)
        self.agent = agent or Agent(instructions="Be brief.")
        unsynced = RoomOptions(text_output=TextOutputOptions(sync_transcription=False))
        options = {"room": self.stage.room, "room_options": unsynced, "record": False} | options
        await self.conversation.start(self.session, self.agent, **options)
        return self

    async def aclose(self):
        self.speaker.release()
        await self.session.aclose()
        await self.conversation.aclose()
        await self.listener.aclose()

    async def join(self, identity, name, **options):
        self.people[identity] = await self.stage.join(identity, name, source=None, **options)

    def leave(self, identity):
        del self.stage.room.remote_participants[identity]
        self.listener.note_absent(identity)

    def skip(self, seconds):
        """Move the meeting clock on, and have that noticed."""
        self.listener.skipped_s += seconds
        self._edge("speech_ended", vibeasr.Speaker("nobody", "Nobody"))

    def begin(self, who, text, kind="interim", **fields):
        """Revise someone's utterance, or start one. `who` is an identity or a `Speaker`."""
        speaker, now_s = self.speaker_for(who), self.listener.now_s
        if (guess := self._guesses.get(speaker.id)) is None:
            self._edge("speech_started", speaker)
            guess = vibeasr.Utterance(
                shortuuid(), speaker, "", now_s, now_s, track_id=speaker.identity
            )
        if kind == "final":
            fields.setdefault("hold_s", turn_ends_in_s(TurnEvidence(text=text, silence_s=0.5)))
        guess = self._guesses[speaker.id] = replace(
            guess, text=text, end_s=now_s, kind=kind, **fields
        )
        self.listener.emit("utterance", guess)
        if kind == "final" or not text:
            del self._guesses[speaker.id]
            if guess.ends_turn:
                self._edge("speech_ended", speaker)

    def say(self, who, text, **fields):
        self.begin(who, text, "final", **fields)

    async def decide(self, who, text, **fields):
        """Say a whole turn, and return the decision on it."""
        await self.settle()
        count = len(self.rulings)
        self.say(who, text, **fields)
        await until(lambda: len(self.rulings) > count)
        await self.settle()
        return self.rulings[-1].decision

    async def ask(self, who, text):
        """Say a turn, and return the agent's reply once it has been played."""
        count = len(self.replies)
        self.say(who, text)
        await self.replied(count + 1)
        return self.replies[-1]

    async def hold_reply(self, who, text):
        """Say a turn, and return while the agent is in the middle of its reply."""
        self.speaker.held = True
        self.say(who, text)
        await until(lambda: self.speaker.playing and self.session.agent_state == "speaking")
        await self.settle()

    async def replied(self, count):
        await until(lambda: len(self.replies) >= count and not self.session.current_speech)
        await self.settle()

    def type(self, identity, text):
        async def pieces():
            yield text

        self.stage.room.text_handlers["lk.chat"](pieces(), identity)

    @staticmethod
    async def settle():
        """Let everything happen that waits for no clock."""
        await asyncio.sleep(0.005)  # In virtual time, this ends only once no other task can run.

    @property
    def replies(self):
        return said(self.session, "assistant")

    @property
    def prompt(self):
        return user_lines(self.llm.requests[-1])

    def speaker_for(self, who):
        if isinstance(who, vibeasr.Speaker):
            return who
        return next(speaker for speaker in self.listener.speakers if speaker.identity == who)

    def _edge(self, event, speaker):
        edge = vibeasr.SpeechEdge(speaker, self.listener.now_s, speaker.identity)
        self.listener.emit(event, edge)


@contextlib.asynccontextmanager
async def calls():
    """Yield a maker of calls, and close them all afterwards."""
    async with contextlib.AsyncExitStack() as stack:

        def make(*arguments, **options):
            made = Call(*arguments, **options)
            stack.push_async_callback(made.aclose)
            return made

        yield make
