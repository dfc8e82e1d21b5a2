import asyncio
import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from .support import buckets
from .support.livekit_server import run_livekit_server
from .support.rooms import open_stage
from .support.s3_server import run_s3_server
from .support.virtual_time import VirtualTimeLoop, follow_the_loop
from .support.voices import WEIGHTS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts its background jobs deaf to Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Parakeet takes 4 GB and half a minute to load, so its tests share one worker."""
    for item in items:
        if hasattr(item.module, "parakeet"):
            item.add_marker(pytest.mark.xdist_group("parakeet"))


def pytest_asyncio_loop_factories(item):
    """Scripted calls run in virtual time, and so do the tests that ask for it."""
    if {"new_call", "virtual_time"} & set(item.fixturenames):
        return {"virtual": VirtualTimeLoop}
    return {"real": asyncio.new_event_loop}


@pytest.fixture
async def virtual_time(monkeypatch):
    """Waiting takes no time. The test may use sockets, but only to servers in its own loop."""
    follow_the_loop(monkeypatch)


@pytest.fixture(autouse=True)
def self_hosted(monkeypatch):
    """Keep the developer's own servers and keys out of every test."""
    for name in list(os.environ):
        if name.startswith(("LIVEKIT_", "AWS_")) or name in ("VIBEASR_URL", "VIBEASR_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(buckets.CONNECT, buckets.refuse)
    monkeypatch.setenv("VIBEASR_VOICE_MODEL", str(WEIGHTS))


@pytest.fixture(scope="session")
def golden():
    return Path(__file__).parent / "golden"


@pytest.fixture(scope="session")
def data():
    """Recorded speech and real model files, which the repository does not hold."""
    if "VIBEASR_TEST_DATA" not in os.environ:
        pytest.skip("VIBEASR_TEST_DATA does not name a folder of speech and model references")
    return Path(os.environ["VIBEASR_TEST_DATA"])


@pytest.fixture(scope="session")
def livekit_server(tmp_path_factory):
    if not shutil.which("livekit-server"):
        pytest.skip("livekit-server is not on PATH")
    with run_livekit_server(tmp_path_factory.mktemp("livekit") / "server.log") as server:
        yield server


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's weed is not on PATH")
    with run_s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.slow)])
def bucket(request, monkeypatch, tmp_path):
    """A `ScratchBucket`, whose `url` is a `directory=`: in memory, and on a real server."""
    port = request.getfixturevalue("s3_port") if request.param == "s3" else None
    with buckets.open_bucket(monkeypatch, tmp_path, port) as bucket:
        yield bucket


@pytest.fixture(params=["local", "server"])
def stage_server(request):
    return request.getfixturevalue("livekit_server") if request.param == "server" else None


@pytest.fixture
async def stage(stage_server):
    """A room with the agent in it: once on local tracks, and once on a real server."""
    async with open_stage(stage_server) as stage:
        yield stage
