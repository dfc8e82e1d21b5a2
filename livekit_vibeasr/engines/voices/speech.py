"""Finds the pauses in a few seconds of audio that is known to hold speech."""

import numpy as np

from ...core.audio import Waveform, to_samples

Span = tuple[int, int]

_FRAME = to_samples(0.01)
_MIN_PAUSE_FRAMES = 18
"""Longer than the silence inside a word, and shorter than a quick change of speaker."""
_MIN_RUN_FRAMES = 6
_RANGE_DB = (15.0, 35.0)
"""The least and the most by which a pause is quieter than the loud speech around it."""
_ABOVE_FLOOR_DB = 8.0


def find_speech(audio: Waveform, start: int, end: int) -> list[Span]:
    """Return the runs of speech in `[start, end)`, which pauses separate."""
    count = len(audio) // _FRAME
    if not count or not audio.any():
        return []
    power = np.square(audio[: count * _FRAME]).reshape(count, _FRAME).mean(axis=1)
    level_db = 10 * np.log10(power + 1e-12)
    floor_db, loud_db = np.percentile(level_db, [5, 95])
    drop_db = np.clip(loud_db - floor_db - _ABOVE_FLOOR_DB, *_RANGE_DB)
    active = np.flatnonzero(level_db > max(loud_db - drop_db, -100))
    active = active[(active >= start // _FRAME) & (active < end // _FRAME)]
    runs = np.split(active, np.flatnonzero(np.diff(active) > _MIN_PAUSE_FRAMES) + 1)
    return [
        (max(start, int(run[0]) * _FRAME), (int(run[-1]) + 1) * _FRAME)
        for run in runs
        if len(run) >= _MIN_RUN_FRAMES
    ]


def within(runs: list[Span], start: int, end: int) -> list[Span]:
    clipped = [(max(first, start), min(last, end)) for first, last in runs]
    return [(first, last) for first, last in clipped if first < last]
