"""What the speech model's speaker labels have meant so far, and how far to believe them."""

import math
from dataclasses import dataclass, field

from ..protocol import Segment

_MAX_LABELS = 64
_FADE = 0.8
_SMOOTHING = 0.5

_Key = tuple[int, int]


@dataclass
class LabelCounts:
    """For each label, a fading count of the voices that spoke under it.

    If the model gives one label to several people, their counts even out and it favours none.
    """

    counts: dict[_Key, dict[int, float]] = field(default_factory=dict)

    def is_new(self, segment: Segment) -> bool:
        return segment.label is not None and (segment.context, segment.label) not in self.counts

    def seen_in(self, context: int) -> int:
        return sum(key[0] == context for key in self.counts)

    def voices(self, segment: Segment) -> dict[int, float]:
        if segment.label is None:
            return {}
        return self.counts.get((segment.context, segment.label), {})

    def odds(self, segment: Segment, voice: int) -> float:
        return math.log1p(self.voices(segment).get(voice, 0.0) / _SMOOTHING)

    def note(self, segment: Segment, voice: int) -> None:
        if segment.label is None:
            return
        key = segment.context, segment.label
        before = self.counts.pop(key, {})
        counts = {other: count * _FADE for other, count in before.items() if count > 0.01}
        self.counts[key] = counts | {voice: counts.get(voice, 0.0) + 1}
        if len(self.counts) > _MAX_LABELS:
            del self.counts[next(iter(self.counts))]

    def copy(self) -> "LabelCounts":
        return LabelCounts(dict(self.counts))
