"""The one audio format used inside the product: 24 kHz, mono, 16-bit."""

import numpy as np
import numpy.typing as npt

SAMPLE_RATE = 24_000

Pcm = npt.NDArray[np.int16]
Waveform = npt.NDArray[np.float32]


def to_samples(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


def to_seconds(num_samples: int) -> float:
    return num_samples / SAMPLE_RATE


def to_waveform(pcm: Pcm) -> Waveform:
    return pcm.astype(np.float32) / np.float32(32768)


def to_pcm(waveform: Waveform) -> Pcm:
    return np.clip(np.rint(waveform * 32768), -32768, 32767).astype(np.int16)


def levelled(audio: Waveform) -> Waveform:
    """Scale audio to -26 dBFS, the loudness of ordinary speech."""
    rms = float(np.sqrt(np.square(audio).sum() / max(1, len(audio))))
    return audio * np.float32(0.05 / rms) if rms else audio


class Tape:
    """A moving stretch of one stream's audio, addressed by sample offset."""

    def __init__(self, start: int = 0) -> None:
        self.start = start
        self._data = bytearray()

    def __len__(self) -> int:
        return len(self._data) // 2

    @property
    def end(self) -> int:
        return self.start + len(self)

    def append(self, pcm: Pcm) -> None:
        self._data += pcm.tobytes()

    def read(self, start: int, end: int) -> Pcm:
        """Return a copy of the samples in `[start, end)` that the tape holds."""
        first, last = (2 * max(0, offset - self.start) for offset in (start, end))
        return np.frombuffer(self._data[first:last], dtype=np.int16)

    def forget_before(self, offset: int) -> None:
        count = min(max(0, offset - self.start), len(self))
        del self._data[: 2 * count]
        self.start += count


def quietest_point(audio: Pcm | Waveform, span: int) -> int:
    """Return the middle of the quietest `span` samples: the place where a cut costs least."""
    energy = np.cumsum(np.square(audio, dtype=np.float64))
    return int((energy[span:] - energy[:-span]).argmin()) + span // 2
