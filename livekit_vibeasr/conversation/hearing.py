"""From the listener's events to decisions."""

import logging
from collections.abc import Callable
from typing import Any

from livekit import rtc

from ..core.transcript import Utterance
from ..room.events import EventName, Presence, SpeechEdge
from ..room.listener import RoomListener
from .floor.floor import Floor
from .floor.policy import Decision, Ruling, Turn
from .floor.turns import Turns
from .judge import judge
from .lines import Lines
from .tasks import Tasks

logger = logging.getLogger(__name__)

_MAX_VERDICTS = 4
_MONOLOGUE_S = 15.0


class Hearing(rtc.EventEmitter[str]):
    """Emits "ruling" for each decision, "left" with an identity, and "changed" after any event."""

    def __init__(self, listener: RoomListener, floor: Floor, lines: Lines) -> None:
        super().__init__()
        self.turns = Turns(floor.policy.names)
        self._listener = listener
        self._floor = floor
        self._lines = lines
        self._listening_since_s: float | None = float("-inf")
        self._hears_speech: Callable[[], bool] = lambda: True
        self._verdicts = Tasks()
        self._handlers: dict[EventName, Callable[[Any], None]] = {
            "utterance": self._on_utterance,
            "speech_started": self._on_speech_started,
            "speech_ended": self._on_speech_ended,
            "joined": self._on_present,
            "updated": self._on_present,
            "left": self._on_left,
        }

    @property
    def listening(self) -> bool:
        return self._listening_since_s is not None

    def start(self, hears_speech: Callable[[], bool]) -> None:
        self._hears_speech = hears_speech
        for speaker in self._listener.speakers:
            self._on_present(Presence(speaker, self._listener.now_s))
        for event, handler in self._handlers.items():
            self._listener.on(event, handler)

    async def aclose(self) -> None:
        for event, handler in self._handlers.items():
            self._listener.off(event, handler)
        await self._verdicts.aclose()

    def set_listening(self, enabled: bool) -> None:
        if enabled != self.listening:
            self._listening_since_s = self._listener.now_s if enabled else None
            self.turns.clear()
            self.emit("changed")

    def consider(self, turn: Turn, verdict: Decision | None = None) -> Decision:
        try:
            return self._floor.consider(turn, self._listener.now_s, verdict)
        except Exception:
            logger.exception("The floor policy failed")
            return Decision("listen", "the policy failed")

    def finish_turns(self) -> None:
        for turn in self.turns.take_finished(self._listener.now_s):
            self.decide(turn)

    def decide(self, turn: Turn) -> None:
        decision = self.consider(turn)
        can_ask = self._floor.policy.llm and len(self._verdicts) < _MAX_VERDICTS
        if decision.action == "unsure" and can_ask:
            self._verdicts.start(self._ask(turn))
        else:
            self._rule(turn, decision)

    def drop(self, requests: list[Turn], reason: str) -> None:
        """Turn requests that were waiting into context."""
        for turn in requests:
            self.emit("ruling", Ruling(turn, Decision("listen", reason)))

    async def _ask(self, turn: Turn) -> None:
        policy, scene = self._floor.policy, self._floor.scene(self._listener.now_s)
        assert policy.llm
        verdict = await judge(policy.llm, policy.names, self._lines, turn, scene)
        self._rule(turn, self.consider(turn, verdict))

    def _rule(self, turn: Turn, decision: Decision) -> None:
        self._floor.record(turn, decision)
        self.emit("ruling", Ruling(turn, decision))
        self.emit("changed")

    def _on_utterance(self, utterance: Utterance) -> None:
        # Words begun while listening was off stay unheard, however late their text comes.
        since_s = self._listening_since_s
        if since_s is not None and utterance.start_s >= since_s and self._hears_speech():
            self.turns.hear(utterance, self._listener.now_s)
            self.finish_turns()
            if utterance.is_final:
                self._release_monologue(utterance)
            self.emit("changed")

    def _release_monologue(self, final: Utterance) -> None:
        """A long speech to others becomes context piece by piece, not only at its end."""
        for draft in self.turns.drafts(self._listener.now_s):
            turn = draft.turn
            is_long = (
                turn.speaker.id == final.speaker.id and turn.end_s - turn.start_s > _MONOLOGUE_S
            )
            if is_long and not self.consider(turn).answers:
                self.decide(self.turns.take(turn.speaker.id) or turn)

    def _on_speech_started(self, edge: SpeechEdge) -> None:
        self.turns.speech_started(edge.track_id, self._listener.now_s)

    def _on_speech_ended(self, edge: SpeechEdge) -> None:
        self.turns.speech_ended(edge.track_id, self._listener.now_s)
        self.finish_turns()
        self.emit("changed")

    def _on_present(self, presence: Presence) -> None:
        self._lines.label(presence.speaker)  # Whoever had a name first keeps it.
        self._floor.join([presence.speaker])

    def _on_left(self, presence: Presence) -> None:
        self.drop(self._floor.leave(presence.speaker.identity), "the speaker has left")
        self.emit("left", presence.speaker.identity)
        self.emit("changed")
