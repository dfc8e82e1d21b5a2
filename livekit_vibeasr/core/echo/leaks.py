"""Whether, when and how strongly each track's voice reaches each other track."""

import numpy as np

from .history import HISTORY, NUM_BANDS, TINY, History
from .table import Flags, Floats, Ints, Table

MAX_LAG = 14  # blocks by which a copy may follow its source
MAX_LEAD = 3  # blocks by which it may arrive first

_LAGS = np.arange(-MAX_LEAD, MAX_LAG + 1)
_SOURCE_AGE = np.maximum(_LAGS, 0)
_COPY_AGE = np.maximum(-_LAGS, 0)

# A copy's greatest power, over its source's. Where jitter could have swapped the two, only level
# tells them apart. A copy that comes clearly later may be the louder, but takes more proof.
_QUIETER = 0.5
_LOUDEST_COPY = np.where(_LAGS > MAX_LEAD + 1, 10, _QUIETER).astype(np.float32)
_LOUD_WEIGHT = 0.25

# Each block votes on each lag by how far its likeness is above chance. An echo's likeness is
# about 0.55, so that two blocks of it find a leak. In 120 pairs of unrelated voices that started
# together, these values found none; a threshold of 0.25 found one, and a floor of -0.4 five.
_CHANCE = 0.22
_FOUND = 0.4
_FLOOR = -1.0
_CEILING = 4.0
_MATCH = 0.08  # the vote of a block that is mostly echo
_LEVELLING = 5  # matches that set a leak's level: the first may hold a mere sliver of an onset
_CARRIES = 400  # a voice 26 dB over another track's noise would be heard there, if it leaked
_DOUBLE_TALK = 6.0
_PROBATION = 50  # blocks of a voice, after which a leak is ruled out, unless silence did so

# Row n weighs a source's history into its echo n blocks later: a block of slack before the lag,
# and after it the tail of a room that takes 0.6 s to fall by 60 dB.
_SINCE = np.arange(HISTORY) - np.arange(MAX_LAG + MAX_LEAD + 2)[:, None]
_TAILS = np.where(_SINCE >= -1, 0.42 ** np.abs(_SINCE), 0).astype(np.float32)


class Leaks(Table):
    """The first axis is the source, and the second the track that may hold a copy of it."""

    track_axes = (0, 1)

    def __init__(self) -> None:
        self.matches: Ints = np.zeros((0, 0), np.intp)
        """The blocks that a leak has been measured on; zero where there is no leak."""
        self.lag: Ints = np.zeros((0, 0), np.intp)
        self.gain: Floats = np.zeros((0, 0, NUM_BANDS), np.float32)
        self._trials: Ints = np.zeros((0, 0), np.intp)  # blocks in which a leak could show
        self._totals: Floats = np.zeros((0, 0, 2), np.float32)  # power heard and sent, in matches
        self._evidence: Floats = np.zeros((0, 0, len(_LAGS)), np.float32)

    def observe(self, history: History, doubted: Flags) -> None:
        """Learn from the newest block, which in the `doubted` tracks is probably echo."""
        spoken = history.own.sum(axis=2) * history.speech
        spoken[doubted, 0] = 0
        sources = np.flatnonzero(spoken.any(axis=1))
        if not len(sources):
            return
        votes = self._vote(history, sources, spoken[sources][:, None, _SOURCE_AGE])
        evidence = (self._evidence[sources] + votes).clip(_FLOOR, _CEILING)
        self._evidence[sources] = evidence
        self._trials[sources] += spoken[sources, :1] > _CARRIES * history.noise
        unanswered = (evidence[..., MAX_LEAD:].max(axis=2) == _FLOOR) & ~history.power.any(axis=1)
        self._trials[sources] += _PROBATION * unanswered
        found = evidence.max(axis=2) > _FOUND
        self.matches[sources] *= found
        row, copy = np.nonzero(found)
        if not len(row):
            return
        source, best = sources[row], evidence[row, copy].argmax(axis=1)
        self.lag[source, copy] = _LAGS[best]
        match = votes[row, copy, best] > _MATCH * (self.matches[source, copy] > 0)
        self._measure(history, source[match], copy[match])

    def untried(self, copies: Ints) -> Flags:
        """Return, by source and copy, whether a leak has yet to be found or ruled out."""
        untried: Flags = (self._trials[:, copies] < _PROBATION) & (self.matches[:, copies] == 0)
        untried[copies, np.arange(len(copies))] = False
        return untried

    def _vote(self, history: History, sources: Ints, spoken: Floats) -> Floats:
        """Return the newest block's vote on each source, copy and lag."""
        prints = history.prints
        early = (prints[:, MAX_LEAD:0:-1] @ prints[sources, 0].T).transpose(2, 0, 1)
        late = (prints[sources, : MAX_LAG + 1] @ prints[:, 0].T).transpose(0, 2, 1)
        alike = np.concatenate([early, late], axis=2)
        # A tone or a hum is like its own past, and so like another at every lag.
        steady = np.maximum(np.vecdot(prints[:, 0], prints[:, MAX_LEAD + 1]), _CHANCE)
        votes: Floats = alike - np.maximum(steady[sources, None], steady)[..., None]
        heard = history.power[:, _COPY_AGE]
        votes *= heard < _LOUDEST_COPY * spoken
        votes *= (heard > 0) | (spoken > _CARRIES * history.noise[:, None])
        votes[np.arange(len(sources)), sources] = 0

        known = self.matches[sources, :, None] > 0
        votes[~known & (heard > _QUIETER * spoken) & (votes > 0)] *= _LOUD_WEIGHT
        if known.any():  # a leak outlasts a mute, and speech that drowns it
            sent = history.own[sources][:, _SOURCE_AGE].transpose(0, 2, 1)
            hidden = (heard > _DOUBLE_TALK * (self.gain[sources] @ sent)) | ~history.live[:, None]
            votes[known & hidden & (votes < 0)] = 0
        return votes

    def _measure(self, history: History, source: Ints, copy: Ints) -> None:
        """Start from the overall level, then move each band's gain towards its median."""
        lag = self.lag[source, copy]
        sent = reverberate(history, source, lag) + TINY
        heard = history.bands[copy, np.maximum(-lag, 0)] + TINY
        count = self.matches[source, copy, None]
        totals = np.stack([heard.sum(axis=1), sent.sum(axis=1)], axis=1)
        self._totals[source, copy] = totals = totals + self._totals[source, copy] * (count > 0)
        gain = np.where(count < _LEVELLING, totals[:, :1] / totals[:, 1:], self.gain[source, copy])
        error = (heard / sent / gain).clip(1 / 3, 3)
        self.gain[source, copy] = gain * error ** np.maximum(1 / (count + 3), 0.05)
        self.matches[source, copy] += 1


def reverberate(history: History, source: Ints, lag: Ints) -> Floats:
    """Return each source's power per band as a room would return it `lag` blocks later."""
    return (_TAILS[np.maximum(lag, 0), None] @ history.own[source])[:, 0]
