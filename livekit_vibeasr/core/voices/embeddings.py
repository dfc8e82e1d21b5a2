"""How much an embedding says about a voice, given how much speech it came from.

An embedding is its speaker's true direction plus noise that shrinks with duration. Dividing a
cosine by what the noise alone would leave gives a similarity of about 1 for the same person at any
duration. The constants are fitted to Resemblyzer on telephone calls and read English.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import numpy.typing as npt

from ..audio import to_seconds
from ..protocol import Segment

# Two clips of one person have a cosine of 0.60 at 0.35 s each, 0.71 at 1.2 s and 0.87 at 5 s.
_NOISE_AT_1_S = 0.40
_NOISE_EXPONENT = -0.65
_NOISE_FLOOR = 0.03
_SHORTEST_S = 0.25

_SPREAD_PER_NOISE = 0.1
_STRANGER_MEAN = 0.75
"""Strangers score 0.68 on different telephones; one microphone makes them more alike."""
_STRANGER_SPREAD = 0.09


@dataclass(frozen=True)
class EmbeddingStats:
    """A sum of embeddings, each weighted by its precision. The default is empty, and is false."""

    total: npt.NDArray[np.float64] | float = 0.0
    precision: float = 0.0
    duration_s: float = 0.0

    @classmethod
    def of(cls, embedding: tuple[float, ...] | None, duration_s: float) -> Self:
        vector = np.array(embedding or ())
        norm = float(np.linalg.norm(vector))
        if not 0 < norm < math.inf:
            return cls()
        noise = _NOISE_AT_1_S * max(duration_s, _SHORTEST_S) ** _NOISE_EXPONENT
        return cls(vector * (math.sqrt(1 + noise) / noise / norm), 1 / noise, duration_s)

    @classmethod
    def from_segment(cls, segment: Segment) -> Self:
        return cls.of(segment.embedding, to_seconds(segment.end - segment.start))

    def __bool__(self) -> bool:
        return self.precision > 0

    def __add__(self, other: "EmbeddingStats") -> "EmbeddingStats":
        return EmbeddingStats(
            self.total + other.total,
            self.precision + other.precision,
            self.duration_s + other.duration_s,
        )

    @property
    def direction(self) -> npt.NDArray[np.float64]:
        return np.asarray(self.total / np.linalg.norm(self.total))

    @property
    def noise(self) -> float:
        return 1 / self.precision + _NOISE_FLOOR

    def similarity(self, other: "EmbeddingStats") -> float:
        if not self or not other or np.shape(self.total) != np.shape(other.total):
            return 0.0
        cosine = float(self.direction @ other.direction)
        return cosine * math.sqrt((1 + self.noise) * (1 + other.noise))

    def spread(self, other: "EmbeddingStats") -> float:
        """Return the standard deviation of `similarity`, were both the same person."""
        return _SPREAD_PER_NOISE * math.sqrt(self.noise + other.noise)

    def odds(self, other: "EmbeddingStats") -> float:
        """Return the log of the odds of one person against two: 0 if either is empty."""
        if not self or not other:
            return 0.0
        similarity = min(max(self.similarity(other), 0.4), 1.0)
        same = math.hypot(self.spread(other), 0.02)
        stranger = math.hypot(self.spread(other) * 0.7, _STRANGER_SPREAD)
        return _log_normal(similarity - 1, same) - _log_normal(
            similarity - _STRANGER_MEAN, stranger
        )


def pool(samples: Iterable[EmbeddingStats]) -> EmbeddingStats:
    return sum(samples, EmbeddingStats())


def two_sides(samples: Sequence[EmbeddingStats]) -> list[bool]:
    """Divide samples along the direction in which they differ most."""
    directions = np.array([sample.direction for sample in samples])
    weights = np.array([sample.precision for sample in samples])
    centred = directions - np.average(directions, axis=0, weights=weights)
    scaled = centred * np.sqrt(weights)[:, None]
    _, axes = np.linalg.eigh(scaled @ scaled.T)
    return [bool(value > 0) for value in axes[:, -1]]


def _log_normal(offset: float, spread: float) -> float:
    return -0.5 * (offset / spread) ** 2 - math.log(spread)
