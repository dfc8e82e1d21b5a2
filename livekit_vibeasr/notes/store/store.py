"""Where meetings are kept. Every call blocks, so an event loop makes it through `in_thread`."""

import contextlib
import logging
import os
import re
import secrets
import time
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from .bucket import Bucket, StoreDown, StoreError
from .folder import (
    FORGETTING,
    HEADER,
    JOURNAL,
    LOCK,
    MeetingError,
    MeetingFolder,
    check_directory,
    check_unused,
    find_meetings,
)
from .lease import Lease, LeaseLost
from .mirror import file_stamp
from .parts import PARTS, with_parts
from .schema import Header
from .working_copy import WorkingCopy, spool_directory

logger = logging.getLogger(__name__)

_DOWN_S = 5.0
"""After `check` finds a store down, a meeting that starts within this time does not wait for it."""

STAMPED = "minutes.json", "state.json", JOURNAL, FORGETTING


@dataclass(frozen=True)
class StoredMeeting:
    """What a listing knows of a meeting, without reading its files.

    Attributes:
        key: Its folder's path within the store, with forward slashes.
        stamp: Changes whenever its minutes, its state or its journal do.
    """

    key: str
    stamp: str
    has_audio: bool

    @property
    def has_minutes(self) -> bool:
        """A stamp begins with that of minutes.json, which is a dash if there is none."""
        return not self.stamp.startswith("-")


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

    @abstractmethod
    def move(self, key: str, new_key: str) -> None:
        """Rename a meeting that is not open. The same call finishes a move that was cut off."""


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

    def move(self, key: str, new_key: str) -> None:
        with self.open(key) as meeting:
            check_unused(self.root / new_key)
            meeting.path.rename(self.root / new_key)


def _stamp(file: Path) -> str:
    try:
        return file_stamp(file.stat())
    except FileNotFoundError:
        return "-"


