"""The spectrum of every track over the last 0.8 s."""

from typing import ClassVar

import numpy as np
import numpy.typing as npt

from ..audio import SAMPLE_RATE, Waveform

Floats = npt.NDArray[np.float32]
Flags = npt.NDArray[np.bool_]
Ints = npt.NDArray[np.intp]

BLOCK_SAMPLES = 960  # 40 ms
HISTORY = 20  # blocks
FFT_SAMPLES = 1536
TINY = 1e-12

# Long enough to resolve a low voice's harmonics, and weighted to its end, so that an onset shows
# in the block that holds it.
_WINDOW = np.concatenate([np.hanning(2432)[:1216], np.hanning(640)[320:]]).astype(np.float32)
_WINDOW /= np.sqrt(np.sum(_WINDOW**2) * FFT_SAMPLES / 2)

BIN_HZ = np.fft.rfftfreq(FFT_SAMPLES, 1 / SAMPLE_RATE)
NUM_BANDS = 32  # of equal width on the mel scale
_EDGES = np.searchsorted(BIN_HZ, np.geomspace(700 + 90, 700 + 8000, NUM_BANDS + 1) - 700)
BAND_HZ = (BIN_HZ[_EDGES[:-1]] + BIN_HZ[_EDGES[1:] - 1]) / 2

_VOICE = slice(8, 224)  # 125 to 3,500 Hz, which a telephone keeps too
_NUM_BINS = _VOICE.stop - _VOICE.start
_NEAR = np.abs(np.subtract.outer(np.arange(_NUM_BINS), np.arange(_NUM_BINS))) <= 10
_DETAIL = (np.eye(_NUM_BINS) - _NEAR / _NEAR.sum(axis=0)).astype(np.float32)
_FAINTEST = _NUM_BINS * 0.2**2  # a pattern of under 1 dB is not scaled up to a full fingerprint

_QUIETEST = 1e-9  # -90 dBFS, one step of 16-bit audio
_LOUDEST_NOISE = 1e-5  # -50 dBFS; more than this is taken for sound, however steady
_NOISE_RISE = 1.024  # 2.6 dB a second
_AUDIBLE = 4.0  # 6 dB over the noise

_PEAK_FALL = 0.98  # 2.2 dB a second, while there is sound
_LOUDEST_FALL = 0.995  # 0.5 dB a second, while there is speech


class TrackArrays:
    """State kept as arrays over all tracks, so that a block takes the same few calls in any room.

    Every attribute is an array with an entry per track along each of `track_axes`.
    """

    track_axes: ClassVar[tuple[int, ...]]

    def add_track(self) -> None:
        for name, array in vars(self).items():
            widths = [(0, int(axis in self.track_axes)) for axis in range(array.ndim)]
            setattr(self, name, np.pad(array, widths))

    def remove_track(self, index: int) -> None:
        for name, array in vars(self).items():
            for axis in self.track_axes:
                array = np.delete(array, index, axis)
            setattr(self, name, array)


class SpectrumHistory(TrackArrays):
    """Analyses each track's newest block, and remembers the last `HISTORY` blocks.

    The first axis is the track. The second, where it is `HISTORY` long, is a block's age.
    """

    track_axes = (0,)

    def __init__(self) -> None:
        self.samples: Waveform = np.zeros((0, FFT_SAMPLES), np.float32)
        self.live: Flags = np.zeros(0, bool)
        """Whether the newest block is not digital silence. A muted track teaches nothing."""
        self.noise: Floats = np.zeros(0, np.float32)
        self.bands: Floats = np.zeros((0, HISTORY, NUM_BANDS), np.float32)
        """Power per band. A block that is only noise is all zeros, here and below."""
        self.power: Floats = np.zeros((0, HISTORY), np.float32)
        self.own: Floats = np.zeros((0, HISTORY, NUM_BANDS), np.float32)
        """`bands`, less any echo."""
        self.loud: Flags = np.zeros((0, HISTORY), bool)
        """Whether a block is 15 dB over the noise, and within 15 dB of the track's peak."""
        self.speech: Flags = np.zeros((0, HISTORY), bool)
        """`loud`, less any echo."""
        self.fingerprints: Floats = np.zeros((0, HISTORY, 2 * _NUM_BINS), np.float32)
        """The product of two fingerprints says how alike their blocks sound, up to 1."""
        self.loudest: Floats = np.zeros((0, NUM_BANDS), np.float32)
        """The most that each band has held in recent speech."""
        self._peak: Floats = np.zeros(0, np.float32)
        self._log_spectrum: Floats = np.zeros((0, _NUM_BINS), np.float32)

    def add_track(self) -> None:
        super().add_track()
        self.noise[-1] = _LOUDEST_NOISE

    def push(self, audio: Waveform) -> None:
        """Take the next block of every track."""
        self.samples[:, :-BLOCK_SAMPLES] = self.samples[:, BLOCK_SAMPLES:]
        self.samples[:, -BLOCK_SAMPLES:] = audio
        power = audio.var(axis=1)
        self.live = power > 0
        noise = np.minimum(power, self.noise * _NOISE_RISE).clip(_QUIETEST, _LOUDEST_NOISE)
        np.copyto(self.noise, noise, where=self.live)
        if len(busy := np.flatnonzero(self.power.any(axis=1))):
            self._age(busy)
        if len(audible := np.flatnonzero(power > _AUDIBLE * self.noise)):
            self._analyse(audible)

    def _age(self, tracks: Ints) -> None:
        spoke = self.speech[:, 0]
        self.loudest[spoke] = np.maximum(self.loudest[spoke] * _LOUDEST_FALL, self.own[spoke, 0])
        for past in (self.bands, self.power, self.own, self.loud, self.speech, self.fingerprints):
            past[tracks, 1:] = past[tracks, :-1]
            past[tracks, 0] = 0

    def _analyse(self, tracks: Ints) -> None:
        spectrum = np.abs(np.fft.rfft(self.samples[tracks] * _WINDOW)) ** 2
        bands = np.add.reduceat(spectrum, _EDGES, axis=1)[:, :-1]
        self.bands[tracks, 0] = self.own[tracks, 0] = bands
        self.power[tracks, 0] = power = bands.sum(axis=1)
        self._peak[tracks] = peak = np.maximum(power, self._peak[tracks] * _PEAK_FALL)
        loud = power > np.maximum(30 * self.noise[tracks], peak / 30)
        self.loud[tracks, 0] = self.speech[tracks, 0] = loud

        # A fingerprint is a block's harmonics and how its spectrum has just changed. Neither
        # depends on level or on a microphone's colouring, and two voices seldom share both.
        voice = spectrum[:, _VOICE]
        log = np.log(voice + 3e-3 * voice.mean(axis=1, keepdims=True) + TINY)
        change = log - self._log_spectrum[tracks] * (self.power[tracks, 1:2] > 0)
        change -= change.mean(axis=1, keepdims=True)
        self._log_spectrum[tracks] = log
        halves = np.stack([log @ _DETAIL, change], axis=1)
        halves /= np.sqrt(2 * np.maximum(np.sum(halves**2, axis=2, keepdims=True), _FAINTEST))
        self.fingerprints[tracks, 0] = halves.reshape(len(tracks), -1)
