"""Gives each segment of a shared microphone a voice that lasts for the whole meeting.

A call finds the turns among its segments, proposes a voice for each turn that no known voice
explains, and then picks the likeliest voice for every segment, from embeddings, labels and pauses.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from ..protocol import Segment
from .evidence import Evidence
from .labels import Labels
from .names import Voiceprint, match_names
from .turns import Turn, best_path, find_turns, odds_of_staying

MAX_VOICES = 32

_NEWCOMER_S = 0.8
_NEWCOMER_ODDS = -3.0
"""A known voice must fit worse than this for a newcomer, unless a new label announces one."""
_ANNOUNCED_ODDS = 1.0
_MERGE_LIKENESS = 0.92
_RULED_OUT = -1e6


@dataclass(frozen=True)
class Voice:
    """`id` is never given to anyone else. `name` is set for an enrolled voice."""

    id: str
    name: str | None = None


class VoiceTracker:
    """The voices heard on one microphone, across context restarts and reconnects."""

    def __init__(self, enrolled: Iterable[Voiceprint] = ()) -> None:
        self._voiceprints = tuple(enrolled)
        self._enrolled: list[tuple[str, Evidence]] = []
        self._encoder: str | None = None
        self._has_embeddings = False
        self._voices: dict[int, Evidence] = {}  # the latest to speak comes last
        self._names: dict[int, str] = {}
        self._labels = Labels()
        self._previous: Segment | None = None
        self._next_number = 0

    def connected(self, voice_encoder: str | None) -> None:
        """Note a new connection: its labels have nothing to do with earlier ones."""
        self._labels = Labels()
        self._previous = None
        self._has_embeddings = voice_encoder is not None
        if voice_encoder not in (None, self._encoder):
            self._encoder = voice_encoder
            self._voices, self._names = {}, {}
            self._enrolled = [
                (person.name, person.evidence)
                for person in self._voiceprints
                if person.encoder == voice_encoder
            ]

    def assign(self, segments: Sequence[Segment], *, learn: bool) -> list[Voice]:
        """Return each segment's voice. Text that may be revised is passed with `learn=False`."""
        if not segments:
            return []
        tracker = self if learn else self._draft()
        numbers = (
            tracker._by_sound(segments) if self._has_embeddings else tracker._by_label(segments)
        )
        tracker._names = match_names(tracker._voices, self._enrolled, self._names)
        voices = [Voice(f"S{number}", tracker._names.get(number)) for number in numbers]
        if learn:
            self._tidy()
        return voices

    def _draft(self) -> "VoiceTracker":
        draft = copy.copy(self)
        draft._voices, draft._labels = dict(self._voices), self._labels.copy()
        return draft

    def _by_label(self, segments: Sequence[Segment]) -> list[int]:
        numbers = []
        for segment in segments:
            if self._labels.is_new(segment) or not self._voices:
                number = self._new_number()
            else:
                number = next(reversed(self._labels.voices(segment) or self._voices))
            self._note(segment, number, Evidence())
            numbers.append(number)
        return numbers

    def _by_sound(self, segments: Sequence[Segment]) -> list[int]:
        candidates, labels = self._propose(find_turns(segments))
        keys = list(candidates)
        heard = [Evidence.from_segment(segment) for segment in segments]
        fits = np.array(
            [
                [_fit(segment, evidence, key, candidates[key], labels) for key in keys]
                for segment, evidence in zip(segments, heard, strict=True)
            ]
        )
        if self._voices:
            fits[0, len(self._voices) - 1] += odds_of_staying(self._previous, segments[0])
        path = best_path(fits, [odds_of_staying(*pair) for pair in pairwise(segments)])
        chosen = [keys[index] for index in path]
        numbers = {key: key if key >= 0 else self._new_number() for key in dict.fromkeys(chosen)}
        for segment, evidence, key in zip(segments, heard, chosen, strict=True):
            # A stranger's few words go to the nearest voice, but must not change it.
            fitting = evidence.odds(candidates[key]) > _NEWCOMER_ODDS
            self._note(segment, numbers[key], evidence if fitting else Evidence())
        return [numbers[key] for key in chosen]

    def _propose(self, turns: Sequence[Turn]) -> tuple[dict[int, Evidence], Labels]:
        """Return the known voices and, under negative keys, any newcomers, with their labels."""
        candidates, labels = dict(self._voices), self._labels.copy()
        for turn in sorted(turns, key=lambda turn: -turn.evidence.precision):
            first = turn.segments[-1]
            odds = {
                key: _fit(first, turn.evidence, key, voice, labels)
                for key, voice in candidates.items()
            }
            best = max(odds, key=odds.__getitem__, default=None)
            announced = labels.is_new(first) and labels.seen_in(first.context) >= len(candidates)
            if best is None or _is_newcomer(turn, odds[best], announced):
                best = -1 - len(candidates)
            if best < 0:
                candidates[best] = candidates.get(best, Evidence()) + turn.evidence
            if best < 0 or labels.is_new(first):
                labels.note(first, best)
        return candidates, labels

    def _new_number(self) -> int:
        self._next_number += 1
        return self._next_number - 1

    def _note(self, segment: Segment, number: int, evidence: Evidence) -> None:
        self._voices[number] = self._voices.pop(number, Evidence()) + evidence
        self._labels.note(segment, number)
        self._previous = segment

    def _tidy(self) -> None:
        """Retire an id that turns out to be an earlier voice's, and any too many."""
        voices = self._voices
        for older, newer in combinations(sorted(voices), 2):
            if older in voices and newer in voices and _is_same(voices[older], voices[newer]):
                voices[older] += voices.pop(newer)
        while len(voices) > MAX_VOICES:
            idle = list(voices)[: MAX_VOICES // 2]
            del voices[min(idle, key=lambda number: voices[number].precision)]


def _fit(segment: Segment, heard: Evidence, key: int, voice: Evidence, labels: Labels) -> float:
    if not voice and segment.label is not None and key not in labels.voices(segment):
        return _RULED_OUT  # a voice that was never embedded is known only by its label
    return heard.odds(voice) + labels.odds(segment, key)


def _is_newcomer(turn: Turn, best_odds: float, announced: bool) -> bool:
    if announced:
        return best_odds <= _ANNOUNCED_ODDS
    return best_odds == _RULED_OUT or (
        turn.duration_s >= _NEWCOMER_S and best_odds < _NEWCOMER_ODDS
    )


def _is_same(first: Evidence, second: Evidence) -> bool:
    return (
        bool(first and second) and first.likeness(second) - first.spread(second) > _MERGE_LIKENESS
    )
