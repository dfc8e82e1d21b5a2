import asyncio
import errno
import os
from types import SimpleNamespace

import pytest
from aiohttp import web

from livekit_vibeasr.cli import main
from livekit_vibeasr.notes.recording import outages, takes, writer
from tests.notes.support import receiving, serving
from tests.support.serving import limit_retries
from tests.support.tones import LoudnessVAD


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    limit_retries(monkeypatch, 1)
    monkeypatch.setattr(outages, "STOPPED_S", 1000)  # A busy machine can starve a test for long.
    for name in ("OFFLINE_URL", "WEBHOOK_URL", "WEBHOOK_SECRET", "LLM_URL", "LLM_MODEL"):
        monkeypatch.delenv(f"VIBEASR_{name}", raising=False)


@pytest.fixture
async def server():
    async with serving() as server:
        yield server


@pytest.fixture
def command(monkeypatch, capfd):
    """Run `vibeasr` beside this test's server."""
    monkeypatch.setattr("livekit_vibeasr.stt.plugin.DefaultVAD", LoudnessVAD)

    async def run(*args):
        capfd.readouterr()
        status = await asyncio.to_thread(main, [str(arg) for arg in args])
        return SimpleNamespace(status=status, **capfd.readouterr()._asdict())

    return run


@pytest.fixture
async def hook():
    """A webhook that answers with its `statuses`, and then with 200."""
    hook = SimpleNamespace(statuses=[], posts=[])

    async def handle(request):
        hook.posts.append((request.headers, await request.read()))
        return web.Response(status=hook.statuses.pop(0) if hook.statuses else 200)

    async with receiving(handle) as url:
        hook.url = f"{url}/secret-path"
        yield hook


@pytest.fixture
def disk(monkeypatch):
    """While it is `full`, the recorder's files take a few bytes of each write, then fail."""
    disk = SimpleNamespace(full=False, journal_refused=False)

    def opening(*args, **options):
        file = open(*args, **options)  # noqa: SIM115
        write = file.write

        def fill(data):
            if not disk.full:
                return write(data)
            if file.tell() % 64 and "a" in args[1]:
                return write(data[: -file.tell() % 64])
            disk.journal_refused |= "a" in args[1]
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        file.write = fill
        return file

    monkeypatch.setattr(takes, "open", opening, raising=False)
    monkeypatch.setattr(writer, "PERIOD_S", 0.01)
    monkeypatch.setattr(writer, "RETRY_S", 0.0)
    return disk
