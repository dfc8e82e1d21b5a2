"""Gathers each person's utterances into turns. Nobody's speech touches another's turn."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ...core.transcript import Utterance
from ..language import english as en
from ..language import sentences
from ..language.mentions import matches
from ..language.words import split
from .policy import Turn

HOLD_S = 2.0
"""How long after its final an unfinished sentence waits for the rest."""

STALE_S = 5.0
"""Speech with no new text for this long, as in an outage, no longer holds anything up."""

MAX_CHARS = 8_000
"""About nine minutes of speech. A longer turn is ended."""


@dataclass(frozen=True)
class Draft:
    """A turn in progress.

    Attributes:
        paused: The speaker has fallen silent, so no word of it is half said.
        likely_whole: It will be the turn, unless the speaker goes on at once.
    """

    turn: Turn
    paused: bool
    likely_whole: bool


@dataclass
class _Open:
    track_id: str
    heard_s: float
    finals: list[Utterance] = field(default_factory=list)
    guesses: dict[str, Utterance] = field(default_factory=dict)
    due_s: float | None = None
    sounding: bool = False


def _turn(parts: list[Utterance]) -> Turn:
    text = " ".join(part.text.strip() for part in parts)
    replayed = any(part.replayed for part in parts)
    return Turn(parts[-1].speaker, text, parts[0].start_s, parts[-1].end_s, replayed=replayed)


class Turns:
    def __init__(self, names: Iterable[str] = ()) -> None:
        self._names = tuple(names)
        self._open: dict[str, _Open] = {}

    def hear(self, utterance: Utterance, now_s: float) -> None:
        key = utterance.speaker.id
        own = self._open.setdefault(key, _Open(utterance.track_id, now_s))
        own.track_id, own.heard_s = utterance.track_id, now_s
        own.guesses.pop(utterance.id, None)
        for other in self._on(utterance.track_id):
            # On a shared microphone, the text shows whose sound it is.
            other.sounding = other is own or bool(other.guesses)
        if not utterance.text.strip():
            return
        if not utterance.is_final:
            own.guesses[utterance.id] = utterance
            return
        own.finals.append(utterance)
        text = _turn(own.finals).text
        if len(text) > MAX_CHARS:
            own.due_s, own.sounding = now_s, False
        elif utterance.ends_turn:
            own.due_s, own.sounding = now_s + (HOLD_S if self._is_unfinished(text) else 0.0), False
        else:
            own.due_s = None

    def speech_started(self, track_id: str, now_s: float) -> None:
        for each in self._on(track_id):
            each.sounding, each.heard_s = True, now_s

    def speech_ended(self, track_id: str, now_s: float) -> None:
        for each in self._on(track_id):
            each.guesses.clear()
            each.sounding = False
            each.due_s = now_s if each.due_s is None else each.due_s

    def take_finished(self, now_s: float) -> list[Turn]:
        due = [key for key, each in self._open.items() if self._due_s(each) <= now_s]
        return [_turn(finals) for key in due if (finals := self._open.pop(key).finals)]

    def take(self, speaker_id: str) -> Turn | None:
        """End someone's turn at its last final."""
        taken = self._open.pop(speaker_id, None)
        return _turn(taken.finals) if taken and taken.finals else None

    def clear(self) -> None:
        self._open.clear()

    def drafts(self, now_s: float) -> list[Draft]:
        """Return the turns in progress, in order of start."""
        drafts = []
        for each in self._open.values():
            parts = [*each.finals, *each.guesses.values()]
            if parts and now_s < each.heard_s + STALE_S:
                turn, kind = _turn(parts), parts[-1].kind
                whole = kind == "preflight" and not self._is_unfinished(turn.text)
                drafts.append(Draft(turn, kind != "interim", whole))
        return sorted(drafts, key=lambda draft: draft.turn.start_s)

    def deadlines(self) -> list[float]:
        """The times at which something changes though nothing is heard."""
        return [
            t for each in self._open.values() for t in (self._due_s(each), each.heard_s + STALE_S)
        ]

    def _due_s(self, each: _Open) -> float:
        return float("inf") if each.sounding or each.due_s is None else each.due_s

    def _on(self, track_id: str) -> list[_Open]:
        return [each for each in self._open.values() if each.track_id == track_id]

    def _is_unfinished(self, text: str) -> bool:
        words = split(text)
        if sentences.is_backchannel(words):
            return all(word.text in en.HESITATIONS for word in words)
        # "Hey Nova" is followed by a breath, and then the request.
        rest = sentences.after(words, en.GREETINGS | en.HESITATIONS | {"so", "and"})
        summons = any(m.end - m.start == len(rest) for m in matches(rest[:4], self._names))
        return summons or sentences.is_unfinished(words)
