import asyncio
import logging

import pytest

from tests.support.conversations import calls
from tests.support.virtual_time import VirtualTimeLoop


def pytest_asyncio_loop_factories(item):
    """A scripted call runs in virtual time. Tests with audio or a real room need the real clock."""
    if "new_call" in item.fixturenames:
        return {"virtual": VirtualTimeLoop}
    return {"real": asyncio.new_event_loop}


@pytest.fixture
async def new_call(caplog, request):
    """Events and tasks swallow exceptions, so an error in the log fails the test."""
    async with calls() as make:
        yield make
    errors = [r.getMessage() for r in caplog.get_records("call") if r.levelno >= logging.ERROR]
    assert not errors or "expects_errors" in request.fixturenames


@pytest.fixture
def expects_errors():
    """Lets a test log errors."""


@pytest.fixture
async def call(new_call):
    """Ana, Ben and Carla, with an agent called Nova."""
    return await new_call().start()
