"""Finds where one track's voice leaks into another, and estimates the echo that results."""

from dataclasses import dataclass

import numpy as np

from .history import HISTORY, NUM_BANDS, TINY, Flags, Floats, Ints, SpectrumHistory, TrackArrays

MAX_LAG = 14  # blocks by which a copy may follow its source
MAX_LEAD = 3  # blocks by which it may arrive first

_LAGS = np.arange(-MAX_LEAD, MAX_LAG + 1)
_SOURCE_AGE = np.maximum(_LAGS, 0)
_COPY_AGE = np.maximum(-_LAGS, 0)

# The highest ratio of a copy's power to its source's. At short lags jitter can swap their order, so
# the copy must be the quieter. At longer lags it may be louder, but its votes then count for less.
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
_CLEAR_OF_NOISE = 10  # a headset's bleed is often below this, where it has lost its likeness
_TRIAL_BLOCKS = 50  # blocks of a voice after which a leak that has not shown is ruled out

_SETTLED = 6  # matches after which a leak is certain enough to predict others from
_MOST_PRESUMED = 0.06  # -12 dB, the highest gain assumed for a leak that is not yet found

# Row n weighs a source's history into its echo n blocks later: a block of slack before the lag,
# and after it the tail of a room that takes 0.6 s to fall by 60 dB.
_SINCE = np.arange(HISTORY) - np.arange(MAX_LAG + MAX_LEAD + 2)[:, None]
_TAILS = np.where(_SINCE >= -1, 0.42 ** np.abs(_SINCE), 0).astype(np.float32)


class LeakTracker(TrackArrays):
    """Learns whether, how late and how loudly each track's voice reaches each other track.

    The first axis is the source, and the second the track that may hold a copy of it.
    """

    track_axes = (0, 1)

    def __init__(self) -> None:
        self.matches: Ints = np.zeros((0, 0), np.intp)
        """The blocks that a leak has been measured on; zero where there is no leak."""
        self.lag: Ints = np.zeros((0, 0), np.intp)
        self.gain: Floats = np.zeros((0, 0, NUM_BANDS), np.float32)
        self._trials: Ints = np.zeros((0, 0), np.intp)  # blocks in which a leak could show
        self._totals: Floats = np.zeros((0, 0, 2), np.float32)  # power heard and sent, in matches
        self._scores: Floats = np.zeros((0, 0, len(_LAGS)), np.float32)

    def observe(self, history: SpectrumHistory, echo_only: Flags) -> None:
        """Learn from the newest block, which in the `echo_only` tracks is probably echo."""
        spoken = history.own.sum(axis=2) * history.speech
        spoken[echo_only, 0] = 0
        sources = np.flatnonzero(spoken.any(axis=1))
        if not len(sources):
            return
        votes = self._vote(history, sources, spoken[sources][:, None, _SOURCE_AGE])
        scores = (self._scores[sources] + votes).clip(_FLOOR, _CEILING)
        self._scores[sources] = scores
        self._trials[sources] += spoken[sources, :1] > _CARRIES * history.noise
        unanswered = (scores[..., MAX_LEAD:].max(axis=2) == _FLOOR) & ~history.power.any(axis=1)
        self._trials[sources] += _TRIAL_BLOCKS * unanswered
        found = scores.max(axis=2) > _FOUND
        self.matches[sources] *= found
        row, copy = np.nonzero(found)
        if not len(row):
            return
        source, best = sources[row], scores[row, copy].argmax(axis=1)
        self.lag[source, copy] = _LAGS[best]
        match = votes[row, copy, best] > _MATCH * (self.matches[source, copy] > 0)
        self._measure(history, source[match], copy[match])

    def untried(self, copies: Ints) -> Flags:
        """Return, by source and copy, whether a leak has yet to be found or ruled out."""
        untried: Flags = (self._trials[:, copies] < _TRIAL_BLOCKS) & (self.matches[:, copies] == 0)
        untried[copies, np.arange(len(copies))] = False
        return untried

    def _vote(self, history: SpectrumHistory, sources: Ints, spoken: Floats) -> Floats:
        """Return the newest block's vote on each source, copy and lag."""
        fingerprints = history.fingerprints
        early = (fingerprints[:, MAX_LEAD:0:-1] @ fingerprints[sources, 0].T).transpose(2, 0, 1)
        late = (fingerprints[sources, : MAX_LAG + 1] @ fingerprints[:, 0].T).transpose(0, 2, 1)
        alike = np.concatenate([early, late], axis=2)
        # A tone or a hum is like its own past, and so like another at every lag.
        steady = np.maximum(np.vecdot(fingerprints[:, 0], fingerprints[:, MAX_LEAD + 1]), _CHANCE)
        votes: Floats = alike - np.maximum(steady[sources, None], steady)[..., None]
        heard = history.power[:, _COPY_AGE]
        votes *= heard < _LOUDEST_COPY * spoken
        votes *= (heard > 0) | (spoken > _CARRIES * history.noise[:, None])
        votes[np.arange(len(sources)), sources] = 0

        known = self.matches[sources, :, None] > 0
        votes[~known & (heard > _QUIETER * spoken) & (votes > 0)] *= _LOUD_WEIGHT
        # A mute is no vote against a leak, and nor is speech or noise that drowns its echo.
        if known.any():
            sent = history.own[sources][:, _SOURCE_AGE].transpose(0, 2, 1)
            expected = self.gain[sources] @ sent
            hidden = (heard > _DOUBLE_TALK * expected) | ~history.live[:, None]
            hidden |= expected < _CLEAR_OF_NOISE * history.noise[:, None]
            votes[known & hidden & (votes < 0)] = 0
        return votes

    def _measure(self, history: SpectrumHistory, source: Ints, copy: Ints) -> None:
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


