"""The files on the command line, as participants."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..core.audio import Pcm
from ..core.exports import one_line
from ..core.transcript import Gap, Speaker
from ..media import SpeakerAudio, mix, read_speakers, stated_duration_s

MAX_START_S = 24 * 3600

_START = re.compile(r"(.+)@(-?(?:\d+:){0,2}\d*\.?\d+)", re.DOTALL)


class FileArgument(NamedTuple):
    """A `[NAME=]FILE[@START]`. Without a name, `name` is the file's stem."""

    name: str
    path: Path
    start_s: float | None
    is_named: bool


@dataclass
class FileTrack:
    """One participant's sound, from one file or from several that follow each other."""

    speaker: Speaker
    parts: list[tuple[FileArgument, SpeakerAudio]]

    def __iter__(self) -> Iterator[Pcm]:
        return mix([audio for _, audio in self.parts])

    @property
    def path(self) -> Path:
        return self.parts[0][0].path

    @property
    def stated_end_s(self) -> float:
        return max((f.start_s or 0) + (stated_duration_s(f.path) or 0) for f, _ in self.parts)

    def gaps(self) -> Iterator[Gap]:
        """Yield the damage that has been met so far."""
        for file, audio in self.parts:
            for span in audio.damage:
                length = f"{max(0.1, span.duration_s):.1f} s"
                reason = f"{_as_text(file.path.name)} is damaged for {length}"
                yield Gap(self.speaker, *span, self.speaker.identity, reason, audio_lost=True)


def open_tracks(arguments: Iterable[str], *, split: bool | None = None) -> list[FileTrack]:
    """Open each file, and make a track of each speaker in it.

    A name's second use becomes `NAME-2`, unless it is given with a start, as when someone rejoins.
    """
    found: list[tuple[str, FileArgument, SpeakerAudio]] = []
    for file in [_parse(argument) for argument in arguments]:
        speakers = read_speakers(file.path, split=split, start_s=file.start_s or 0.0)
        names = _names(file, len(speakers))
        found += ((name, file, audio) for name, audio in zip(names, speakers, strict=True))
    reserved = {name for name, _, _ in found}
    tracks: dict[str, FileTrack] = {}
    for name, file, audio in found:
        unique, count = name, 1
        rejoins = file.is_named and file.start_s is not None
        while not rejoins and (unique in tracks or (unique != name and unique in reserved)):
            count += 1
            unique = f"{name}-{count}"
        tracks.setdefault(unique, FileTrack(Speaker(unique, unique), [])).parts += [(file, audio)]
    return list(tracks.values())


def _names(file: FileArgument, num_speakers: int) -> list[str]:
    if num_speakers == 1:
        return [file.name]
    names = [name.strip() for name in file.name.split("+")]
    if file.is_named and len(names) == num_speakers and all(names):
        return names
    return [f"{file.name}-{number}" for number in range(1, num_speakers + 1)]


def _parse(argument: str) -> FileArgument:
    """A file that exists is taken as it is, whatever "=" or "@" its name has."""
    rest, start_s = argument, None
    if (match := _START.fullmatch(argument)) and not os.path.exists(_split_name(argument)[1]):
        rest, fields = match[1], reversed(match[2].split(":"))
        start_s = sum(float(field) * 60**place for place, field in enumerate(fields))
        if match[2].startswith("-") or start_s > MAX_START_S:
            raise ValueError(
                f"@{match[2]} is not a start: give the seconds since the earliest file began, "
                f"up to {MAX_START_S}"
            )
    name, path = _split_name(rest)
    return FileArgument(_as_text(name or path.stem) or "Speaker", path, start_s, bool(name))


def _split_name(argument: str) -> tuple[str, Path]:
    name, _, file = argument.partition("=")
    if not file or os.path.exists(argument):
        name, file = "", argument
    return name, Path(os.path.expanduser(file))  # No shell expands the ~ in NAME=~/a.wav.


def _as_text(name: str) -> str:
    """A file's name can hold bytes that are not text."""
    return one_line(name.encode(errors="replace").decode())
