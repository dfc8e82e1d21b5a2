"""Taking a predicted echo out of one track, with no look-ahead."""

import numpy as np

from ..audio import Waveform
from .track import BAND_HZ, BIN_HZ, BLOCK_SAMPLES, FFT_SAMPLES, TINY, Floats, Track

MARGIN = 6.0
OWN_SHARE = 0.3
HOLD = 10
OVER = 2.0
FLOOR = 0.1

_FADE_IN = np.minimum(np.arange(1, BLOCK_SAMPLES + 1) / 120, 1).astype(np.float32)
_CAUSAL = np.concatenate([[1], np.full(FFT_SAMPLES // 2 - 1, 2)]).astype(np.float32)


class Suppressor:
    def __init__(self) -> None:
        self._hold = 0
        self._response: Floats | None = None
        self._closed = False
        self._rng = np.random.default_rng(0)

    def apply(self, track: Track, echo: Floats) -> Waveform:
        heard = track.bands[0]
        excess = np.maximum(heard - MARGIN * echo, 0).sum()
        speaking = excess > OWN_SHARE * heard.sum()
        self._hold = HOLD if speaking else max(self._hold - 1, 0)
        before = self._render(track)
        self._closed = not self._hold
        gains = np.clip(1 - OVER * echo / (heard + TINY), FLOOR, 1)
        self._response = None if self._closed else _minimum_phase(gains)
        track.keep(gains**2 if self._hold else 0 * gains, speaking)
        return before + _FADE_IN * (self._render(track) - before)

    def _render(self, track: Track) -> Waveform:
        if self._closed:
            return (
                self._rng.standard_normal(BLOCK_SAMPLES, np.float32) * min(track.noise, 1e-7) ** 0.5
            )
        if self._response is None:
            return track.samples[-BLOCK_SAMPLES:]
        filtered = np.fft.irfft(np.fft.rfft(track.samples) * self._response)
        return filtered[-BLOCK_SAMPLES:].astype(np.float32)


def _minimum_phase(gains: Floats) -> Floats:
    """Return the causal filter with these gains per band that delays the sound least."""
    cepstrum = np.fft.irfft(np.interp(BIN_HZ, BAND_HZ, np.log(gains)))
    return np.exp(np.fft.rfft(cepstrum[: len(_CAUSAL)] * _CAUSAL, FFT_SAMPLES))
