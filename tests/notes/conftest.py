import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web

from livekit_vibeasr.cli import main
from livekit_vibeasr.notes import webhook
from tests.notes.support import receiving, serving
from tests.support.serving import limit_retries
from tests.support.tones import LoudnessVAD


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    limit_retries(monkeypatch, 1)
    monkeypatch.setattr(webhook, "RETRY_S", (0.01,))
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
