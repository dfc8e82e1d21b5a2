"""Gathers each person's utterances into turns. Other people's speech has no effect on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.endpointing import floor_waits_s, is_unfinished, may_resume
from ...core.text import tokenize
from ...core.transcript import Utterance
from .policy import Turn

STALE_S = 5.0
"""Speech with no new text for this long, as in an outage, no longer holds anything up."""

_TELLING_WORDS = 3
"""Fewer words do not show whom speech is for."""


class PartialTurn(NamedTuple):
    """A turn in progress.

    Attributes:
        paused: The speaker has fallen silent, so no word of it is half said.
        likely_whole: It will be the turn, unless the speaker goes on at once.
    """

    turn: Turn
    paused: bool
    likely_whole: bool


@dataclass
class _OpenTurn:
    """One person's utterances so far.

    Attributes:
        interims: By utterance id, the latest text of those that have no final yet.
        due_s: When the turn ends, unless they are speaking then. Infinity while it goes on.
    """

    track_id: str
    heard_s: float
    finals: list[Utterance] = field(default_factory=list)
    interims: dict[str, Utterance] = field(default_factory=dict)
    due_s: float = math.inf
    speaking: bool = False

    @property
    def ends_at_s(self) -> float:
        return math.inf if self.speaking else self.due_s


def _turn(parts: list[Utterance]) -> Turn:
    text = " ".join(part.text.strip() for part in parts)
    replayed = any(part.replayed for part in parts)
    return Turn(parts[-1].speaker, text, parts[0].start_s, parts[-1].end_s, replayed=replayed)


class TurnAssembler:
    """Keeps one open turn for each person, for as long as `core.endpointing` says.

    Args:
        only_name: Whether a text does no more than call the agent.
    """

    def __init__(self, only_name: Callable[[str], bool]) -> None:
        self._only_name = only_name
        self._open: dict[str, _OpenTurn] = {}
        self._unclear: dict[str, tuple[str, float]] = {}
        """By track, the identity and the start of speech that has hardly any text yet."""

    def add(self, utterance: Utterance, now_s: float) -> None:
        key = utterance.speaker.id
        own = self._open.setdefault(key, _OpenTurn(utterance.track_id, now_s))
        own.track_id, own.heard_s = utterance.track_id, now_s
        own.interims.pop(utterance.id, None)
        for other in self._on(utterance.track_id):
            # On a shared microphone, only the text shows which person is speaking.
            other.speaking = other is own or bool(other.interims)
        if not utterance.text.strip():
            return
        if len(tokenize(utterance.text)) >= _TELLING_WORDS:
            self._unclear.pop(utterance.track_id, None)
        if not utterance.is_final:
            own.interims[utterance.id] = utterance
            return
        own.finals.append(utterance)
        text = _turn(own.finals).text
        wait_s = floor_waits_s(utterance, num_chars=len(text), only_name=self._only_name(text))
        own.due_s = now_s + wait_s
        own.speaking = own.due_s == math.inf

    def speech_started(self, track_id: str, identity: str, at_s: float, now_s: float) -> None:
        self._unclear[track_id] = identity, at_s
        for each in self._on(track_id):
            each.speaking, each.heard_s = True, now_s

    def speech_ended(self, track_id: str, now_s: float) -> None:
        self._unclear.pop(track_id, None)
        for each in self._on(track_id):
            each.interims.clear()
            each.speaking = False
            each.due_s = now_s if each.due_s == math.inf else each.due_s

    def take_finished(self, now_s: float) -> list[Turn]:
        due = [key for key, each in self._open.items() if each.ends_at_s <= now_s]
        return [_turn(finals) for key in due if (finals := self._open.pop(key).finals)]

    def take(self, speaker_id: str) -> Turn | None:
        """End someone's turn at its last final."""
        taken = self._open.pop(speaker_id, None)
        return _turn(taken.finals) if taken and taken.finals else None

    def clear(self) -> None:
        self._open.clear()
        self._unclear.clear()

    def may_go_on(self, request: Turn) -> bool:
        """Whether a request's microphone is in use again, with too few words to judge yet."""
        return any(
            identity == request.speaker.identity
            and at_s > request.start_s
            and may_resume(request.end_s, at_s)
            for identity, at_s in self._unclear.values()
        )

    def in_progress(self, now_s: float) -> list[PartialTurn]:
        """Return the turns in progress, in order of start."""
        partials = []
        for each in self._open.values():
            parts = [*each.finals, *each.interims.values()]
            if parts and now_s < each.heard_s + STALE_S:
                turn, kind = _turn(parts), parts[-1].kind
                # A turn that only the detector doubts is usually whole, so its reply is prepared.
                stopped = kind == "preflight" or (kind == "final" and not each.speaking)
                whole = stopped and not (is_unfinished(turn.text) or self._only_name(turn.text))
                partials.append(PartialTurn(turn, kind != "interim", whole))
        return sorted(partials, key=lambda partial: partial.turn.start_s)

    def deadlines(self) -> list[float]:
        """Return the times at which a turn ends or goes stale, if nothing more is heard."""
        return [t for each in self._open.values() for t in (each.ends_at_s, each.heard_s + STALE_S)]

    def _on(self, track_id: str) -> list[_OpenTurn]:
        return [each for each in self._open.values() if each.track_id == track_id]
