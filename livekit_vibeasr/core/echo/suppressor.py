"""Takes the estimated echo out of the tracks, with no look-ahead."""

import numpy as np
import numpy.typing as npt

from ..audio import Waveform
from .history import (
    BAND_HZ,
    BIN_HZ,
    BLOCK_SAMPLES,
    FFT_SAMPLES,
    NUM_BANDS,
    TINY,
    Flags,
    Floats,
    Ints,
    SpectrumHistory,
    TrackArrays,
)
from .leaks import EchoEstimate

_MARGIN = 5.0  # 7 dB; a room's response varies about this much within a band
_PENDING_MARGIN = 3.0
_OWN_SHARE = 0.3
_HOLD = 6  # blocks for which a track stays open after its speaker was last heard
_OVERSUBTRACTION = 1.5
_LEAST_GAIN = 0.1

# A closed track gets faint noise, since digital silence makes Parakeet drop or repeat words.
_LOUDEST_HISS = 1e-7  # -70 dBFS
_FADE_IN = np.minimum(np.arange(1, BLOCK_SAMPLES + 1) / 120, 1).astype(np.float32)


def _minimum_phase() -> npt.NDArray[np.complex64]:
    """Return the map from log gains per band to the log response of a filter with no delay."""
    cepstra = np.fft.irfft([np.interp(BIN_HZ, BAND_HZ, band) for band in np.eye(NUM_BANDS)])
    cepstra[:, 1:] *= 2
    return np.fft.rfft(cepstra[:, : FFT_SAMPLES // 2], FFT_SAMPLES).astype(np.complex64)


_LOG_RESPONSE = _minimum_phase()
_HISS = np.random.default_rng(0).standard_normal(64 * BLOCK_SAMPLES, np.float32).reshape(64, -1)


class EchoSuppressor(TrackArrays):
    """Closes (mutes) a track that holds only echo, and filters one with speech over echo."""

    track_axes = (0,)

    def __init__(self) -> None:
        self.echo_only: Flags = np.zeros(0, bool)
        """Whether the latest block of a track with a leak held none of its own speaker."""
        self._hold: Ints = np.zeros(0, np.intp)
        self._num_filtered: Ints = np.zeros(0, np.intp)  # blocks in a row
        self._gains: Floats = np.zeros((0, NUM_BANDS), np.float32)

    def apply(self, history: SpectrumHistory, echo: EchoEstimate | None) -> dict[int, Waveform]:
        """Return the newest block of each track that needs a change."""
        self.echo_only[:] = False
        filtered, self._num_filtered = self._num_filtered, np.zeros_like(self._num_filtered)
        if echo is None:
            return {}
        gains = self._choose_gains(history, echo)
        audible = (echo.now + echo.pending).sum(axis=1) > history.noise[echo.tracks] / 2
        blocks = {}
        for track, wanted in zip(echo.tracks[audible].tolist(), gains[audible], strict=True):
            self._num_filtered[track] = count = filtered[track] + 1
            before = history.samples[track, -BLOCK_SAMPLES:]
            if filtered[track]:
                before = _render(history, track, self._gains[track], count)
            blocks[track] = before + _FADE_IN * (_render(history, track, wanted, count) - before)
            self._gains[track] = wanted
        return blocks

    def _choose_gains(self, history: SpectrumHistory, echo: EchoEstimate) -> Floats:
        """Return the gains per band, all zero to close a track, and note what was its own voice.

        An echo can arrive before its source. A sound too loud to be such an echo opens the track
        at once. A softer one opens it later, once the source has arrived and does not explain it.
        """
        tracks = echo.tracks
        now, then = history.bands[tracks, 0], history.bands[tracks, echo.lead]
        speaks = _exceeds(now, _MARGIN * echo.now + _PENDING_MARGIN * echo.pending)
        spoke = _exceeds(then, _MARGIN * echo.then)
        self._hold[tracks] = hold = np.maximum(_HOLD * (speaks | spoke), self._hold[tracks] - 1)
        is_open = hold[:, None] > 0
        self.echo_only[tracks] = ~speaks
        history.speech[tracks, 0] &= speaks
        history.speech[tracks, echo.lead] |= spoke & history.loud[tracks, echo.lead]
        history.own[tracks, echo.lead] *= is_open * _subtract(then, echo.then) ** 2
        return np.where(is_open, _subtract(now, echo.now), 0)


def _exceeds(heard: Floats, limit: Floats) -> Flags:
    """Weigh bands by amplitude: by power, one harmonic that the room favours would decide."""
    weight = np.sqrt(heard)
    excess = weight * np.maximum(1 - limit / (heard + TINY), 0)
    exceeds: Flags = excess.sum(axis=1) > _OWN_SHARE * weight.sum(axis=1)
    return exceeds


def _subtract(heard: Floats, echo: Floats) -> Floats:
    gains: Floats = np.clip(1 - _OVERSUBTRACTION * echo / (heard + TINY), _LEAST_GAIN, 1)
    return gains


def _render(history: SpectrumHistory, track: int, gains: Floats, count: int) -> Waveform:
    if not gains.any():
        hiss: Waveform = _HISS[count % len(_HISS)] * min(history.noise[track], _LOUDEST_HISS) ** 0.5
        return hiss
    spectrum = np.fft.rfft(history.samples[track]) * np.exp(np.log(gains) @ _LOG_RESPONSE)
    return np.fft.irfft(spectrum)[-BLOCK_SAMPLES:].astype(np.float32)
