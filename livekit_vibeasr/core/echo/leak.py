"""Whether, when and how strongly one track's voice reaches another."""

import numpy as np

from .track import HISTORY, MAX_LAG, MAX_LEAD, NUM_BANDS, TINY, Floats, Track

_LAGS = np.arange(-MAX_LEAD, MAX_LAG + 1)
_SOURCE_AGE = np.maximum(_LAGS, 0)
_COPY_AGE = np.maximum(-_LAGS, 0)

CHANCE = 0.25
FOUND = 0.5
DOUBT = -2.0
CERTAIN = 6.0
DECAY = 0.65
MATCH = 0.3

# Row n weighs a source's history into its echo n blocks later: a block of slack either side of
# the lag, then a reverberant tail.
_SINCE = np.arange(HISTORY) - np.arange(MAX_LAG + 1)[:, None]
_TAILS = np.where(_SINCE >= -1, DECAY ** np.abs(_SINCE), 0).astype(np.float32)


class Leak:
    """One direction between two tracks."""

    def __init__(self) -> None:
        self._evidence = np.zeros(len(_LAGS), np.float32)  # that the echo has each lag
        self._lag: int | None = None
        self._gain_db = np.zeros(NUM_BANDS, np.float32)
        self._num_matches = 0

    def observe(self, source: Track, copy: Track) -> None:
        spoken = source.speech[_SOURCE_AGE]
        heard = copy.power[_COPY_AGE]
        alike = np.concatenate(
            [
                copy.prints[MAX_LEAD:0:-1] @ source.prints[0],
                source.prints[: MAX_LAG + 1] @ copy.prints[0],
            ]
        )
        weight = (spoken > 0) * (heard < spoken)
        self._evidence += weight * (alike - CHANCE)
        np.clip(self._evidence, DOUBT, CERTAIN, out=self._evidence)
        best = int(np.argmax(self._evidence))
        if self._evidence[best] < FOUND:
            self._lag, self._num_matches = None, 0
            return
        self._lag = int(_LAGS[best])
        if weight[best] and (alike[best] > MATCH or not self._num_matches):
            self._measure(_TAILS[_SOURCE_AGE[best]] @ source.own, copy.bands[_COPY_AGE[best]])

    def _measure(self, sent: Floats, heard: Floats) -> None:
        self._num_matches += 1
        if self._num_matches == 1:
            self._gain_db[:] = 10 * np.log10((heard.sum() + TINY) / (sent.sum() + TINY))
            return
        error_db = 10 * np.log10((heard + TINY) / (sent + TINY)) - self._gain_db
        step = max(1 / (self._num_matches + 2), 0.03)
        self._gain_db += step * np.clip(error_db, -5, 5)

    def predict(self, source: Track) -> Floats | None:
        """Return the echo's power per band in the newest block, if there is a leak."""
        if self._lag is None:
            return None
        sent = _TAILS[max(self._lag, 0)] @ source.own
        return np.asarray(sent * 10 ** (self._gain_db / 10), np.float32)
