"""Between LiveKit's audio frames and the product's own format."""

import numpy as np
import soxr
from livekit import rtc

from ..core.audio import SAMPLE_RATE, Pcm, to_pcm, to_waveform

_NOTHING = np.zeros(0, np.int16)


def to_frame(pcm: Pcm) -> rtc.AudioFrame:
    return rtc.AudioFrame(pcm.tobytes(), SAMPLE_RATE, 1, len(pcm))


class Converter:
    """Turns frames of any rate and channel count into one continuous 24 kHz channel."""

    def __init__(self) -> None:
        self._rate = SAMPLE_RATE
        self._resampler: soxr.ResampleStream | None = None

    def convert(self, frame: rtc.AudioFrame) -> Pcm:
        before = self.flush() if frame.sample_rate != self._rate else _NOTHING
        self._rate = frame.sample_rate
        channels = np.frombuffer(frame.data, np.int16).reshape(-1, frame.num_channels)
        mono = to_waveform(channels).mean(axis=1)
        if self._rate != SAMPLE_RATE:
            self._resampler = self._resampler or soxr.ResampleStream(self._rate, SAMPLE_RATE, 1)
            mono = self._resampler.resample_chunk(mono)
        return np.concatenate([before, to_pcm(mono)])

    def flush(self) -> Pcm:
        """Return the samples that the resampler still holds."""
        resampler, self._resampler = self._resampler, None
        if resampler is None:
            return _NOTHING
        return to_pcm(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
