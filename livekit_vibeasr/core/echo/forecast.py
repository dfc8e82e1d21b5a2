"""How much echo to expect in each track, from the leaks found so far."""

from dataclasses import dataclass

import numpy as np

from .history import History
from .leaks import Leaks, reverberate
from .table import Floats, Ints

_SETTLED = 6  # matches after which a leak is no accident
_MOST_PRESUMED = 0.06  # -12 dB


@dataclass(frozen=True)
class Forecast:
    """Power per band, for each of the `tracks` that a voice leaks into."""

    tracks: Ints
    now: Floats
    """The echo, in the newest block, of what has been heard."""
    unheard: Floats
    """The most that the newest block may hold of sources that have yet to arrive."""
    lead: Ints
    """The age of the newest block whose sources have all arrived."""
    then: Floats
    """The echo in that block."""


def forecast(history: History, leaks: Leaks) -> Forecast | None:
    source, copy = np.nonzero(leaks.matches)
    if not len(source):
        return None
    lag, gain = leaks.lag[source, copy], leaks.gain[source, copy]
    tracks = np.unique(copy)
    into = copy == tracks[:, None]  # by track and leak
    leads = into * np.maximum(1 - lag, 0)  # a lag is only right to within a block
    lead = leads.max(axis=1)
    unheard = (leads > 0)[..., None] * (gain * history.loudest[source])
    level = np.sort(gain, axis=1)[:, gain.shape[1] // 2] * (leaks.matches[source, copy] >= _SETTLED)
    presumed = _presume(history, leaks, tracks, np.max(into * level, axis=1))
    return Forecast(
        tracks,
        now=presumed + into @ (gain * reverberate(history, source, lag)),
        unheard=unheard.max(axis=1),
        lead=lead,
        then=presumed + into @ (gain * reverberate(history, source, lag + lead @ into)),
    )


def _presume(history: History, leaks: Leaks, tracks: Ints, level: Floats) -> Floats:
    """Return the echo of new voices, at any lag, in tracks that already pick up another.

    Without this, each person's first words would slip through while their leak was being found.
    """
    sent = np.max(history.own * history.speech[..., None], axis=1)
    gain = np.minimum(2 * level, _MOST_PRESUMED)
    presumed: Floats = leaks.untried(tracks).T @ sent * gain[:, None]
    return presumed
