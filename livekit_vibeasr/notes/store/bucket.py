"""A bucket of an object store, through obstore. Its errors are one line each, and hold no key."""

import contextlib
import functools
import mimetypes
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from .folder import MeetingError

if TYPE_CHECKING:
    from obstore import ObjectMeta, PutMode, UpdateVersion
    from obstore.store import ObjectStore

QUICK_S = 3.0
"""The limit on a request for the lease, so that an outage is noticed at once."""
TRANSFER_S = 120.0
"""The limit on any other. The largest file is the mix, at 18 MB an hour."""

_OUTAGE = re.compile(r"HTTP error: (?!builder)|status code: (5\d\d|408|429)")
_ENDPOINTS = re.compile(r"AWS_ENDPOINT(_URL(_S3)?)?|AZURE_STORAGE_ENDPOINT")
_HEADER_VALUES = re.compile(
    r"AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|(DEFAULT_)?REGION)"
)
_INSTANCE_CREDENTIALS = re.compile(r"/latest/api/token|/computeMetadata/|/metadata/identity/")


class StoreError(OSError):
    """A request to an object store failed."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.strerror = message


class StoreDown(StoreError):
    """The store did not answer, or answered that it is failing."""


class WriteConflict(StoreError):
    """The object is not the one that the write was meant to replace."""


@dataclass(frozen=True)
class StoredObject:
    """One version of an object. Its `data` is there only if it was fetched."""

    e_tag: str
    version: str | None
    modified_at: datetime
    data: bytes = b""

    @property
    def condition(self) -> "UpdateVersion":
        if self.version:
            return {"e_tag": self.e_tag, "version": self.version}
        return {"e_tag": self.e_tag}


def _object(meta: "ObjectMeta", data: bytes = b"") -> StoredObject:
    return StoredObject(meta["e_tag"] or "", meta["version"], meta["last_modified"], data)


def _tag(e_tag: str | None) -> str:
    """Some stores quote a tag in a header, but not in a listing."""
    return (e_tag or "").strip('"')


def _check_environment() -> None:
    """obstore panics, without naming the variable, on a value that cannot go into a request."""
    for name, value in os.environ.items():
        if _ENDPOINTS.fullmatch(name) and not re.fullmatch(r"https?://\S+", value):
            raise MeetingError(f"{name} must be a URL that starts with https:// or http://")
        if _HEADER_VALUES.fullmatch(name) and not re.fullmatch(r"[!-~]*", value):
            raise MeetingError(f"{name} has a space, a line break or a stray character: remove it")


def _connect(url: str, timeout_s: float) -> "ObjectStore":
    from obstore.store import from_url

    quick = timedelta(seconds=QUICK_S)
    return from_url(
        url,
        client_options={
            "allow_http": True,  # Only an endpoint that is given as http:// is reached that way.
            "connect_timeout": quick,
            "timeout": timedelta(seconds=timeout_s),
        },
        retry_config={"max_retries": 2, "retry_timeout": quick},
    )


class Bucket:
    """Reads and writes objects by their whole names.

    Args:
        url: The scheme and the bucket, such as `s3://minutes`. The environment has the rest.
    """

    def __init__(self, url: str, timeout_s: float = TRANSFER_S) -> None:
        try:
            from obstore import exceptions
        except ImportError:
            raise MeetingError(f"{url} needs an extra: install livekit-vibeasr[storage]") from None
        _check_environment()
        self.url = url
        self._errors = exceptions
        with self._translating():
            self._client = _connect(url, timeout_s)

    @functools.cached_property
    def quick(self) -> "Bucket":
        return Bucket(self.url, QUICK_S)

    def list(self, folder: str) -> dict[str, str]:
        """Return the tag of every object below a folder, by its name within the folder."""
        prefix = f"{folder}/" if folder else ""
        with self._translating():
            found = self._client.list(folder or None).collect()
        return {
            each["path"].removeprefix(prefix): _tag(each["e_tag"])
            for each in found
            if each["path"].startswith(prefix)
        }

    def get(self, name: str) -> StoredObject | None:
        with self._translating(), contextlib.suppress(FileNotFoundError):
            result = self._client.get(name)
            return _object(result.meta, bytes(result.bytes()))
        return None

    def read(self, name: str) -> bytes | None:
        return found.data if (found := self.get(name)) else None

    def put(self, name: str, data: bytes, over: StoredObject | None) -> str:
        """Replace one version of an object, or with None create it. Return the new tag."""
        mode: PutMode = over.condition if over else "create"
        kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
        with self._translating():
            result = self._client.put(
                name, data, mode=mode, use_multipart=False, attributes={"Content-Type": kind}
            )
        return _tag(result["e_tag"])

    def put_over_tag(self, name: str, data: bytes, tag: str | None) -> str:
        """Like `put`, with a tag from a listing, which lacks the version that Google requires."""
        if tag is None:
            return self.put(name, data, None)
        with self._translating():
            current = _object(self._client.head(name))
        if _tag(current.e_tag) != tag:
            raise WriteConflict(f"{self.url}/{name} was changed by another process")
        return self.put(name, data, current)

    def copy(self, name: str, new_name: str) -> None:
        with self._translating():
            self._client.copy(name, new_name)

    def delete(self, names: Sequence[str]) -> None:
        with self._translating():
            self._client.delete(names)

    def check(self, folder: str) -> None:
        """Try every kind of request, and see that the store keeps the conditions of a write."""
        name = f"{folder}/.check-{secrets.token_hex(8)}".lstrip("/")
        self.put(name, b"1", None)
        try:
            self.list(name)  # Nothing is below it, so this is quick in a full bucket too.
            first = self.get(name)
            self.put(name, b"2", first)
            for over in (None, first):
                with contextlib.suppress(WriteConflict):
                    self.put(name, b"3", over)
                    raise StoreError(f"{self.url} ignores If-Match or If-None-Match on a write")
        finally:
            self.delete([name])

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        """A store's own message can repeat the access key, so only its code is passed on."""
        errors = self._errors
        try:
            yield
        except (errors.AlreadyExistsError, errors.PreconditionError):
            raise WriteConflict(f"an object in {self.url} was changed by another process") from None
        except (errors.BaseError, FileNotFoundError) as error:
            text = str(error)
            if _INSTANCE_CREDENTIALS.search(text):
                raise StoreError(f"there are no credentials for {self.url}") from None
            if code := re.search(r"<Code>(\w+)</Code>", text):
                cause = code[1]
            else:
                last_clause = text.partition("\n")[0].rpartition(" - ")[2]
                cause = re.sub(r"\?\S*|(?<=//)\S*@|<.*", "", last_clause)
            if _OUTAGE.search(text):
                raise StoreDown(f"{self.url} is not answering ({cause})") from None
            raise StoreError(f"{self.url} refused a request ({cause})") from None
