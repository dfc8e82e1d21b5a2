"""Which of a file's channels hold the same person, and how to mix those without cancelling any."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import numpy.typing as npt

from ..core.audio import Pcm, to_samples

Powers = npt.NDArray[np.float64]
"""Mean squares, one for each `STEP` samples. With two axes, the first is the channel."""

STEP = to_samples(0.02)
_STEPS_A_SYLLABLE = 5

_SILENT_DB = 10.0
"""Digital silence, with any dither: -80 dBFS."""
_SOUNDING_DB = 20.0
"""A channel is sounding while it is within this much of its own loud level."""
_ALONE_DB = 15.0
# The shares of their sound for which two channels must be alone. These split 8 of 8 telephone
# calls and 8 of 9 pairs of headsets, and none of 5 simulated stereo pairs in a room.
_MOSTLY_ALONE = 0.5
_SOMETIMES_ALONE = 0.1

_COPY_CORRELATION = 0.95
_MAX_COPY_LAG = 5
"""In steps. Codecs delay their copies of a track by different amounts."""

_OPPOSED = -0.5
_INVERTED = -0.95
"""One block with this correlation overrules the earlier ones."""
_MEMORY = 0.95
"""The mixer's statistics fade by this much a block."""


def powers(block: Pcm) -> Powers:
    """Measure a block of shape (channels, samples)."""
    steps = block[:, : block.shape[1] // STEP * STEP].reshape(len(block), -1, STEP)
    return np.asarray(np.square(steps, dtype=np.float64).mean(axis=2))


def group_channels(channels: Powers) -> list[list[int]]:
    """Group one track's channels. Channels are apart only if each is often heard without the other.

    Levels count from each channel's own loud level, so that gains do not matter. Dual mono,
    opposite phase, a stereo pair and a dead channel then all make one group.
    """
    length = channels.shape[1] // _STEPS_A_SYLLABLE
    syllables = channels[:, : length * _STEPS_A_SYLLABLE]
    levels = _decibels(syllables.reshape(len(channels), length, _STEPS_A_SYLLABLE).mean(axis=2))
    groups: list[list[int]] = []
    for channel in np.argsort(-channels.sum(axis=1), kind="stable").tolist():
        same = (group for group in groups if not _take_turns(levels[group[0]], levels[channel]))
        if group := next(same, None):
            group.append(channel)
        else:
            groups.append([channel])
    return sorted(map(sorted, groups))


def group_tracks(tracks: Sequence[Powers]) -> list[list[int]]:
    """Give each track a group of its own, unless it is silent or a copy of another."""
    levels = [_decibels(track) for track in tracks]
    silent = [index for index, level in enumerate(levels) if _is_silent(level)]
    groups: list[list[int]] = []
    for track in (index for index in range(len(tracks)) if index not in silent):
        if group := next((g for g in groups if _is_copy(levels[g[0]], levels[track])), None):
            group.append(track)
        else:
            groups.append([track])
    first, *others = groups or [[]]
    return [first + silent, *others]


def _decibels(power: Powers) -> Powers:
    return np.asarray(10 * np.log10(power + 1))


def _is_silent(level: Powers) -> bool:
    return bool(level.max(initial=0) < _SILENT_DB)


def _relative(level: Powers) -> Powers:
    """Subtract the loud level, which a knock on the microphone must not set."""
    above_noise = level[level >= min(np.percentile(level, 10) + _SILENT_DB, level.max())]
    return level - float(np.percentile(above_noise, 90))


def _take_turns(first: Powers, second: Powers) -> bool:
    if _is_silent(first) or _is_silent(second):
        return False
    less, more = sorted(
        float(np.mean((own - other > _ALONE_DB)[own > -_SOUNDING_DB]))
        for own, other in itertools.permutations([_relative(first), _relative(second)])
    )
    return less >= _SOMETIMES_ALONE and more >= _MOSTLY_ALONE


def _is_copy(first: Powers, second: Powers) -> bool:
    shapes = np.zeros((2, max(len(first), len(second)) + 2 * _MAX_COPY_LAG))
    for shape, level in zip(shapes, (first, second), strict=True):
        sound = np.maximum(_relative(level) + 1.5 * _SOUNDING_DB, 0)
        shape[_MAX_COPY_LAG : _MAX_COPY_LAG + len(level)] = sound
    lags = range(-_MAX_COPY_LAG, _MAX_COPY_LAG + 1)
    best = max(np.corrcoef(shapes[0], np.roll(shapes[1], lag))[0, 1] for lag in lags)
    return bool(best > _COPY_CORRELATION)


def downmix(blocks: Iterable[Pcm]) -> Iterator[Pcm]:
    """Mix blocks of shape (channels, samples) to mono, at about the loudest channel's level.

    A channel that would cancel the earlier ones is inverted. FFmpeg's own mix does not do that,
    and it drops the fourth of six microphones, taking it for a subwoofer.
    """
    signs = covariance = np.zeros(0)
    for block in blocks:
        if len(block) == 1:
            yield block[0]
            continue
        if not len(signs):
            signs, covariance = np.ones(len(block)), np.zeros((len(block), len(block)))
        audio = block.astype(np.float64)
        latest = audio @ audio.T
        covariance = _MEMORY * covariance + latest
        for n in range(1, len(block)):
            if _correlation(latest, signs, n) < _INVERTED:
                covariance = latest
            if _correlation(covariance, signs, n) < _OPPOSED:
                signs[n] *= -1
        levels = np.sqrt(covariance.diagonal() + 1e-6)
        mixed = signs @ audio * (levels.max() / levels.sum())
        yield np.clip(np.rint(mixed), -32768, 32767).astype(np.int16)


def _correlation(covariance: Powers, signs: Powers, n: int) -> float:
    """Return the correlation of channel `n` with the mix of the channels before it."""
    power = abs(signs[:n] @ covariance[:n, :n] @ signs[:n]) * covariance[n, n]
    return float(signs[n] * signs[:n] @ covariance[:n, n] / np.sqrt(power + 1))


def mix(sounds: Sequence[Iterable[Pcm]]) -> Iterator[Pcm]:
    """Mix mono sounds whose blocks have one length, but for the last of each."""

    def stack(blocks: Sequence[Pcm]) -> Pcm:
        stacked = np.zeros((len(blocks), max(map(len, blocks))), np.int16)
        for row, block in zip(stacked, blocks, strict=True):
            row[: len(block)] = block
        return stacked

    return downmix(map(stack, itertools.zip_longest(*sounds, fillvalue=np.zeros(0, np.int16))))
