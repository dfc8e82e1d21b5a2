"""Reads the sound of an audio or video file, in the product's one format."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ..core.audio import Pcm
from ..core.transcript import Span, Spans
from .channels import Powers, downmix, group_channels, group_tracks, mix, powers
from .decoder import BLOCK, AudioFileError, Demuxer, TrackDecoder, display_name, stated_duration_s

__all__ = [
    "AudioFileError",
    "SpeakerAudio",
    "mix",
    "read_audio",
    "read_speakers",
    "stated_duration_s",
]

logger = logging.getLogger(__name__)

_SURVEY_BLOCKS = 36_000
"""The first hour decides who is on which channel."""


@dataclass
class SpeakerAudio:
    """One speaker's part of a file: 24 kHz mono in blocks of 0.1 s, decoded as they are asked for.

    It can be iterated once. A damaged stretch comes as silence, and is added to `damage`.
    """

    _blocks: Iterator[Pcm]
    _tracks: Sequence[TrackDecoder]

    def __iter__(self) -> Iterator[Pcm]:
        return self._blocks

    @property
    def damage(self) -> list[Span]:
        return list(Spans((span for track in self._tracks for span in track.damage), 0.5))


def read_audio(source: Path | BinaryIO) -> Iterator[Pcm]:
    """Return all of a file's tracks and channels as one sound, for a caller that needs it whole.

    Raises:
        AudioFileError: As `read_speakers` does, and from the iterator if the file is damaged.
    """
    [audio] = read_speakers(source, split=False)

    def intact() -> Iterator[Pcm]:
        for block in audio:
            if audio.damage:
                break
            yield block
        if audio.damage:
            at_s = audio.damage[0].start_s
            raise AudioFileError(
                f"{display_name(source)} is damaged after {at_s:.1f} s: copy it again"
            )

    return intact()


def read_speakers(
    source: Path | BinaryIO, *, split: bool | None = None, start_s: float = 0.0
) -> list[SpeakerAudio]:
    """Return a file's sound by speaker. Read them side by side, or the unread ones fill memory.

    Args:
        source: An open file must be at its start, and stays the caller's to close.
        split: True makes each channel of each track a speaker, and False makes them all one.
            None listens to the file first, unless it is a pipe, where each track is a speaker.
        start_s: Silence to put before the file.

    Raises:
        AudioFileError: The file is missing, empty or not audio.
    """
    demuxer = Demuxer(source)
    tracks = demuxer.decoders(start_s)
    if num_skipped := demuxer.num_tracks - len(tracks):
        name = display_name(source)
        logger.warning("%s has audio tracks that are empty or unreadable: %d", name, num_skipped)
    channels = [_Channels(n, [c]) for n, t in enumerate(tracks) for c in range(t.num_channels)]
    whole = [_Channels(n, list(range(track.num_channels))) for n, track in enumerate(tracks)]
    if split is not None or len(channels) == 1:
        speakers = [[each] for each in channels] if split else [whole]
    elif demuxer.seekable:
        speakers = _find_speakers(tracks)
        demuxer.rewind()
        tracks = Demuxer(source).decoders(start_s)
    else:
        speakers = [[each] for each in whole]
    uses = [part.track for speaker in speakers for part in speaker]
    copies = [iter(itertools.tee(track.blocks, uses.count(n))) for n, track in enumerate(tracks)]
    return [
        SpeakerAudio(
            mix([downmix(part.select(next(copies[part.track]))) for part in speaker]),
            [tracks[part.track] for part in speaker],
        )
        for speaker in speakers
    ]


class _Channels(NamedTuple):
    """Some of one track's channels."""

    track: int
    rows: list[int]

    def select(self, blocks: Iterator[Pcm]) -> Iterator[Pcm]:
        return (block[self.rows] for block in blocks)


def _find_speakers(tracks: Sequence[TrackDecoder]) -> list[list[_Channels]]:
    measured: list[list[Powers]] = [[] for _ in tracks]
    instants = itertools.zip_longest(*(track.blocks for track in tracks))
    for blocks in itertools.islice(instants, tracks[0].lead // BLOCK, None):
        for found, block in zip(measured, blocks, strict=True):
            if block is not None:
                found.append(powers(block))
        if max(map(len, measured)) == _SURVEY_BLOCKS:
            break
    levels = [np.concatenate(found, axis=1) for found in measured]
    parts = [_Channels(n, rows) for n, each in enumerate(levels) for rows in group_channels(each)]
    groups = group_tracks([levels[part.track][part.rows].sum(axis=0) for part in parts])
    return [[parts[index] for index in group] for group in groups]
