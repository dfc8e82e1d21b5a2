"""Appends to a meeting's journal and audio files. Every call here blocks."""

import contextlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ...core.audio import Pcm, to_samples
from ...core.transcript import TrackKey
from ...files import open_private, sync
from ..store.flac import FlacEncoder
from ..store.folder import MeetingFolder
from ..store.journal import encode
from ..store.schema import Attendance, Record, Take

MAX_TAKE = to_samples(600)
"""Bounds what a reader decodes to reach any moment, and what one damaged file costs."""
MAX_HOLE = to_samples(5)
"""A track that is away for longer starts a new take. A shorter hole is filled with silence."""


@dataclass(frozen=True)
class TrackBlock:
    """Audio of one track, from sample `offset` of the meeting. If `cleaned`, it has no echo."""

    track: TrackKey
    offset: int
    pcm: Pcm
    shared_mic: bool = False
    num_speakers: int | None = None
    cleaned: bool = False


class _OpenTake:
    """An audio file that is being written."""

    def __init__(self, meeting: MeetingFolder, take: Take) -> None:
        self.take = take
        self.end = take.offset
        self._encoder = FlacEncoder(encode(take))
        self._unwritten: list[Pcm] = []
        self._file = open(meeting.take_path(take), "xb", opener=open_private)  # noqa: SIM115
        self._file.write(self._encoder.header)

    def admits(self, block: TrackBlock) -> bool:
        """A cleaned take may have no hole, since silence there would hide the ordinary take."""
        return (
            (block.shared_mic, block.num_speakers) == (self.take.shared_mic, self.take.num_speakers)
            and block.offset - self.end <= (0 if block.cleaned else MAX_HOLE)
            and self.end - self.take.offset < MAX_TAKE
        )

    def add(self, block: TrackBlock) -> None:
        """A track that is subscribed again can repeat a moment, which is written once."""
        hole = block.offset - self.end
        self._unwritten += [np.zeros(max(0, hole), np.int16), block.pcm[max(0, -hole) :]]
        self.end = max(self.end, block.offset + len(block.pcm))

    def flush(self) -> None:
        if self._unwritten:
            pcm, self._unwritten = np.concatenate(self._unwritten), []
            self._file.write(self._encoder.encode(pcm))
            self._file.flush()

    def finish(self) -> None:
        """Whatever happens, the file is closed."""
        with self._file:
            self.flush()
            self._encoder.finish(self._file)
            sync(self._file)

    def abandon(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()


class FolderAppender:
    """Holds each track's open take, and the journal records that are not yet on disk."""

    def __init__(self, meeting: MeetingFolder, first_take: int = 0) -> None:
        self._meeting = meeting
        self._unwritten = bytearray()
        self._takes: dict[tuple[TrackKey, bool], _OpenTake] = {}
        self._names: dict[str, str] = {}
        self._numbers = itertools.count(first_take)

    def note(self, records: Iterable[Record]) -> None:
        for record in records:
            self._unwritten += encode(record)
            if isinstance(record, Attendance):
                self._names[record.identity] = record.name

    def flush_journal(self) -> None:
        """Bytes that a full disk refuses are kept, and the next call writes them."""
        if self._unwritten:
            with open(self._meeting.journal_path, "ab", buffering=0, opener=open_private) as file:
                while self._unwritten:
                    del self._unwritten[: file.write(self._unwritten)]
                sync(file)

    def write_audio(self, blocks: list[TrackBlock]) -> None:
        for block in blocks:
            self._take_for(block).add(block)
        for take in self._takes.values():
            take.flush()
        latest = max((block.offset for block in blocks), default=0)
        for key in [key for key, take in self._takes.items() if latest - take.end > MAX_HOLE]:
            self._takes.pop(key).finish()

    def finish_audio(self) -> None:
        while self._takes:
            self._takes.popitem()[1].finish()

    def abandon_audio(self) -> None:
        while self._takes:
            self._takes.popitem()[1].abandon()

    def _take_for(self, block: TrackBlock) -> _OpenTake:
        key = block.track, block.cleaned
        if key in self._takes and not self._takes[key].admits(block):
            self._takes.pop(key).finish()
        if key not in self._takes:
            take = Take(
                identity=block.track.identity,
                track_id=block.track.id,
                name=self._names.get(block.track.identity),
                number=next(self._numbers),
                offset=block.offset,
                shared_mic=block.shared_mic,
                num_speakers=block.num_speakers,
                cleaned=block.cleaned,
            )
            self._takes[key] = _OpenTake(self._meeting, take)
            self.note([take])
        return self._takes[key]
