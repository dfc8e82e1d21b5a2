import logging

import pytest

from tests.support.conversations import calls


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
