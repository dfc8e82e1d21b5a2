"""The one way in for LiveKit's audio frames, and the way back."""

from collections.abc import Callable

import numpy as np
import soxr
from livekit import rtc

from ..core.audio import SAMPLE_RATE, Pcm, to_pcm, to_waveform


def to_frame(pcm: Pcm) -> rtc.AudioFrame:
    return rtc.AudioFrame(pcm.tobytes(), SAMPLE_RATE, 1, len(pcm))


class FrameInput:
    """Turns frames of any rate and channel count into one continuous 24 kHz channel.

    A resampler holds samples back, so a frame may yield nothing. `sink` never gets empty audio.
    """

    def __init__(self, sink: Callable[[Pcm], object]) -> None:
        self._sink = sink
        self._rate = SAMPLE_RATE
        self._resampler: soxr.ResampleStream | None = None

    def push(self, frame: rtc.AudioFrame) -> None:
        if frame.sample_rate != self._rate:
            self.flush()
            self._rate = frame.sample_rate
        pcm = np.frombuffer(frame.data, np.int16)
        if frame.num_channels == 1 and self._rate == SAMPLE_RATE:
            return self._deliver(pcm.copy())  # The caller may reuse its frame.
        mono = to_waveform(pcm.reshape(-1, frame.num_channels)).mean(axis=1)
        if self._rate != SAMPLE_RATE:
            self._resampler = self._resampler or soxr.ResampleStream(self._rate, SAMPLE_RATE, 1)
            mono = self._resampler.resample_chunk(mono)
        self._deliver(to_pcm(mono))

    def flush(self) -> None:
        """Deliver the samples that the resampler still holds."""
        resampler, self._resampler = self._resampler, None
        if resampler:
            self._deliver(to_pcm(resampler.resample_chunk(np.zeros(0, np.float32), last=True)))

    def _deliver(self, pcm: Pcm) -> None:
        if len(pcm):
            self._sink(pcm)
