"""Reads a meeting's audio by track and time, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.audio import SAMPLE_RATE, Pcm, to_samples, to_seconds
from ...core.transcript import Span, Spans, TrackKey
from . import flac
from .folder import MeetingFolder
from .journal import Journal
from .schema import Take

PIECE_S = 30.0
MAX_OPEN_FILES = 128
"""Two for each of the tracks that flow at once. A process may be allowed as few as 256."""


@dataclass(frozen=True)
class _File:
    """A take that has audio. `end` is the sample of the meeting at which it stops."""

    take: Take
    path: Path
    end: int


class RecordedAudio:
    """Which audio a folder holds. Creating one reads the disk.

    Attributes:
        missing: Takes that have no file, unless the audio was removed as a whole.
    """

    def __init__(self, meeting: MeetingFolder, journal: Journal) -> None:
        self.files: dict[TrackKey, list[_File]] = defaultdict(list)
        self.missing: list[Path] = []
        for take in journal.takes:
            path = meeting.take_path(take)
            if meeting.audio_path.exists() and not path.exists():
                self.missing.append(path)
            if num_samples := flac.count_samples(path):
                self.files[take.track].append(_File(take, path, take.offset + num_samples))
        self.end_s = max((end for t in self.tracks for _, end in self.spans(t)), default=0.0)

    @property
    def tracks(self) -> list[TrackKey]:
        return list(self.files)

    def spans(self, track: TrackKey) -> Spans:
        files = self.files.get(track, ())
        return Spans((to_seconds(file.take.offset), to_seconds(file.end)) for file in files)

    @property
    def is_open_at_end(self) -> bool:
        """Whether a take that reaches the end of the audio was never closed."""
        files = (file for files in self.files.values() for file in files)
        last = (file for file in files if to_seconds(file.end) > self.end_s - 1)
        return any(flac.stated_length(file.path) == 0 for file in last)

    def readable(self, track: TrackKey) -> Spans:
        """Return `spans` without the frames that are damaged. This decodes the track."""
        frames = (
            (file.take.offset + first, len(pcm))
            for file in self.files.get(track, ())
            for first, pcm in flac.decode(file.path)
        )
        return Spans((to_seconds(at), to_seconds(at + length)) for at, length in frames)

    def is_shared(self, track: TrackKey) -> bool:
        return any(file.take.shared_mic for file in self.files.get(track, ()))

    def num_speakers(self, identity: str) -> int | None:
        """Return the most people that were said to share a participant's microphone."""
        takes = (file.take for files in self.files.values() for file in files)
        return (
            max((e.num_speakers or 0 for e in takes if e.identity == identity), default=0) or None
        )


class AudioReader:
    """Reads tracks by time. It keeps its place, so reading forwards decodes each file once.

    Attributes:
        damaged: Where a file that was read lacked frames. They came back as silence.
    """

    def __init__(self, recording: RecordedAudio) -> None:
        self.damaged: list[Span] = []
        self._recording = recording
        self._cursors: dict[tuple[TrackKey, bool], _FrameCursor] = {}

    def read(self, track: TrackKey, start_s: float, end_s: float) -> Pcm:
        """Return a stretch without echo. What was not recorded is silence."""
        return self.read_both(track, start_s, end_s)[1]

    def read_both(self, track: TrackKey, start_s: float, end_s: float) -> tuple[Pcm, Pcm]:
        """Return a stretch as it was heard, and without echo."""
        start = to_samples(start_s)
        heard = np.zeros(to_samples(end_s) - start, np.int16)
        self._fill(heard, track, start, cleaned=False)
        cleaned = heard.copy()
        self._fill(cleaned, track, start, cleaned=True)
        return heard, cleaned

    def pieces(self, track: TrackKey, start_s: float, end_s: float) -> Iterator[Pcm]:
        while start_s < end_s:
            yield self.read(track, start_s, min(start_s + PIECE_S, end_s))
            start_s += PIECE_S

    def _fill(self, out: Pcm, track: TrackKey, start: int, *, cleaned: bool) -> None:
        for file in self._recording.files.get(track, ()):
            offset = file.take.offset
            if file.take.cleaned == cleaned and offset < start + len(out) and start < file.end:
                cursor = self._cursors.pop((track, cleaned), None)
                if not cursor or cursor.path != file.path or cursor.position > start - offset:
                    cursor = _FrameCursor(file.path)
                self._cursors[track, cleaned] = cursor
                if len(self._cursors) > MAX_OPEN_FILES:  # The one that was used longest ago goes.
                    self._cursors.pop(next(iter(self._cursors))).close()
                copied = Spans(cursor.copy(start - offset, out))
                wanted = max(start, offset) - offset, min(start + len(out), file.end) - offset
                self.damaged += (
                    Span((offset + low) / SAMPLE_RATE, (offset + high) / SAMPLE_RATE)
                    for low, high in copied.outside(*wanted)
                )


class _FrameCursor:
    """A position in one FLAC file, which only moves forwards."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.position = 0
        self._frames = flac.decode(path)
        self._frame = next(self._frames, None)

    def close(self) -> None:
        self._frames.close()

    def copy(self, start: int, out: Pcm) -> Iterator[tuple[int, int]]:
        """Fill `out` from sample `start`, which may be negative, and yield what was found."""
        self.position = end = start + len(out)
        while self._frame:
            first, pcm = self._frame
            low, high = max(first, start), min(first + len(pcm), end)
            if low < high:
                out[low - start : high - start] = pcm[low - first : high - first]
                yield low, high
            if first + len(pcm) > end:
                return
            self._frame = next(self._frames, None)
