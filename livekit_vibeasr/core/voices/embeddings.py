"""How much an embedding says about a voice, given how much speech it came from.

An embedding is its speaker's true direction plus noise that shrinks with duration. Dividing a
cosine by what the noise alone would leave gives a similarity of about 1 for one person, at any
duration and with any encoder. How noisy an encoder is comes from its calibration.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from ..protocol import VoiceCalibration

Matrix = npt.NDArray[np.floating[Any]]

_SHORTEST_S = 0.25
_NOISE_FLOOR = 0.03
"""However long two recordings of one person are, their embeddings differ by this much."""
_SPREAD_PER_NOISE = 0.11
"""Noise acts as if it had about 80 independent dimensions, and this is 1 over their root."""


@dataclass(frozen=True)
class EmbeddingStats:
    """A sum of embeddings, each weighted by its precision. The default is empty, and is false."""

    total: Matrix | float = 0.0
    precision: float = 0.0
    duration_s: float = 0.0

    @classmethod
    def of(
        cls, embedding: Sequence[float] | None, duration_s: float, calibration: VoiceCalibration
    ) -> Self:
        vector = np.array(embedding or ())
        norm = float(np.linalg.norm(vector))
        if not 0 < norm < math.inf:
            return cls()
        duration_s = max(duration_s, _SHORTEST_S)
        noise = calibration.noise_s / duration_s + calibration.noise
        total = vector * (math.sqrt(1 + noise) / noise / norm)
        return cls(total.astype(np.float32), 1 / noise, duration_s)

    def __bool__(self) -> bool:
        return self.precision > 0

    def __add__(self, other: "EmbeddingStats") -> "EmbeddingStats":
        return EmbeddingStats(
            self.total + other.total,
            self.precision + other.precision,
            self.duration_s + other.duration_s,
        )

    @property
    def direction(self) -> Matrix:
        return np.asarray(self.total / np.linalg.norm(self.total))


def pool(samples: Iterable[EmbeddingStats]) -> EmbeddingStats:
    return sum(samples, EmbeddingStats())


def compare(
    rows: Sequence[EmbeddingStats], columns: Sequence[EmbeddingStats]
) -> tuple[Matrix, Matrix]:
    """Return each pair's similarity, and its standard deviation were both the same person."""
    first, first_noise = _corrected(rows)
    second, second_noise = _corrected(columns)
    variance = np.outer(1 + first_noise, 1 + second_noise) - 1
    return first @ second.T, _SPREAD_PER_NOISE * np.sqrt(variance)


def _corrected(samples: Sequence[EmbeddingStats]) -> tuple[Matrix, Matrix]:
    totals = np.array([sample.total for sample in samples], np.float32)
    noise = 1 / np.array([sample.precision for sample in samples], np.float32) + _NOISE_FLOOR
    return totals * (np.sqrt(1 + noise) / np.linalg.norm(totals, axis=1))[:, None], noise
