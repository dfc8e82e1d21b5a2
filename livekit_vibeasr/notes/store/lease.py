"""The lock on a meeting in an object store: an object that its holder keeps rewriting."""

import secrets
import threading
import time
from datetime import UTC, datetime

from .bucket import Bucket, StoredObject, WriteConflict
from .folder import HEADER, LOCK, MeetingBusy, MeetingError

RENEW_S = 2.5
STALE_S = 10.0
"""A lease of this age is watched for as long again, and is taken if it has not changed.

The age alone would not do: clocks differ, and after an outage every lease is old.
"""


class LeaseLost(MeetingError):
    """Another process has taken the meeting over."""


class Lease:
    """One holder's claim on a folder. The object holds its token, and is empty while it is free."""

    def __init__(self, bucket: Bucket, folder: str, token: str) -> None:
        self._bucket = bucket.quick
        self._folder = folder
        self._name = f"{folder}/{LOCK}"
        self._url = f"{bucket.url}/{folder}"
        self._token = token.encode()
        self._renewed_s = -float("inf")
        self._writing = threading.Lock()

    def take(self) -> None:
        """Take the lease on a meeting that exists."""
        busy = MeetingBusy(
            f"another process is recording {self._url}, or writing its minutes: wait for it"
        )
        found = self._bucket.get(self._name)
        if found and found.data:
            if (datetime.now(UTC) - found.modified_at).total_seconds() < STALE_S:
                raise busy
            time.sleep(STALE_S)
        try:
            self._write(found)
        except WriteConflict:
            if not self._is_mine(self._bucket.get(self._name)):  # A retry conflicts with itself.
                raise busy from None

    def claim(self) -> None:
        """Take the lease on a new meeting, or renew it if an earlier attempt got through."""
        if self._bucket.get(self._name) or self._bucket.get(f"{self._folder}/{HEADER}"):
            self.renew()
        else:
            self._write(None)

    def renew(self) -> None:
        with self._writing:
            self._write(self._held())

    def confirm(self) -> None:
        """Renew the lease, unless it is so fresh that nobody can have taken it."""
        if time.monotonic() - self._renewed_s > STALE_S / 2:
            self.renew()

    def release(self) -> None:
        with self._writing:
            self._bucket.put(self._name, b"", self._held())

    def _held(self) -> StoredObject | None:
        """The token decides, and not the tag, as a write can land although its answer is lost."""
        if not self._is_mine(found := self._bucket.get(self._name)):
            raise LeaseLost(f"another process has taken {self._url} over")
        return found

    def _is_mine(self, found: StoredObject | None) -> bool:
        return found is not None and found.data.startswith(self._token)

    def _write(self, over: StoredObject | None) -> None:
        started_s = time.monotonic()
        # A tag is a digest of the content, so each renewal must differ from the last.
        self._bucket.put(self._name, b"%s %s" % (self._token, secrets.token_hex(8).encode()), over)
        self._renewed_s = started_s