class RemoteStore(Store):
    """A folder of a bucket. An open meeting has a lease there, and a working copy in the spool."""

    def __init__(self, bucket: Bucket, root: str) -> None:
        self._bucket = bucket
        self._root = root
        self._down_until_s = 0.0

    def location(self, key: str = "") -> str:
        return f"{self._bucket.url}/{self._name(key)}".rstrip("/")

    def link(self, key: str, name: str) -> str:
        return f"{self._bucket.url}/{quote(self._name(key, name))}"

    def check(self) -> None:
        check_directory(spool_directory())
        try:
            self._bucket.quick.check(self._root)
        except StoreDown as error:
            self._down_until_s = time.monotonic() + _DOWN_S
            logger.warning("%s: meetings wait in %s until it does", error, spool_directory())
        except StoreError as error:
            raise MeetingError(
                f"meetings cannot be written in {self.location()}, as {error}: "
                "check the bucket's name, the endpoint, the region and the keys"
            ) from None

    def entries(self) -> list[StoredMeeting]:
        """This first sends the copies that a kill or an outage left on this machine."""
        if not self._is_up:
            raise StoreDown(f"{self._bucket.url} is not answering")
        for copy in WorkingCopy.left_under(self._bucket, self._root):
            try:
                copy.close()
            except (StoreError, MeetingError) as error:
                logger.warning("This machine's copy of %s was not sent: %s", copy.url, error)
        tags = {PurePosixPath(name): tag for name, tag in self._bucket.list(self._root).items()}
        num_files = Counter(path.parent for path in tags)
        # Other programs keep journals too, so one that has lost its header needs more evidence.
        folders = {
            folder
            for folder in num_files
            if folder / HEADER in tags
            or (
                folder / JOURNAL in tags
                and (folder / "audio" in num_files or folder / "minutes.json" in tags)
            )
        }

        def stamp(folder: PurePosixPath, name: str) -> str:
            return f"{tags.get(folder / name, '-')}+{num_files[folder / PARTS / name]}"

        return [
            StoredMeeting(
                str(folder),
                " ".join(stamp(folder, name) for name in STAMPED),
                folder / "audio" in num_files,
            )
            for folder in sorted(folders)
            if folders.isdisjoint(folder.parents)
        ]

    def read(self, key: str, name: str) -> bytes | None:
        data = self._bucket.read(self._name(key, name))
        if data and name == JOURNAL:
            return with_parts(name, data, lambda part: self.read(key, part))
        return data

    def create(self, key: str, header: Header) -> MeetingFolder:
        return WorkingCopy.create(self._bucket, self._folder(key), header, self._is_up)

    def open(self, key: str) -> MeetingFolder:
        return WorkingCopy.open(self._bucket, self._existing(key))

    def move(self, key: str, new_key: str) -> None:
        """The journal and the header go last, so a folder that is listed has all the rest."""
        old, new = self._existing(key), self._folder(new_key)
        lease = Lease(self._bucket, old, secrets.token_hex(16))
        lease.take()
        try:
            last = {JOURNAL: 1, HEADER: 2, LOCK: 3}
            names = sorted(self._bucket.list(old), key=lambda name: last.get(name, 0))
            if (header := self.read(new_key, HEADER)) is None:
                for name in (name for name in names if name != LOCK):
                    lease.confirm()
                    self._bucket.copy(f"{old}/{name}", f"{new}/{name}")
            elif old == new or header != self.read(key, HEADER):
                raise MeetingError(f"{self.location(new_key)} is in use, and is never overwritten")
            lease.renew()
            self._bucket.delete([f"{old}/{name}" for name in names])
        finally:
            with contextlib.suppress(StoreError, LeaseLost):
                lease.release()

    @property
    def _is_up(self) -> bool:
        return time.monotonic() >= self._down_until_s

    def _name(self, *names: str) -> str:
        return "/".join(PurePosixPath(self._root, *names).parts)

    def _folder(self, key: str) -> str:
        if not (folder := self._name(key)):
            raise MeetingError(f"{self._bucket.url} is a bucket: name a meeting's folder in it")
        return folder

    def _existing(self, key: str) -> str:
        """Return a meeting's folder, once the store has whatever this machine kept of it."""
        folder = self._folder(key)
        for copy in WorkingCopy.left_under(self._bucket, folder):
            with contextlib.suppress(LeaseLost):
                copy.close()
        if not any(self._bucket.quick.read(f"{folder}/{name}") for name in (HEADER, LOCK, JOURNAL)):
            raise MeetingError(f"{self.location(key)} is not a meeting folder: it has no {HEADER}")
        return folder


def open_store(location: str | os.PathLike[str]) -> Store:
    """Return the store at a path or a URL. Nothing is read or written yet."""
    if remote := _parse_url(location):
        return RemoteStore(*remote)
    return LocalStore(Path(location))


def locate(location: str | os.PathLike[str]) -> tuple[Store, str]:
    """Return the store and the key of the one meeting at a path or a URL."""
    if remote := _parse_url(location):
        root, _, key = remote[1].rpartition("/")
        return RemoteStore(remote[0], root), key
    path = Path(location).expanduser().absolute()
    return LocalStore(path.parent), path.name


def _parse_url(location: str | os.PathLike[str]) -> tuple[Bucket, str] | None:
    """A URL that is refused is not repeated, as it may hold a key. `Path` drops one slash."""
    text = os.fspath(location)
    if not re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", text):
        return None
    if not (url := re.fullmatch(r"(s3|gs|az)://?([\w.-]+)(/[^?]*)?", text)):
        raise MeetingError(
            "meetings are kept in a directory, or at s3://, gs:// or az://BUCKET/FOLDER, "
            "with the endpoint and the keys in the environment"
        )
    return Bucket(f"{url[1]}://{url[2]}"), "/".join(PurePosixPath((url[3] or "").strip("/")).parts)
