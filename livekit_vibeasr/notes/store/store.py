"""Where meetings are kept. Every call blocks, so an event loop makes it through `in_thread`."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from .folder import MeetingError, MeetingFolder, check_directory, find_meetings
from .schema import Header

STAMPED = "minutes.json", "state.json"


@dataclass(frozen=True)
class StoredMeeting:
    """What a listing knows of a meeting, without reading its files.

    Attributes:
        key: Its folder's path within the store, with forward slashes.
        stamp: Changes whenever its minutes or its state do.
    """

    key: str
    stamp: str
    has_audio: bool


class Store(ABC):
    """A place that holds meeting folders, at any depth. A store that fails raises `OSError`."""

    @abstractmethod
    def location(self, key: str = "") -> str:
        """Return what a user calls a meeting, or the store: a path or a URL."""

    @abstractmethod
    def link(self, key: str, name: str) -> str:
        """Return the URL of one of a meeting's files."""

    @abstractmethod
    def check(self) -> None:
        """Raise `MeetingError`, with the cause, if meetings cannot be written here."""

    @abstractmethod
    def entries(self) -> list[StoredMeeting]:
        """Return every meeting, oldest first within each directory."""

    @abstractmethod
    def read(self, key: str, name: str) -> bytes | None:
        """Return one of a meeting's files, if it exists. The meeting may be in use."""

    @abstractmethod
    def create(self, key: str, header: Header) -> MeetingFolder:
        """Start a meeting, and hold it until it is closed."""

    @abstractmethod
    def open(self, key: str) -> MeetingFolder:
        """Hold a meeting until it is closed. Its `path` is local, and may be gone after that.

        Raises:
            MeetingBusy: Another process holds it.
        """


class LocalStore(Store):
    """A directory, whose folders are used in place."""

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()

    def location(self, key: str = "") -> str:
        return str(self.root / key)

    def link(self, key: str, name: str) -> str:
        return (self.root / key / name).as_uri()

    def check(self) -> None:
        check_directory(self.root)

    def entries(self) -> list[StoredMeeting]:
        if not self.root.is_dir():
            raise MeetingError(f"{self.root} is not a folder")
        return [
            StoredMeeting(
                path.relative_to(self.root).as_posix(),
                " ".join(_stamp(path / name) for name in STAMPED),
                (path / "audio").exists(),
            )
            for path in find_meetings(self.root)
        ]

    def read(self, key: str, name: str) -> bytes | None:
        try:
            return (self.root / key / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def create(self, key: str, header: Header) -> MeetingFolder:
        return MeetingFolder.create(self.root / key, header)

    def open(self, key: str) -> MeetingFolder:
        return MeetingFolder.open(self.root / key)


def _stamp(file: Path) -> str:
    try:
        stat = file.stat()
    except FileNotFoundError:
        return "-"
    return f"{stat.st_ino}:{stat.st_mtime_ns}:{stat.st_size}"


def open_store(location: str | os.PathLike[str]) -> Store:
    """Return the store at a path or a URL. Nothing is read or written yet."""
    if "://" in os.fspath(location):
        check_directory(location)
    return LocalStore(Path(location))


def locate(location: str | os.PathLike[str]) -> tuple[Store, str]:
    """Return the store and the key of the one meeting at a path or a URL."""
    if "://" in os.fspath(location):
        check_directory(location)
    path = Path(location).expanduser().absolute()
    return LocalStore(path.parent), path.name
