"""Tracks whose request each reply, hook and tool call is for."""

import contextvars
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from livekit.agents import (
    AgentSession,
    SpeechCreatedEvent,
    ToolExecutionUpdatedEvent,
    UserInputTranscribedEvent,
)
from livekit.agents.voice import SpeechHandle

from ..core.transcript import Speaker


@dataclass
class _Requester:
    """Shared by a reply and its tasks, so that `_on_tool` can clear it for all of them."""

    speaker: Speaker | None


class RequesterTracker:
    """Keeps the requester in a context variable, set where the session takes in a turn.

    Every task that the turn starts inherits it: the hook, the reply, its tools, a handoff.
    Nothing said later can change it.
    """

    def __init__(self) -> None:
        self._current = contextvars.ContextVar[_Requester]("requester")
        self._expected: dict[str, Speaker] = {}
        self._replies = weakref.WeakKeyDictionary[SpeechHandle, _Requester]()
        self._calls: deque[tuple[str, Speaker | None]] = deque(maxlen=256)

    def follow(self, session: AgentSession[Any]) -> None:
        session.on("user_input_transcribed", self._on_transcript)
        session.on("speech_created", self._on_speech)
        session.on("tool_execution_updated", self._on_tool)

    def current(self) -> Speaker | None:
        return self._current.get(_Requester(None)).speaker

    def of(self, reply: SpeechHandle) -> Speaker | None:
        return self._replies.get(reply, _Requester(None)).speaker

    def expect(self, speaker: Speaker) -> None:
        """Note the speaker of a transcript that is on its way to the session."""
        self._expected[speaker.id] = speaker

    def run_as(self, speaker: Speaker, work: Callable[..., object], **arguments: Any) -> None:
        context = contextvars.copy_context()
        context.run(self._current.set, _Requester(speaker))
        context.run(work, **arguments)

    def _on_transcript(self, event: UserInputTranscribedEvent) -> None:
        """Runs in the session's own task, from which the turn's tasks descend."""
        self._current.set(_Requester(self._expected.get(event.speaker_id or "")))

    def _on_speech(self, event: SpeechCreatedEvent) -> None:
        requester = self._replies[event.speech_handle] = _Requester(self.current())
        self._current.set(requester)

    def _on_tool(self, event: ToolExecutionUpdatedEvent) -> None:
        """A reply that reports on several people's background tools has no requester."""
        update = event.update
        if update.type == "tool_call_started":
            self._calls.append((update.function_call.call_id, self.current()))
        elif update.type == "tool_reply_updated" and update.status == "scheduled":
            people = {
                speaker and speaker.id
                for call_id, speaker in self._calls
                if any(each.startswith(f"{call_id}_") for each in update.update_ids)
            }
            if len(people) > 1:
                for reply, requester in self._replies.items():
                    if reply.id == update.speech_id:
                        requester.speaker = None