def reverberate(history: SpectrumHistory, source: Ints, lag: Ints) -> Floats:
    """Return each source's power per band as a room would return it `lag` blocks later."""
    return (_TAILS[np.maximum(lag, 0), None] @ history.own[source])[:, 0]


@dataclass(frozen=True)
class EchoEstimate:
    """The expected echo, as power per band, in each of the `tracks` that a voice leaks into."""

    tracks: Ints
    now: Floats
    """The echo in the newest block, from source audio that has arrived."""
    pending: Floats
    """An upper bound on its echo from source audio that has not arrived yet."""
    lead: Ints
    """The age of the newest block whose sources have all arrived."""
    then: Floats
    """The echo in that block."""


def estimate_echo(history: SpectrumHistory, leaks: LeakTracker) -> EchoEstimate | None:
    source, copy = np.nonzero(leaks.matches)
    if not len(source):
        return None
    lag, gain = leaks.lag[source, copy], leaks.gain[source, copy]
    tracks = np.unique(copy)
    into = copy == tracks[:, None]  # by track and leak
    leads = into * np.maximum(1 - lag, 0)  # a lag is only right to within a block
    lead = leads.max(axis=1)
    pending = (leads > 0)[..., None] * (gain * history.loudest[source])
    level = np.sort(gain, axis=1)[:, gain.shape[1] // 2] * (leaks.matches[source, copy] >= _SETTLED)
    presumed = _presume(history, leaks, tracks, np.max(into * level, axis=1))
    return EchoEstimate(
        tracks,
        now=presumed + into @ (gain * reverberate(history, source, lag)),
        pending=pending.max(axis=1),
        lead=lead,
        then=presumed + into @ (gain * reverberate(history, source, lag + lead @ into)),
    )


def _presume(history: SpectrumHistory, leaks: LeakTracker, tracks: Ints, level: Floats) -> Floats:
    """Return the echo of new voices, at any lag, in tracks that already pick up another.

    Without this, each person's first words would slip through while their leak was being found.
    """
    sent = np.max(history.own * history.speech[..., None], axis=1)
    gain = np.minimum(2 * level, _MOST_PRESUMED)
    presumed: Floats = leaks.untried(tracks).T @ sent * gain[:, None]
    return presumed
