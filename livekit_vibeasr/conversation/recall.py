"""Takes a request back from the session when its speaker goes on before the answer has begun.

A session runs a tool as soon as its LLM asks, and only an interruption prevents that. So the reply
is stopped at the first sound, and the request waits in the floor's queue again, where the rest of
it joins it. If the sound was only a cough, the request is answered as it was.
"""

from dataclasses import dataclass
from typing import Any

from livekit.agents import AgentSession, voice

from .floor.floor import Floor
from .floor.policy import Turn
from .memory.memory import MeetingMemory


@dataclass
class _Delivery:
    """A spoken request in the session's hands.

    Attributes:
        message_id: Of its user message. It has none if `on_user_turn_completed` has dealt with it.
    """

    request: Turn
    message_id: str | None = None
    spoke: bool = False
    ran_tool: bool = False
    recalled: bool = False


class RequestRecall:
    """Follows the spoken request that a session is answering, and undoes it if it is recalled."""

    def __init__(self, session: AgentSession[Any], floor: Floor, memory: MeetingMemory) -> None:
        self._session = session
        self._memory = memory
        self._floor = floor
        self._delivery: _Delivery | None = None
        self._reply: voice.SpeechHandle | None = None
        """The latest reply to speech. A preemptive one is made before its delivery."""
        self._stale_ids: list[str] = []
        session.on("speech_created", self._on_speech)
        session.on("conversation_item_added", self._on_item)
        session.on("agent_state_changed", self._on_state)
        session.on("tool_execution_updated", self._on_tool)

    @property
    def unanswered(self) -> Turn | None:
        """The delivered request, for as long as it can be recalled."""
        delivery = self._delivery
        if delivery is None or delivery.spoke or delivery.ran_tool or delivery.recalled:
            return None
        return delivery.request

    def delivered(self, request: Turn) -> None:
        self._delivery = _Delivery(request)

    def recall(self) -> None:
        """Note that the reply is being stopped, for the rest of its request."""
        assert self._delivery
        self._delivery.recalled = True

    def handled(self) -> None:
        """Once the session is idle, queue a recalled request again, unless it has had an effect."""
        delivery, self._delivery = self._delivery, None
        reply, self._reply = self._reply, None
        if not (delivery and delivery.recalled and delivery.message_id) or delivery.ran_tool:
            return
        stopped = reply is not None and reply.scheduled and reply.interrupted
        if stopped and self._floor.answer_recalled(delivery.request):
            self._stale_ids.append(delivery.message_id)

    async def forget_recalled(self) -> None:
        """Remove the messages of recalled requests, which are about to be given again."""
        while self._stale_ids:
            stale_id, agent = self._stale_ids.pop(), self._session.current_agent
            self._memory.retract(stale_id)
            context = agent.chat_ctx.copy()
            for each in self._session.history, context:
                if each.get_by_id(stale_id):
                    each.remove(stale_id)
            await agent.update_chat_ctx(context)

    def _on_speech(self, event: voice.SpeechCreatedEvent) -> None:
        reply = event.speech_handle
        if event.source == "generate_reply" and reply.input_details.modality == "audio":
            self._reply = reply

    def _on_item(self, event: voice.ConversationItemAddedEvent) -> None:
        item, delivery = event.item, self._delivery
        if delivery and not delivery.message_id and item.type == "message" and item.role == "user":
            delivery.message_id = item.id

    def _on_state(self, event: voice.AgentStateChangedEvent) -> None:
        if self._delivery and event.new_state == "speaking":
            self._delivery.spoke = True

    def _on_tool(self, event: voice.ToolExecutionUpdatedEvent) -> None:
        if self._delivery and event.update.type == "tool_call_started":
            self._delivery.ran_tool = True
