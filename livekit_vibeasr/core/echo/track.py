"""What one track sounded like over the last half second."""

import numpy as np
import numpy.typing as npt

from ..audio import SAMPLE_RATE, Waveform

Floats = npt.NDArray[np.float32]

BLOCK_SAMPLES = 480  # 20 ms
MAX_LAG = 27  # blocks by which a copy may follow its source
MAX_LEAD = 6  # blocks by which it may arrive first
HISTORY = MAX_LAG + 3
FFT_SAMPLES = 1024
TINY = 1e-12

# Two blocks long, to resolve a low voice's harmonics, and weighted to the newer one, so that an
# onset shows in the block that holds it.
_WINDOW = np.concatenate([np.hanning(1280)[:640], np.hanning(640)[320:]]).astype(np.float32)
_WINDOW /= np.sqrt(np.sum(_WINDOW**2))

BIN_HZ = np.fft.rfftfreq(FFT_SAMPLES, 1 / SAMPLE_RATE)
_EDGES = np.searchsorted(BIN_HZ, 700 * (np.geomspace(1 + 90 / 700, 1 + 8000 / 700, 33) - 1))
_WIDTHS = np.diff(_EDGES).astype(np.float32)
BAND_HZ = (BIN_HZ[_EDGES[:-1]] + BIN_HZ[_EDGES[1:] - 1]) / 2
NUM_BANDS = len(BAND_HZ)

_VOICE = slice(5, 149)  # 120 to 3,500 Hz, which a telephone keeps too
_NUM_BINS = _VOICE.stop - _VOICE.start
_NEAR = np.abs(np.subtract.outer(np.arange(_NUM_BINS), np.arange(_NUM_BINS))) <= 7
_DETAIL = (np.eye(_NUM_BINS) - _NEAR / _NEAR.sum(axis=0)).astype(np.float32)

_QUIETEST = 1e-9  # -90 dBFS, one step of 16-bit audio
_LOUDEST_NOISE = 1e-5  # -50 dBFS; more than this is taken for sound, however steady
_NOISE_RISE = 1.012  # 2.6 dB a second
_AUDIBLE = 5.0  # 7 dB over the noise


class Track:
    """Rows of history are blocks, newest first."""

    def __init__(self) -> None:
        self.samples: Waveform = np.zeros(FFT_SAMPLES, np.float32)
        self.noise = _LOUDEST_NOISE
        self.peak = 0.0
        self.quiet_blocks = HISTORY
        self.power: Floats = np.zeros(HISTORY, np.float32)
        self.speech: Floats = np.zeros(HISTORY, np.float32)  # `power`, where its speaker talks
        self.bands: Floats = np.zeros((HISTORY, NUM_BANDS), np.float32)
        self.own: Floats = np.zeros((HISTORY, NUM_BANDS), np.float32)  # `bands` less the echo
        self.prints: Floats = np.zeros((HISTORY, 2 * _NUM_BINS), np.float32)
        self._logs: Floats = np.zeros((2, _NUM_BINS), np.float32)

    @property
    def is_idle(self) -> bool:
        """Whether the whole history is silence, and so all zeros."""
        return self.quiet_blocks >= HISTORY

    def hear(self, block: Waveform, power: float) -> None:
        self.samples = np.concatenate([self.samples[BLOCK_SAMPLES:], block])
        if power > 0:  # digital silence says nothing of the microphone's noise
            self.noise = max(_QUIETEST, min(power, self.noise * _NOISE_RISE, _LOUDEST_NOISE))
        audible = power > _AUDIBLE * self.noise
        if self.is_idle and not audible:
            return
        for history in (self.power, self.speech, self.bands, self.own, self.prints):
            history[1:] = history[:-1]
            history[0] = 0
        if audible:
            self._analyse()
        self.quiet_blocks = 0 if audible else self.quiet_blocks + 1

    def keep(self, share: Floats, speaking: bool) -> None:
        """Record how much of the newest block was not echo."""
        self.own[0] *= share
        self.speech[0] *= speaking

    def _analyse(self) -> None:
        spectrum = np.abs(np.fft.rfft(self.samples[-len(_WINDOW) :] * _WINDOW, FFT_SAMPLES)) ** 2
        self.bands[0] = np.add.reduceat(spectrum, _EDGES)[:-1]
        self.own[0] = self.bands[0]
        self.power[0] = self.bands[0].sum() * 2 / FFT_SAMPLES
        self.peak = max(self.power[0], self.peak * 0.99)
        if self.power[0] > max(30 * self.noise, 0.03 * self.peak):
            self.speech[0] = self.power[0]

        # A block's print is its harmonics and how its spectrum has just changed. Neither depends
        # on level or on a microphone's colouring, and two voices seldom share both.
        voice = spectrum[_VOICE]
        log = np.log(voice + 3e-3 * voice.mean() + TINY)
        if self.quiet_blocks:
            self._logs[:] = np.log(self.noise)
        change = log - self._logs[1]
        self._logs[1] = self._logs[0]
        self._logs[0] = log
        self.prints[0] = np.concatenate([_unit(log @ _DETAIL), _unit(change - change.mean())])
        self.prints[0] *= np.sqrt(0.5)


def _unit(vector: Floats) -> Floats:
    return vector / np.float32(np.sqrt(vector @ vector) + TINY)
