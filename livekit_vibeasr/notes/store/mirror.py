"""Copies a meeting's folder from a bucket, and sends its changes back in rounds.

- A round lists the objects, renews the lease, and writes only over what it listed. So a holder
  that has lost the lease cannot overwrite what the next one wrote.
- Takes go first, and then the other files from oldest to newest. Deletions come last. So wherever
  a round stops, no file in the store promises more than the others hold.
"""

import contextlib
import os
import re
import time
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import BaseModel

from ...files import open_private, sync
from .bucket import Bucket, WriteConflict
from .folder import HEADER, JOURNAL, LOCK, MeetingError
from .lease import Lease
from .parts import PARTS, part_name

MAX_PARTS = 60
"""A growing file is sent whole after this many parts, which bounds what a reader must fetch."""
_NUM_THREADS = 8
_UNSENT = re.compile(r"\.lock|\..+\.draft-.+")


def _is_take(name: str) -> bool:
    return name.endswith(".flac")


def _grows(name: str) -> bool:
    return name == JOURNAL or _is_take(name)


def file_stamp(stat: os.stat_result) -> str:
    return f"{stat.st_ino}:{stat.st_mtime_ns}:{stat.st_size}"


class SentFile(BaseModel):
    """What the store has of a file: its first `size` bytes, in the objects with these `tags`."""

    stamp: str
    size: int
    crc: int
    tags: dict[str, str]


class Ledger(BaseModel):
    """What a later process needs in order to finish sending a copy.

    Attributes:
        folder: Where the meeting is in the bucket.
        name: The local folder's name. It is None while that folder is being filled or removed.
        sent_at: When the last complete round began.
        was_closed: Its holder came to an end, and was not killed.
    """

    bucket: str
    folder: str
    name: str | None = None
    sent_at: float = 0.0
    was_closed: bool = False
    files: dict[str, SentFile] = {}


class Mirror:
    """One local folder and its place in a bucket. It keeps the ledger of what is there."""

    def __init__(self, bucket: Bucket, path: Path, ledger: Ledger, token: str) -> None:
        self._bucket = bucket
        self.path = path
        self.ledger = ledger
        self.lease = Lease(bucket, ledger.folder, token)

    def fetch(self) -> None:
        def fetch(name: str) -> None:
            if (data := self._bucket.read(f"{self.ledger.folder}/{name}")) is None:
                return  # Some tools store a marker for each folder.
            path = self.path / name
            for parent in reversed(Path(name).parents):
                (self.path / parent).mkdir(mode=0o700, exist_ok=True)
            with open(path, "xb", opener=open_private) as file:
                file.write(data)
                sync(file)
            self.ledger.files[name] = SentFile(
                stamp=file_stamp(path.stat()),
                size=len(data),
                crc=zlib.crc32(data),
                tags={name: tags[name]},
            )

        tags = self._bucket.list(self.ledger.folder)
        _in_parallel(fetch, tags.keys() - {LOCK})

    def send(self, *, exactly: bool) -> None:
        """Send what has changed. If `exactly`, leave no parts, and nothing that was deleted."""
        try:
            self._send_round(exactly)
        except WriteConflict:  # Either the lease is lost, or a retried write had already landed.
            self._send_round(exactly)

    def _send_round(self, exactly: bool) -> None:
        ledger, started_at, files = self.ledger, time.time(), self._scan()
        if HEADER not in files and JOURNAL not in files:
            raise MeetingError(f"{self.path} was removed while it was in use")
        if ledger.files:
            self.lease.confirm()
        else:
            self.lease.claim()
        tags = self._bucket.list(ledger.folder)
        self.lease.renew()

        def send(name: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                self._send_file(name, files[name], tags, exactly)

        takes = {name for name in files if _is_take(name)}
        _in_parallel(send, takes)
        for name in sorted(files.keys() - takes, key=lambda name: (files[name].st_mtime_ns, name)):
            send(name)
        self._delete_leftovers(files.keys() if exactly else files.keys() | ledger.files, tags)
        ledger.sent_at = started_at

    def _scan(self) -> dict[str, os.stat_result]:
        """The journal is measured before audio/ is listed, so it names no take that is missed."""
        files = {}
        for parent, _, names in os.walk(self.path, onerror=_raise_unless_gone):
            for path in (Path(parent, name) for name in names if not _UNSENT.fullmatch(name)):
                with contextlib.suppress(FileNotFoundError):
                    files[path.relative_to(self.path).as_posix()] = path.stat()
        return files

    def _send_file(
        self, name: str, stat: os.stat_result, tags: dict[str, str], whole: bool
    ) -> None:
        sent = self.ledger.files.get(name)
        if sent and (not sent.tags.items() <= tags.items() or (whole and len(sent.tags) > 1)):
            sent = None
        if sent and sent.stamp == file_stamp(stat):
            return
        with (self.path / name).open("rb") as file:
            # The journal keeps its scanned size, so that it names no take that is missed.
            if name != JOURNAL:
                stat = os.fstat(file.fileno())
            data = file.read(stat.st_size)
        target, start, crc, earlier = name, 0, 0, {}
        if (
            sent
            and _grows(name)
            and not whole
            and len(sent.tags) <= MAX_PARTS
            and len(data) > sent.size
            and zlib.crc32(memoryview(data)[: sent.size]) == sent.crc
        ):
            start, crc, earlier = sent.size, sent.crc, sent.tags
            target = part_name(name, start, crc)
        self.lease.confirm()
        tag = self._bucket.put_over_tag(
            f"{self.ledger.folder}/{target}", data[start:], tags.get(target)
        )
        self.ledger.files[name] = SentFile(
            stamp=file_stamp(stat),
            size=len(data),
            crc=zlib.crc32(data[start:], crc),
            tags=earlier | {target: tag},
        )

    def _delete_leftovers(self, kept: Iterable[str], tags: dict[str, str]) -> None:
        """An object that someone else has put in the folder meanwhile is left alone."""
        files, kept = self.ledger.files, set(kept)
        needed = {each for name in kept & files.keys() for each in files[name].tags}
        ours = (
            name
            for name in tags
            if name in files or name.startswith((f"{PARTS}/", "audio/", "progress/"))
        )
        if unwanted := [name for name in ours if name not in needed | kept]:
            self.lease.renew()
            self._bucket.delete([f"{self.ledger.folder}/{name}" for name in unwanted])
        for name in files.keys() - kept:
            del files[name]

    def unsent_recording_s(self) -> float:
        """How long the journal or a take went on growing after the last complete round."""
        sizes = {name: sent.size for name, sent in self.ledger.files.items()}
        grown_at = (
            stat.st_mtime
            for name, stat in self._scan().items()
            if _grows(name) and stat.st_size > sizes.get(name, 0)
        )
        return max(grown_at, default=0.0) - self.ledger.sent_at


def _raise_unless_gone(error: OSError) -> None:
    """A folder that could not be listed must not pass for an empty one, or the store's would go."""
    if not isinstance(error, FileNotFoundError):
        raise error


def _in_parallel(work: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(_NUM_THREADS) as pool:
        list(pool.map(work, names))
