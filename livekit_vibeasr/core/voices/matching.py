"""Decides who said each of a few segments. Scores are logs of odds.

It proposes a newcomer for each turn that no known voice explains, and picks the likeliest voice
for every segment from embeddings, labels and pauses. If the speech under one voice then falls into
two groups, that voice is divided and the choice is made again.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import compress, pairwise

import numpy as np

from ..protocol import Segment
from .evidence import Evidence, pool, two_sides
from .labels import Labels
from .turns import Turn, best_path, find_turns, odds_of_staying

Samples = tuple[Evidence, ...]

_NEWCOMER_S = 0.8
_NEWCOMER_ODDS = -3.0
"""Every known voice must fit worse than this for a newcomer."""
_OPENING_SEGMENTS = 24
_LATE_ODDS = -8.0
"""Each segment is another chance to mistake a known voice, so the bar then moves towards this."""
_REGULAR_SAMPLES = 8
"""It moves only for voices heard this often. Someone who spoke once must not absorb newcomers."""
_ANNOUNCED_ODDS = 1.0
"""The bar when a new label says that there is a newcomer."""
_MIN_SAMPLES_TO_DIVIDE = 6
_MIN_SAMPLES_ON_A_SIDE = 2
_RULED_OUT = -1e6


class Matching:
    """One decision, which changes none of its arguments.

    Attributes:
        keys: Each segment's voice: a key of `known`, or a negative one for a newcomer.
        earlier: The earlier speech of each voice that was divided, and of the one it gave up.
    """

    def __init__(
        self,
        segments: Sequence[Segment],
        known: Mapping[int, Samples],
        labels: Labels,
        previous: Segment | None,
        num_heard: int,
    ) -> None:
        self._segments = segments
        self._heard = [Evidence.from_segment(segment) for segment in segments]
        self._known = known
        self._voices = {key: pool(samples) for key, samples in known.items()}
        self._labels = labels.copy()
        self._previous = previous
        lateness = math.log(max(1, num_heard / _OPENING_SEGMENTS))
        self._late_odds = max(_LATE_ODDS, _NEWCOMER_ODDS - 3 * lateness)
        self.earlier: dict[int, Samples] = {}
        for turn in sorted(find_turns(segments), key=lambda turn: -turn.evidence.precision):
            self._propose(turn)
        self.keys = self._choose()
        for key in dict.fromkeys(self.keys):
            self._divide(key)

    def lesson(self, index: int) -> Evidence:
        """Return what to learn from a segment. A stranger's few words must not change a voice."""
        heard, key = self._heard[index], self.keys[index]
        return heard if heard.odds(self._voices[key]) > self._bar(key) else Evidence()

    def _propose(self, turn: Turn) -> None:
        last, voices, labels = turn.segments[-1], self._voices, self._labels
        odds = {key: self._fit(last, turn.evidence, key) for key in voices}
        best = max(odds, key=odds.__getitem__, default=None)
        if labels.is_new(last) and labels.seen_in(last.context) >= len(voices):
            is_new = all(value <= _ANNOUNCED_ODDS for value in odds.values())
        elif turn.duration_s >= _NEWCOMER_S:
            is_new = all(value <= self._bar(key) for key, value in odds.items())
        else:
            is_new = all(value == _RULED_OUT for value in odds.values())
        if best is None or is_new:
            best = self._new_key()
        if best < 0:
            voices[best] = voices.get(best, Evidence()) + turn.evidence
        if best < 0 or labels.is_new(last):
            labels.note(last, best)

    def _choose(self) -> list[int]:
        keys = list(self._voices)
        fits = np.array(
            [
                [self._fit(segment, heard, key) for key in keys]
                for segment, heard in zip(self._segments, self._heard, strict=True)
            ]
        )
        if self._known:
            fits[0, len(self._known) - 1] += odds_of_staying(self._previous, self._segments[0])
        staying = [odds_of_staying(*pair) for pair in pairwise(self._segments)]
        return [keys[index] for index in best_path(fits, staying)]

    def _divide(self, key: int) -> None:
        """Two similar people can pass as one, turn by turn, until their speech is seen together."""
        earlier = self._known.get(key, ())
        now = [heard for heard, its in zip(self._heard, self.keys, strict=True) if its == key]
        samples = [*earlier, *filter(None, now)]
        if len(samples) < _MIN_SAMPLES_TO_DIVIDE:
            return
        sides = two_sides(samples)
        # The id stays with whoever has said most under it.
        owner = pool(compress(earlier, sides)).precision > pool(earlier).precision / 2
        stays = [side == owner for side in sides]
        leaves = [not stay for stay in stays]
        if min(sum(stays), sum(leaves)) < _MIN_SAMPLES_ON_A_SIDE:
            return
        before = self._voices
        voices = before | {key: pool(compress(samples, stays))}
        newcomer, new_key = pool(compress(samples, leaves)), self._new_key()
        if any(voice and newcomer.odds(voice) > self._bar(its) for its, voice in voices.items()):
            return
        self._voices = voices | {new_key: newcomer}
        if new_key not in (keys := self._choose()):
            self._voices = before
            return
        self.keys = keys
        self.earlier[key] = tuple(compress(earlier, stays))
        self.earlier[new_key] = tuple(compress(earlier, leaves))

    def _bar(self, key: int) -> float:
        is_regular = len(self._known.get(key, ())) >= _REGULAR_SAMPLES
        return self._late_odds if is_regular else _NEWCOMER_ODDS

    def _new_key(self) -> int:
        return -1 - len(self._voices)

    def _fit(self, segment: Segment, heard: Evidence, key: int) -> float:
        voice = self._voices[key]
        if not voice and segment.label is not None and key not in self._labels.voices(segment):
            return _RULED_OUT  # a voice that was never embedded is known only by its label
        return heard.odds(voice) + self._labels.odds(segment, key)
