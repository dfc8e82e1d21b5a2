"""How audio is cut into the model's windows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...core.audio import Waveform


@dataclass(frozen=True)
class Geometry:
    """A window is a chunk, which its text covers, and a lookahead, which the next one repeats."""

    frame_samples: int
    chunk_frames: int
    lookahead_frames: int

    @property
    def window_frames(self) -> int:
        return self.chunk_frames + self.lookahead_frames

    @property
    def chunk_samples(self) -> int:
        return self.chunk_frames * self.frame_samples

    @property
    def window_samples(self) -> int:
        return self.window_frames * self.frame_samples

    def windows(self, audio: Waveform) -> Iterator[tuple[range, Waveform]]:
        """Yield each zero-padded window, after the samples of `audio` that its text covers."""
        for start in range(0, len(audio), self.chunk_samples):
            window = audio[start : start + self.window_samples]
            covered = range(start, min(start + self.chunk_samples, len(audio)))
            yield covered, np.pad(window, (0, self.window_samples - len(window)))
