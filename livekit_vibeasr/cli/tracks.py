"""The files on the command line, as participants."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..core.audio import Pcm
from ..core.exports import one_line
from ..core.transcript import Speaker
from ..media import AudioFileError, read_audio


@dataclass
class Track:
    """A file that is checked at once. Damage further on ends it, and no other."""

    speaker: Speaker
    path: Path
    damage: AudioFileError | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._pieces = read_audio(self.path)

    def __iter__(self) -> Iterator[Pcm]:
        try:
            yield from self._pieces
        except AudioFileError as error:
            self.damage = error


def open_tracks(arguments: Iterable[str]) -> list[Track]:
    """Read `[NAME=]FILE`s. Each is a speaker of its own, so a name's second use is `NAME-2`."""
    named = [_split(argument) for argument in arguments]
    reserved = {name for name, _ in named}
    tracks: dict[str, Track] = {}
    for name, path in named:
        unique, count = name, 1
        while unique in tracks or (unique != name and unique in reserved):
            count += 1
            unique = f"{name}-{count}"
        tracks[unique] = Track(Speaker(unique, unique), path)
    return list(tracks.values())


def _split(argument: str) -> tuple[str, Path]:
    name, _, file = argument.partition("=")
    if not file or os.path.exists(argument):
        name, file = "", argument
    path = Path(os.path.expanduser(file))  # No shell expands the ~ in NAME=~/a.wav.
    # A file's name can hold bytes that are not text.
    name = (name or path.stem).encode(errors="replace").decode()
    return one_line(name) or "Speaker", path
