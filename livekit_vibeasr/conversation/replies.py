"""What the session's agent is saying, and the means to pause or stop it."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from livekit.agents import Agent, AgentSession, ConversationItemAddedEvent, SpeechCreatedEvent, stt
from livekit.agents.voice import SpeechHandle, io

from .settings import check_agent

logger = logging.getLogger(__name__)

_ENTER_S = 0.1
"""After a handoff, the time that the new agent has to begin its greeting."""


class _ReplyOrigin(NamedTuple):
    agent: Agent
    answers_speech: bool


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
    """Follows a session's replies and handoffs, and calls `changed` whenever either moves on."""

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

    def _on_speech(self, event: SpeechCreatedEvent) -> None:
        reply, output = event.speech_handle, self._session.output
        spoken_to = event.source == "generate_reply" and reply.input_details.modality == "audio"
        self._open[reply] = _ReplyOrigin(self._session.current_agent, spoken_to)
        reply.add_done_callback(self._on_done)
        # The console replaces the output whenever it switches between text and audio.
        if self._tap is None or output.transcription is not self._tap:
            output.transcription = self._tap = _ReplyText(output.transcription, self._changed)
        self._changed()

    def _on_done(self, reply: SpeechHandle) -> None:
        del self._open[reply]
        self._changed()

    def _on_item(self, event: ConversationItemAddedEvent) -> None:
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
