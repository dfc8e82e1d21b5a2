"""A folder of an object store for one test, and the faults that can befall it."""

import contextlib
import secrets

import pytest
from obstore.exceptions import GenericError
from obstore.store import MemoryStore

from livekit_vibeasr.notes.store import bucket as product
from livekit_vibeasr.notes.store import lease, working_copy

from .s3_server import BUCKET, Relay, client_of

CONNECT = "livekit_vibeasr.notes.store.bucket._connect"
_connect = product._connect


def refuse(url, _):
    pytest.fail(f"a test that uses {url} needs the `bucket` fixture, or it would reach a cloud")


class ScratchBucket:
    """Set `is_down` for an outage. `before` is called with the name and arguments of a request."""

    def __init__(self, client, relay, monkeypatch, directory):
        self.folder = secrets.token_hex(4)
        self.url = f"s3://{BUCKET}/{self.folder}"
        self.before = lambda *_: None
        self._client, self._relay = client, relay
        self._monkeypatch, self._directory = monkeypatch, directory
        self._is_down = False
        self.use_machine("first")

    def use_machine(self, name):
        """Meetings that are opened from now on have their working copies on another disk."""
        self.spool = self._directory / f"spool-{name}"
        self._monkeypatch.setenv("VIBEASR_SPOOL_DIR", str(self.spool))

    @property
    def is_down(self):
        return self._is_down

    @is_down.setter
    def is_down(self, is_down):
        self._is_down = is_down
        if self._relay:
            self._relay.is_down = is_down

    def files(self, key=""):
        """Return every object below a key, by its name there, but for the leases."""
        prefix = f"{self.folder}/{key}".rstrip("/")
        names = (each["path"] for each in self._client.list(prefix).collect())
        return {
            name.removeprefix(f"{prefix}/"): bytes(self._client.get(name).bytes())
            for name in names
            if not name.endswith("/.lock")
        }

    def upload(self, folder, key):
        for path in (path for path in folder.rglob("*") if path.is_file()):
            self._client.put(f"{self.folder}/{key}/{path.relative_to(folder)}", path.read_bytes())

    def delete(self, name):
        self._client.delete(f"{self.folder}/{name}")

    def connect(self, url, timeout_s):
        return _Watched(_connect(url, timeout_s) if self._relay else self._client, self)

    def on_request(self, name, *args):
        self.before(name, *args)
        if self._is_down and not self._relay:
            raise GenericError("Generic S3 error: HTTP error: error sending request")


class _Watched:
    def __init__(self, client, bucket):
        self._client, self._bucket = client, bucket

    def __getattr__(self, name):
        def request(*args, **options):
            self._bucket.on_request(name, *args)
            return getattr(self._client, name)(*args, **options)

        return request


@contextlib.contextmanager
def open_bucket(monkeypatch, directory, port=None):
    """Yield a `ScratchBucket` on the S3 server at a port, or in memory, with quick rounds."""
    monkeypatch.setattr(working_copy, "SEND_EVERY_S", 0.2)
    monkeypatch.setattr(lease, "RENEW_S", 0.1)
    with Relay(port) if port else contextlib.nullcontext() as relay:
        for name, value in (relay.environment if relay else {}).items():
            monkeypatch.setenv(name, value)
        client = client_of(port) if port else MemoryStore()
        bucket = ScratchBucket(client, relay, monkeypatch, directory)
        monkeypatch.setattr(CONNECT, bucket.connect)
        yield bucket
