import pytest

from tests.support.vibevoice import Spy, load_miniature


@pytest.fixture
async def engine():
    engine = load_miniature()
    yield engine
    await engine.aclose()


@pytest.fixture
def spy(engine):
    return Spy(engine)
