"""`Conversation`: one `AgentSession` for everyone in a room."""

import asyncio
import contextlib
from collections import defaultdict
from typing import Any, Literal

from livekit import rtc
from livekit.agents import (
    NOT_GIVEN,
    Agent,
    AgentSession,
    ErrorEvent,
    NotGivenOr,
    RunContext,
    RunResult,
    ToolError,
    get_job_context,
    llm,
    tts,
)
from livekit.agents.metrics import STTMetrics
from livekit.agents.types import TOPIC_CHAT
from livekit.agents.voice import SpeechHandle

from ..core.transcript import Speaker, Utterance
from ..room.listener import RoomListener
from ..room.synchronizer import Feed
from . import settings
from .chat import RoomChat
from .dispatcher import TurnDispatcher
from .floor.floor import Floor
from .floor.policy import FloorPolicy, Ruling, Turn
from .floor_stt import FloorSTT
from .guard import LLMGuard, apology_in
from .memory.budget import Budget
from .memory.memory import MeetingMemory
from .router import TurnRouter

CONSOLE_USER = Speaker("console", "User")
"""Whoever speaks into the session's own audio input."""


class Conversation(rtc.EventEmitter[Literal["decision"]]):
    """Decides whom the agent answers, and emits "decision" with a `Ruling` for every turn.

    Args:
        listener: It may serve others too, such as a `NoteTaker`.
        floor: Which turns get an answer.
        history_chars: The most that a request holds of what came before, summary included.
        context_tokens: The LLM's context. If given, no request exceeds seven eighths of it.
        summary_llm: Writes the running summary. By default the agent's LLM does. None is for none.
        apology: For a reply that fails. By default it is in the policy's or the STT's language.

    Attributes:
        stt: Pass it to the `AgentSession`.
        search_transcript: A tool for an agent, which searches what was said in this meeting.
    """

    def __init__(
        self,
        listener: RoomListener,
        *,
        floor: FloorPolicy,
        history_chars: int = 24_000,
        context_tokens: int | None = None,
        summary_llm: NotGivenOr[llm.LLM[Any] | None] = NOT_GIVEN,
        apology: str | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(floor, FloorPolicy):
            raise TypeError('floor must be a FloorPolicy, such as vibeasr.Addressed("Nova")')
        self.listener = listener
        self.stt = FloorSTT(listener, self._hear_session_audio)
        self._floor = Floor(floor)
        budget = Budget(history_chars, context_tokens)
        self._memory = MeetingMemory(listener, floor.names, self._requester, budget, summary_llm)
        self.search_transcript = self._memory.search_tool
        self._apology = apology or apology_in(floor.language or listener.stt.options.language)
        self._chat = RoomChat(listener, self._hear_typed)
        self._states: dict[str, dict[str, Any]] = defaultdict(dict)
        self._listening_since_s: float | None = float("-inf")
        self._router: TurnRouter | None = None
        self._dispatcher: TurnDispatcher | None = None
        self._feed: Feed | None = None
        self._cleanup = contextlib.AsyncExitStack()
        self._closing: asyncio.Task[None] | None = None
        listener.expect_names(*floor.names)
        listener.requester = self._requester

    async def start(
        self, session: AgentSession[Any], agent: Agent, **options: Any
    ) -> RunResult[Any] | None:
        """Start the session with `session.start`'s options, and the listener if need be.

        Raises:
            ValueError: A setting conflicts. The message says which, and what to do.
        """
        if self._dispatcher or self._closing or session.agent_state != "initializing":
            raise RuntimeError("a Conversation starts its session itself, and only once")
        settings.check_agent(session, self.stt, agent)
        self._memory.budget.check(agent, session.tools)
        room_options, hears_chat = settings.room_options(options)
        detector = settings.take_turn_detector(session)
        self.listener.detect_turns(detector or self.listener.stt.options.turn_detector)
        if source := options.pop("room", None) or self.listener.room:
            job = get_job_context(required=False)
            await self.listener.start(job if job and job.room is source else source)
        elif job := get_job_context(required=False):
            await self.listener.start(job)
        if room := self.listener.room:
            # A session host would send every participant each tool's arguments and results.
            options = {"session_host": False, **options, "room": room, "room_options": room_options}
            if hears_chat:
                self._chat.join(room)
        dispatcher = self._bind(session)
        try:
            result: RunResult[Any] | None = await session.start(agent, **options)
        except BaseException:
            await self.aclose()
            raise
        dispatcher.start()
        return result

    async def aclose(self) -> None:
        """Stop taking turns, as happens when the session closes. The listener goes on."""
        await asyncio.shield(self._begin_closing())

    @property
    def current_speaker(self) -> Speaker | None:
        """Whose turn the calling code runs for: in a hook, a node, or a task they started."""
        return self._requester()

    def speaker_of(self, context: RunContext[Any]) -> Speaker:
        """Return the person whose turn led to a tool call.

        Raises:
            ToolError: It was nobody's turn, as in a greeting.
        """
        if speaker := self._requester(context.speech_handle):
            return speaker
        raise ToolError("This acts for one person, and no one person has asked for it.")

    def state_of(self, speaker: Speaker) -> dict[str, Any]:
        """Return a dictionary for one person, which survives a new name or a rejoin."""
        return self._states[speaker.id]

    async def send_text(self, speaker: Speaker, text: str) -> None:
        """Send a chat message that only one participant receives. The console prints it.

        Raises:
            ToolError: They have left, or share their device with others.
        """
        if speaker.voice is not None:
            raise ToolError("This person shares a device, so a message would not be private.")
        if self.listener.room is None:
            print(f"To {speaker.name}: {text}")
        elif speaker.identity in self.listener.room.remote_participants:
            await self.listener.room.local_participant.send_text(
                text, topic=TOPIC_CHAT, destination_identities=[speaker.identity]
            )
        else:
            raise ToolError("This person has left, so the message was not sent.")

    def hear_text(self, identity: str, text: str) -> None:
        """Take typed words as a turn, if the listener hears that participant, or as "/optout"."""
        self._chat.take(identity, text)

    @property
    def listening(self) -> bool:
        return self._listening_since_s is not None

    def set_listening(self, enabled: bool) -> None:
        """While off, nothing said or typed reaches the agent. The listener goes on."""
        if enabled != self.listening:
            self._listening_since_s = self.listener.now_s if enabled else None
            if self._router:
                self._router.discard_open_turns()

    @property
    def replying(self) -> bool:
        return self._floor.replying

    def set_replying(self, enabled: bool) -> None:
        """While off, every turn is context. Turning it off stops the reply under way."""
        if enabled != self.replying:
            dropped = self._floor.replying_switched(enabled)
            if not enabled and self._router and self._dispatcher:
                self._router.report_dropped(dropped, "replying is off")
                self._dispatcher.stop_reply()

    def _bind(self, session: AgentSession[Any]) -> TurnDispatcher:
        def hears(utterance: Utterance) -> bool:
            # Words begun while listening was off stay unheard, however late their text comes.
            since_s = self._listening_since_s
            in_time = since_s is not None and utterance.start_s >= since_s
            return in_time and session.input.audio_enabled

        router = self._router = TurnRouter(self.listener, self._floor, hears)
        self._memory.attach(session, router.formatter)
        guard = LLMGuard(session, self._memory.fit, self._apology)
        self._dispatcher = TurnDispatcher(
            session, self.listener, self._floor, router, self.stt, self._memory
        )
        router.on("ruling", self._on_ruling)
        session.on("close", self._begin_closing)
        session.on("close", guard.close)
        session.on("error", self._on_error)
        self.listener.on("closed", self._begin_closing)
        self.listener.on("metrics_collected", self._on_metrics)
        self._cleanup.push_async_callback(self._chat.aclose)
        self._cleanup.push_async_callback(self._memory.aclose)
        self._cleanup.push_async_callback(self._dispatcher.aclose)
        self._cleanup.push_async_callback(router.aclose)
        self._cleanup.callback(session.off, "error", self._on_error)
        self._cleanup.callback(self.listener.off, "closed", self._begin_closing)
        self._cleanup.callback(self.listener.off, "metrics_collected", self._on_metrics)
        return self._dispatcher

    def _hear_typed(self, identity: str, text: str) -> None:
        speaker = next((s for s in self.listener.speakers if s.identity == identity), None)
        if speaker and text.strip() and self.listening and self._router and not self._closing:
            now_s = self.listener.now_s
            self._router.route(Turn(speaker, text.strip(), now_s, now_s, typed=True))

    def _on_ruling(self, ruling: Ruling) -> None:
        # Deferred, so that a callback which fails or calls `set_replying` finds the work done.
        asyncio.get_running_loop().call_soon(self.emit, "decision", ruling)

    def _on_error(self, event: ErrorEvent) -> None:
        # Without its voice the agent can only write, and the reply's text is not shown.
        if isinstance(event.error, tts.TTSError) and not event.error.recoverable:
            self._chat.tell_everyone(self._apology)

    def _on_metrics(self, metrics: STTMetrics) -> None:
        self.stt.emit("metrics_collected", metrics)

    def _hear_session_audio(self, frame: rtc.AudioFrame) -> None:
        if self._closing:
            return
        if self._feed is None:
            self._feed = self.listener.add_track(CONSOLE_USER, "console")
            self._cleanup.callback(self._feed.close)
        self._feed.push_frame(frame)

    def _requester(self, reply: SpeechHandle | None = None) -> Speaker | None:
        if self._dispatcher and (speaker := self._dispatcher.replies.requester(reply)):
            return speaker
        # Text typed in the console bypasses the floor, but can only be from its one user.
        alone = all(speaker == CONSOLE_USER for speaker in self.listener.speakers)
        return CONSOLE_USER if self.listener.room is None and alone else None

    def _begin_closing(self) -> asyncio.Task[None]:
        self._closing = self._closing or asyncio.create_task(self._cleanup.aclose())
        return self._closing
