"""What the agent is saying and for whom, and the means to pause or stop it."""

import asyncio
import contextvars
import logging
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from livekit.agents import Agent, AgentSession, stt, voice
from livekit.agents.voice import SpeechHandle, io

from ..core.transcript import Speaker
from .settings import check_agent

logger = logging.getLogger(__name__)

_ENTER_S = 0.1
"""After a handoff, the time that the new agent has to begin its greeting."""


class _ReplyOrigin(NamedTuple):
    agent: Agent
    answers_speech: bool


@dataclass
class _Requester:
    """Shared by a reply and its tasks, so that `_on_tool` can clear it for all of them."""

    speaker: Speaker | None


class _ReplyText(io.TextOutput):
    """Keeps the text of the current or last reply, as it passes to the real output."""

    def __init__(self, output: io.TextOutput | None, changed: Callable[[], None]) -> None:
        super().__init__(label="vibeasr", next_in_chain=output)
        self.text = ""
        self._flushed = False
        self._changed = changed

    async def capture_text(self, text: str) -> None:
        self.text = text if self._flushed else self.text + text
        self._flushed = False
        self._changed()
        if self.next_in_chain:
            await self.next_in_chain.capture_text(text)

    def flush(self) -> None:
        self._flushed = True
        if self.next_in_chain:
            self.next_in_chain.flush()


class ReplyTracker:
    """Follows a session's replies and handoffs, and calls `changed` whenever either moves on.

    The requester, whose turn a reply is for, is a context variable that is set where the session
    takes in the turn. Every task that the turn starts inherits it: the hook, the reply, its
    tools, a handoff. Nothing said later can change it.
    """

    def __init__(
        self, session: AgentSession[Any], floor_stt: stt.STT[Any], changed: Callable[[], None]
    ) -> None:
        self._session = session
        self._stt = floor_stt
        self._changed = changed
        self._open: dict[SpeechHandle, _ReplyOrigin] = {}
        self._entered: Agent | None = None
        self._tap: _ReplyText | None = None
        self._paused: io.AudioOutput | None = None
        self._current = contextvars.ContextVar[_Requester]("requester")
        self._expected: dict[str, Speaker] = {}
        self._requesters = weakref.WeakKeyDictionary[SpeechHandle, _Requester]()
        self._calls: deque[tuple[str, Speaker | None]] = deque(maxlen=256)
        session.on("user_input_transcribed", self._on_transcript)
        session.on("tool_execution_updated", self._on_tool)
        session.on("speech_created", self._on_speech)
        session.on("conversation_item_added", self._on_item)
        session.on("agent_state_changed", changed)

    @property
    def active(self) -> list[SpeechHandle]:
        """The replies under way, but not preemptive ones or those that an `AgentTask` suspends."""
        agent = self._session.current_agent
        return [
            reply
            for reply, origin in self._open.items()
            if reply.scheduled and not reply.done() and (origin.agent is agent or self.handing_off)
        ]

    @property
    def handing_off(self) -> bool:
        """Whether one agent is taking over from another. The session drops turns meanwhile."""
        return self._entered is not self._session.current_agent

    @property
    def busy(self) -> bool:
        return bool(self.active) or self.handing_off

    @property
    def text(self) -> str:
        return self._tap.text if self._tap else ""

    @property
    def audio(self) -> io.AudioOutput | None:
        return self._session.output.audio if self._session.output.audio_enabled else None

    def requester(self, reply: SpeechHandle | None = None) -> Speaker | None:
        """Return whose turn a reply is for or, without one, whose turn the caller runs for."""
        found = self._current.get(None) if reply is None else self._requesters.get(reply)
        return found.speaker if found else None

    def expect(self, speaker: Speaker) -> None:
        """Note the speaker of a transcript that is on its way to the session."""
        self._expected[speaker.id] = speaker

    def reply_to_text(self, speaker: Speaker, line: str) -> None:
        context = contextvars.copy_context()
        context.run(self._current.set, _Requester(speaker))
        context.run(self._session.generate_reply, user_input=line)

    def stop(self, *, only_answers: bool = False) -> None:
        """Interrupt the active replies, or only those that answer a spoken turn."""
        for reply in self.active:
            if reply.allow_interruptions and (self._open[reply].answers_speech or not only_answers):
                reply.interrupt()

    def set_paused(self, paused: bool) -> None:
        """Pause or resume the agent's audio. Where it could not be resumed, stop the reply."""
        resumable = self._session.options.interruption["resume_false_interruption"]
        if paused and self.audio:
            if self.audio.can_pause and resumable:
                self._paused = self.audio
                self._paused.pause()
            else:
                self.stop()
        elif self._paused and not any(reply.interrupted for reply in self.active):
            self._paused.resume()
            self._paused = None

    def _on_transcript(self, event: voice.UserInputTranscribedEvent) -> None:
        """Runs in the session's own task, from which the turn's tasks descend."""
        self._current.set(_Requester(self._expected.get(event.speaker_id or "")))

    def _on_speech(self, event: voice.SpeechCreatedEvent) -> None:
        reply, output = event.speech_handle, self._session.output
        spoken_to = event.source == "generate_reply" and reply.input_details.modality == "audio"
        self._open[reply] = _ReplyOrigin(self._session.current_agent, spoken_to)
        requester = self._requesters[reply] = _Requester(self.requester())
        self._current.set(requester)
        reply.add_done_callback(self._on_done)
        # The console replaces the output whenever it switches between text and audio.
        if self._tap is None or output.transcription is not self._tap:
            output.transcription = self._tap = _ReplyText(output.transcription, self._changed)
        self._changed()

    def _on_done(self, reply: SpeechHandle) -> None:
        del self._open[reply]
        self._changed()

    def _on_tool(self, event: voice.ToolExecutionUpdatedEvent) -> None:
        """A reply that reports on several people's background tools has no requester."""
        update = event.update
        if update.type == "tool_call_started":
            self._calls.append((update.function_call.call_id, self.requester()))
        elif update.type == "tool_reply_updated" and update.status == "scheduled":
            people = {
                speaker and speaker.id
                for call_id, speaker in self._calls
                if any(each.startswith(f"{call_id}_") for each in update.update_ids)
            }
            if len(people) > 1:
                for reply, requester in self._requesters.items():
                    if reply.id == update.speech_id:
                        requester.speaker = None

    def _on_item(self, event: voice.ConversationItemAddedEvent) -> None:
        if event.item.type != "agent_handoff":
            return
        agent = self._session.current_agent
        try:
            check_agent(self._session, self._stt, agent)
        except ValueError as error:
            logger.error("Agent %s cannot take turns: %s", agent.id, error)
        if self._entered is None:
            self._enter(agent)
        else:
            asyncio.get_running_loop().call_later(_ENTER_S, self._enter, agent)

    def _enter(self, agent: Agent) -> None:
        self._entered = agent
        self._changed()
