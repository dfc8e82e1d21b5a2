"""The local copy of a meeting in an object store, from when it is opened until it is all sent."""

import contextlib
import logging
import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import ValidationError

from ...files import write_files
from . import lease
from .bucket import Bucket, StoreDown, StoreError
from .folder import FORGETTING, LOCK, MeetingError, MeetingFolder
from .lease import LeaseLost
from .mirror import Ledger, Mirror
from .schema import Header

logger = logging.getLogger(__name__)

SEND_EVERY_S = 5.0
MAX_LOSS_S = 30.0
"""The most recording that is dropped from a killed holder's copy once another has taken over."""
PATIENCE_S = 120.0
"""How long closing a meeting waits for a store that is down, as the disk may go with the worker."""
_LEDGER = "ledger.json"


def spool_directory() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return Path(os.environ.get("VIBEASR_SPOOL_DIR") or f"{state}/vibeasr").expanduser().absolute()


class WorkingCopy:
    """A directory in the spool, with a meeting's folder and its ledger, locked until `close`.

    The directory's name is the lease's token, so whoever finds it after a kill has the lease too.

    Args:
        folder: Where a new copy's meeting is in the bucket. A copy that was left has its ledger.
    """

    def __init__(self, bucket: Bucket, home: Path, folder: str | None = None) -> None:
        self._bucket = bucket
        self._home = home
        self._lock = FileLock(home / LOCK, mode=0o600, thread_local=False)
        self._lock.acquire(blocking=False)
        ledger = Ledger(bucket=bucket.url, folder=folder) if folder else _read_ledger(home)
        self.path = home / (ledger.name or ledger.folder.rpartition("/")[2])
        self._ledger = ledger
        self._mirror = Mirror(bucket, self.path, ledger, home.name)
        self._was_killed = not (folder or ledger.was_closed)
        self._is_behind = False
        self._sending = threading.Lock()
        self._closing = threading.Event()
        self._threads: list[threading.Thread] = []
        self._repeat(self._renew, lease.RENEW_S, lease.RENEW_S)

    @property
    def url(self) -> str:
        return f"{self._bucket.url}/{self._ledger.folder}"

    @classmethod
    def create(cls, bucket: Bucket, folder: str, header: Header, is_up: bool) -> "RemoteFolder":
        with cls._filling(bucket, folder) as copy:
            try:
                if is_up:
                    copy._mirror.lease.claim()
            except LeaseLost:
                raise MeetingError(
                    f"{copy.url} is in use, and is never overwritten: name a new folder"
                ) from None
            except StoreError:
                pass  # The meeting is recorded all the same, and each round tries again.
            return RemoteFolder.create(copy.path, header).kept_by(copy)

    @classmethod
    def open(cls, bucket: Bucket, folder: str) -> "RemoteFolder":
        with cls._filling(bucket, folder) as copy:
            copy._mirror.lease.take()
            copy._mirror.fetch()
            meeting = RemoteFolder.open(copy.path).kept_by(copy)
            if not (meeting.path / "minutes.json").exists():  # A store has no empty folders.
                meeting.audio_path.mkdir(mode=0o700, exist_ok=True)
            return meeting

    @classmethod
    def left_under(cls, bucket: Bucket, folder: str) -> Iterator[Self]:
        """Yield this machine's copies of meetings at or below a folder, which nobody holds."""
        for file in spool_directory().glob(f"*/{_LEDGER}"):
            try:
                ledger = _read_ledger(file.parent)
                is_below = not folder or f"{ledger.folder}/".startswith(f"{folder}/")
                if ledger.bucket == bucket.url and is_below:
                    yield cls(bucket, file.parent)
            except (Timeout, FileNotFoundError):
                pass
            except ValidationError:
                logger.warning("%s is damaged, so the meeting beside it cannot be sent", file)

    @classmethod
    @contextlib.contextmanager
    def _filling(cls, bucket: Bucket, folder: str) -> Iterator[Self]:
        """Yield an empty copy. It is sent from the block's end on, or dropped if that fails."""
        spool_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        (home := spool_directory() / secrets.token_hex(16)).mkdir(mode=0o700)
        copy = cls(bucket, home, folder)
        try:
            copy._save_ledger()
            yield copy
            copy._ledger.name, copy._ledger.sent_at = copy.path.name, time.time()
            copy._save_ledger()
        except BaseException:
            copy._remove()
            raise
        copy._repeat(copy._send_in_background, 0.0, SEND_EVERY_S)

    def flush(self) -> None:
        self._send(exactly=True)

    def close(self, patience_s: float = 0.0) -> None:
        """Make the store equal to the copy, and remove the copy. If the store fails, keep it."""
        self._ledger.was_closed = not self._was_killed
        try:
            if self._ledger.name:
                self._flush_by(time.monotonic() + patience_s)
        except MeetingError:
            self._remove()
            raise
        except OSError as error:
            raise StoreError(
                f"{error.strerror}: the meeting waits in {self.path}, and "
                "`vibeasr minutes --pending` on this machine sends it"
            ) from None
        else:
            self._remove()
        finally:
            self._stop()
            self._lock.release()

    def _flush_by(self, deadline_s: float) -> None:
        while True:
            try:
                return self.flush()
            except StoreDown:
                if time.monotonic() >= deadline_s:
                    raise
            time.sleep(lease.RENEW_S)

    def _stop(self) -> None:
        self._closing.set()
        for thread in self._threads:
            thread.join()

    def _remove(self) -> None:
        """The ledger changes first: sending a half-removed copy would delete from the store."""
        self._stop()
        self._ledger.name = None
        try:
            self._save_ledger()
        except OSError:
            (self._home / _LEDGER).unlink(missing_ok=True)
        with contextlib.suppress(StoreError, LeaseLost):  # A lease that is not released runs out.
            self._mirror.lease.release()
        for folder in (*self._home.glob("*/"), self._home):  # A kill leaves the ledger to be found.
            shutil.rmtree(folder, ignore_errors=True)
        self._lock.release()

    def _repeat(self, work: Callable[[], None], first_s: float, every_s: float) -> None:
        def run() -> None:
            wait_s = first_s
            while not self._closing.wait(wait_s):
                work()
                wait_s = every_s

        self._threads.append(threading.Thread(target=run, name="vibeasr-store", daemon=True))
        self._threads[-1].start()

    def _renew(self) -> None:
        with contextlib.suppress(StoreError, LeaseLost):  # The next round reports it.
            self._mirror.lease.renew()

    def _send_in_background(self) -> None:
        try:
            self._send(exactly=False)
        except (OSError, MeetingError) as error:
            if not self._is_behind:
                logger.warning("For now, %s is only on this machine's disk: %s", self.url, error)
            self._is_behind = True
        else:
            if self._is_behind:
                logger.info("%s is up to date again", self.url)
            self._is_behind = False

    def _send(self, *, exactly: bool) -> None:
        with self._sending:
            try:
                self._mirror.send(exactly=exactly)
            except LeaseLost:
                if (self.path / FORGETTING).exists():  # An erasure rewrote it: nothing is new.
                    raise
                max_loss_s = MAX_LOSS_S if self._was_killed else 0.0
                if self._ledger.files and self._mirror.unsent_recording_s() <= max_loss_s:
                    raise
                self._become_another_meeting()
                self._mirror.send(exactly=exactly)
            finally:
                with contextlib.suppress(OSError):  # With an old ledger, files are sent again.
                    self._save_ledger()

    def _become_another_meeting(self) -> None:
        """Keep a recording that the new holder lacks, without touching that holder's work."""
        taken, ledger = self.url, self._ledger
        ledger.folder, ledger.files = f"{ledger.folder}-{secrets.token_hex(2)}", {}
        self._mirror = Mirror(self._bucket, self.path, ledger, self._home.name)
        logger.error("Another process took %s over, so this recording is in %s", taken, self.url)

    def _save_ledger(self) -> None:
        write_files({self._home / _LEDGER: self._ledger.model_dump_json().encode()})


def _read_ledger(home: Path) -> Ledger:
    return Ledger.model_validate_json((home / _LEDGER).read_bytes())


class RemoteFolder(MeetingFolder):
    """An open meeting of an object store. Its `path` is the working copy's."""

    _copy: WorkingCopy | None = None

    def kept_by(self, copy: WorkingCopy) -> Self:
        self._copy, self.location = copy, copy.url
        return self

    def flush(self) -> None:
        if self._copy:
            self._copy.flush()
            self.location = self._copy.url

    def close(self) -> None:
        copy, self._copy = self._copy, None
        super().close()
        if copy:
            try:
                copy.close(PATIENCE_S)
            finally:
                self.location = copy.url
