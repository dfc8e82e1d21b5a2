"""From the listener's events to a decision on each turn."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from livekit import rtc
from livekit.agents.utils import aio, log_exceptions

from ..core.endpointing import MAX_OVERHEARD_S
from ..core.transcript import Utterance
from ..room.events import EventName, Presence, SpeechEdge
from ..room.listener import RoomListener
from .chat_context import TurnFormatter
from .floor.floor import MAX_WAIT_S, Floor
from .floor.policy import Decision, Ruling, Turn
from .floor.turns import TurnAssembler
from .judge import AddresseeJudge
from .language import only_calls

logger = logging.getLogger(__name__)

_MAX_PENDING_VERDICTS = 4


class TurnRouter(rtc.EventEmitter[Literal["ruling", "left", "changed"]]):
    """Gathers the listener's utterances into turns, and has the floor decide on each.

    Emits "ruling" for each decision, "left" with an identity, and "changed" after any event.

    Args:
        hears: Whether an utterance may reach the agent.
    """

    def __init__(
        self, listener: RoomListener, floor: Floor, hears: Callable[[Utterance], bool]
    ) -> None:
        super().__init__()
        self.turns = TurnAssembler(partial(only_calls, names=floor.policy.names))
        self.formatter = TurnFormatter(floor.policy.names)
        self._listener = listener
        self._floor = floor
        self._hears = hears
        self._judge = AddresseeJudge(floor.policy.llm) if floor.policy.llm else None
        self._verdicts = aio.TaskSet()
        self._handlers: dict[EventName, Callable[[Any], None]] = {
            "utterance": self._on_utterance,
            "speech_started": self._on_speech_started,
            "speech_ended": self._on_speech_ended,
            "joined": self._on_present,
            "updated": self._on_present,
            "left": self._on_left,
        }
        for speaker in listener.speakers:
            self._on_present(Presence(speaker, listener.now_s))
        for event, handler in self._handlers.items():
            listener.on(event, handler)
        listener.opt_outs.on("changed", self._on_opt_out)

    async def aclose(self) -> None:
        for event, handler in self._handlers.items():
            self._listener.off(event, handler)
        self._listener.opt_outs.off("changed", self._on_opt_out)
        await aio.cancel_and_wait(*self._verdicts.tasks)

    def consider(self, turn: Turn, verdict: Decision | None = None) -> Decision:
        """Return what the floor would decide, without acting on it."""
        try:
            return self._floor.consider(turn, self._listener.now_s, verdict)
        except Exception:
            logger.exception("The floor policy failed")
            return Decision("listen", "the policy failed")

    def route(self, turn: Turn) -> None:
        """Decide on a whole turn. An unclear one goes to the policy's LLM first."""
        decision = self.consider(turn)
        can_ask = self._judge and len(self._verdicts.tasks) < _MAX_PENDING_VERDICTS
        if decision.action == "unsure" and can_ask and self._may_keep(turn):
            self._verdicts.create_task(self._ask_llm(turn))
        else:
            self._record(turn, decision)

    def route_finished_turns(self) -> None:
        for turn in self.turns.take_finished(self._listener.now_s):
            self.route(turn)

    def may_go_on(self, request: Turn) -> bool:
        """Whether its speaker may be saying the rest of it. Speech can stay wordless for good."""
        in_time = self._listener.now_s < request.end_s + MAX_WAIT_S
        return in_time and not request.typed and self.turns.may_go_on(request)

    def discard_open_turns(self) -> None:
        self.turns.clear()
        self.emit("changed")

    def report_dropped(self, requests: list[Turn], reason: str) -> None:
        """Make context of requests that the floor has taken off its queue."""
        for turn in requests:
            self.emit("ruling", Ruling(turn, Decision("listen", reason)))

    @log_exceptions(logger=logger)
    async def _ask_llm(self, turn: Turn) -> None:
        assert self._judge
        scene = self._floor.scene(self._listener.now_s)
        if self._listener.opt_outs:  # The agent's last words may quote whoever has opted out.
            recent = tuple(each for each in scene.recent if self._may_keep(each.turn))
            scene = replace(scene, recent=recent, agent_said="")
        verdict = await self._judge.decide(self.formatter.addressee_question(turn, scene))
        self._record(turn, self.consider(turn, verdict))

    def _may_keep(self, turn: Turn) -> bool:
        return turn.start_s >= self._listener.opt_outs.until_s(turn.speaker.identity)

    def _record(self, turn: Turn, decision: Decision) -> None:
        self._floor.turn_decided(turn, decision)
        self.emit("ruling", Ruling(turn, decision))
        self.emit("changed")

    def _on_utterance(self, utterance: Utterance) -> None:
        if self._hears(utterance):
            self.turns.add(utterance, self._listener.now_s)
            self.route_finished_turns()
            if utterance.is_final:
                self._route_monologue(utterance.speaker.id)
            self.emit("changed")

    def _route_monologue(self, speaker_id: str) -> None:
        """A long speech to others becomes context piece by piece, not only at its end."""
        for turn, *_ in self.turns.in_progress(self._listener.now_s):
            length_s = turn.end_s - turn.start_s
            is_long = turn.speaker.id == speaker_id and length_s > MAX_OVERHEARD_S
            if is_long and not self.consider(turn).answers:
                self.route(self.turns.take(speaker_id) or turn)

    def _on_speech_started(self, edge: SpeechEdge) -> None:
        now_s = self._listener.now_s
        self.turns.speech_started(edge.track_id, edge.speaker.identity, edge.at_s, now_s)
        self.emit("changed")

    def _on_speech_ended(self, edge: SpeechEdge) -> None:
        self.turns.speech_ended(edge.track_id, self._listener.now_s)
        self.route_finished_turns()
        self.emit("changed")

    def _on_present(self, presence: Presence) -> None:
        self.formatter.label(presence.speaker)  # Reserves the name before a later arrival has it.
        self._floor.speaker_joined(presence.speaker)

    def _on_opt_out(self) -> None:
        self.emit("changed")

    def _on_left(self, presence: Presence) -> None:
        identity = presence.speaker.identity
        self.report_dropped(self._floor.participant_left(identity), "the speaker has left")
        self.emit("left", identity)
        self.emit("changed")
