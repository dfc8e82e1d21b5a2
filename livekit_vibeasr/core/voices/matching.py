"""Decides who said each of a few segments. Scores are logs of odds.

It proposes a newcomer for each run of speech that no known voice explains, and picks the likeliest
voice for every segment from embeddings, labels and pauses. If the speech under one voice then falls
into two groups, that voice is divided and the choice is made again.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np
import numpy.typing as npt

from ..audio import to_seconds
from ..protocol import Segment
from .embeddings import EmbeddingStats, pool, two_sides
from .labels import LabelCounts

Samples = tuple[EmbeddingStats, ...]

_NEWCOMER_S = 0.8
_NEWCOMER_ODDS = -3.0
"""The threshold for a newcomer: every known voice must fit worse than this."""
_OPENING_SEGMENTS = 24
_LATE_ODDS = -8.0
"""Each segment is a chance to mistake a known voice, so the threshold later falls to this."""
_REGULAR_SAMPLES = 8
"""It falls only for voices heard this often, or someone who spoke once would absorb newcomers."""
_ANNOUNCED_ODDS = 1.0
"""The threshold when a new label says that there is a newcomer."""
_MIN_SAMPLES_TO_DIVIDE = 6
_MIN_SAMPLES_ON_A_SIDE = 2
_RULED_OUT = -1e6
_MID_SPEECH_S = 0.05
_LONG_PAUSE_S = 1.0


@dataclass(frozen=True)
class _SegmentGroup:
    """Neighbouring segments that sound like one person."""

    segments: tuple[Segment, ...]
    stats: EmbeddingStats

    @property
    def duration_s(self) -> float:
        return to_seconds(sum(segment.end - segment.start for segment in self.segments))


class VoiceAssignment:
    """Assigns the segments of one utterance to voices. It changes none of its arguments.

    Attributes:
        keys: Each segment's voice: a key of `known`, or a negative one for a newcomer.
        earlier: For a voice that was divided in two, the earlier samples that go to each part.
    """

    def __init__(
        self,
        segments: Sequence[Segment],
        known: Mapping[int, Samples],
        labels: LabelCounts,
        previous: Segment | None,
        num_heard: int,
        *,
        word_times: bool,
    ) -> None:
        self._segments = segments
        self._heard = [EmbeddingStats.from_segment(segment) for segment in segments]
        self._known = known
        self._voices = {key: pool(samples) for key, samples in known.items()}
        self._labels = labels.copy()
        self._previous = previous
        self._word_times = word_times
        lateness = math.log(max(1, num_heard / _OPENING_SEGMENTS))
        self._late_odds = max(_LATE_ODDS, _NEWCOMER_ODDS - 3 * lateness)
        self.earlier: dict[int, Samples] = {}
        runs = _find_runs(segments, word_times)
        for run in sorted(runs, key=lambda run: -run.stats.precision):
            self._propose(run)
        self.keys = self._choose()
        for key in dict.fromkeys(self.keys):
            self._divide(key)

    def to_learn(self, index: int) -> EmbeddingStats:
        """Return what to learn from a segment. A stranger's few words must not change a voice."""
        heard, key = self._heard[index], self.keys[index]
        return heard if heard.odds(self._voices[key]) > self._threshold(key) else EmbeddingStats()

    def _propose(self, run: _SegmentGroup) -> None:
        last, voices, labels = run.segments[-1], self._voices, self._labels
        odds = {key: self._fit(last, run.stats, key) for key in voices}
        best = max(odds, key=odds.__getitem__, default=None)
        if labels.is_new(last) and labels.seen_in(last.context) >= len(voices):
            is_new = all(value <= _ANNOUNCED_ODDS for value in odds.values())
        elif run.duration_s >= _NEWCOMER_S:
            is_new = all(value <= self._threshold(key) for key, value in odds.items())
        else:
            is_new = all(value == _RULED_OUT for value in odds.values())
        if best is None or is_new:
            best = self._new_key()
        if best < 0:
            voices[best] = voices.get(best, EmbeddingStats()) + run.stats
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
        first, *staying = (
            _odds_of_staying(before, after, self._word_times)
            for before, after in zip(
                [self._previous, *self._segments], self._segments, strict=False
            )
        )
        if self._known:
            fits[0, len(self._known) - 1] += first
        return [keys[index] for index in _best_path(fits, staying)]

    def _divide(self, key: int) -> None:
        """Split a voice whose samples form two groups: similar people can pass as one at first."""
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
        if any(
            voice and newcomer.odds(voice) > self._threshold(its) for its, voice in voices.items()
        ):
            return
        self._voices = voices | {new_key: newcomer}
        if new_key not in (keys := self._choose()):
            self._voices = before
            return
        self.keys = keys
        self.earlier[key] = tuple(compress(earlier, stays))
        self.earlier[new_key] = tuple(compress(earlier, leaves))

    def _threshold(self, key: int) -> float:
        is_regular = len(self._known.get(key, ())) >= _REGULAR_SAMPLES
        return self._late_odds if is_regular else _NEWCOMER_ODDS

    def _new_key(self) -> int:
        return -1 - len(self._voices)

    def _fit(self, segment: Segment, heard: EmbeddingStats, key: int) -> float:
        voice = self._voices[key]
        if not voice and segment.label is not None and key not in self._labels.voices(segment):
            return _RULED_OUT  # a voice that was never embedded is known only by its label
        return heard.odds(voice) + self._labels.odds(segment, key)


def _label_changes(before: Segment, after: Segment) -> bool:
    labelled = before.label is not None and after.label is not None
    return labelled and before.context == after.context and before.label != after.label


def _odds_of_staying(before: Segment | None, after: Segment, word_times: bool) -> float:
    """Return the prior odds that one person said both segments."""
    if before is None:
        return 0.0
    if _label_changes(before, after):
        return -1.5
    gap_s = to_seconds(after.start - before.end)
    if gap_s < _MID_SPEECH_S and not word_times:
        return 3.0  # Such a model's segments end at its chunks' edges, often in mid-sentence.
    return 1.0 if gap_s < _LONG_PAUSE_S else 0.1


def _find_runs(segments: Sequence[Segment], word_times: bool) -> list[_SegmentGroup]:
    """Join the likeliest neighbours first, so that short segments are judged together."""
    runs = [_SegmentGroup((segment,), EmbeddingStats.from_segment(segment)) for segment in segments]
    while len(runs) > 1:
        odds = [_odds_of_joining(*pair, word_times) for pair in pairwise(runs)]
        best = int(np.argmax(odds))
        if odds[best] <= 0:
            break
        first, second = runs[best : best + 2]
        joined = _SegmentGroup(first.segments + second.segments, first.stats + second.stats)
        runs[best : best + 2] = [joined]
    return runs


def _odds_of_joining(first: _SegmentGroup, second: _SegmentGroup, word_times: bool) -> float:
    before, after = first.segments[-1], second.segments[0]
    if _label_changes(before, after):
        return -math.inf
    return first.stats.odds(second.stats) + _odds_of_staying(before, after, word_times)


def _best_path(fits: npt.NDArray[np.float64], staying: Sequence[float]) -> list[int]:
    """Return the likeliest voice of each segment, by Viterbi's algorithm.

    `fits` has a row for each segment and a column for each voice. `staying` has the reward for
    keeping the voice across each boundary.
    """
    scores = fits[0]
    origins = []
    for fit, reward in zip(fits[1:], staying, strict=True):
        moves = scores[:, None] + reward * np.eye(len(scores))
        origins.append(moves.argmax(axis=0))
        scores = moves.max(axis=0) + fit
    path = [int(scores.argmax())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]
