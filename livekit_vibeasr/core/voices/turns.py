"""Where speakers change, in a sequence of segments. Scores are logs of odds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import numpy.typing as npt

from ..audio import to_seconds
from ..protocol import Segment
from .evidence import Evidence
from .labels import label_changes

_MID_SPEECH_S = 0.05
_LONG_PAUSE_S = 1.0


def odds_of_staying(before: Segment | None, after: Segment) -> float:
    """Return how likely one person said both, before listening to either."""
    if before is None:
        return 0.0
    if label_changes(before, after):
        return -1.5
    gap_s = to_seconds(after.start - before.end)
    if gap_s < _MID_SPEECH_S and after.words is None:
        return 3.0  # a chunk's edge, which falls anywhere
    return 1.0 if gap_s < _LONG_PAUSE_S else 0.1


@dataclass(frozen=True)
class Turn:
    """Neighbouring segments that sound like one person."""

    segments: tuple[Segment, ...]
    evidence: Evidence

    @property
    def duration_s(self) -> float:
        return to_seconds(sum(segment.end - segment.start for segment in self.segments))


def find_turns(segments: Sequence[Segment]) -> list[Turn]:
    """Join the likeliest neighbours first, so that short segments gather evidence."""
    turns = [Turn((segment,), Evidence.from_segment(segment)) for segment in segments]
    while len(turns) > 1:
        odds = [_odds_of_joining(*pair) for pair in pairwise(turns)]
        best = int(np.argmax(odds))
        if odds[best] <= 0:
            break
        first, second = turns[best : best + 2]
        joined = Turn(first.segments + second.segments, first.evidence + second.evidence)
        turns[best : best + 2] = [joined]
    return turns


def _odds_of_joining(first: Turn, second: Turn) -> float:
    before, after = first.segments[-1], second.segments[0]
    if label_changes(before, after):
        return -math.inf
    return first.evidence.odds(second.evidence) + odds_of_staying(before, after)


def best_path(fits: npt.NDArray[np.float64], staying: Sequence[float]) -> list[int]:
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
