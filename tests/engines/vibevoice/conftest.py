import pytest

from tests.support.vibevoice import Spy, load_miniature, load_offline_miniature


@pytest.fixture
async def engine():
    engine = load_miniature()
    yield engine
    await engine.aclose()


@pytest.fixture
async def offline():
    engine = load_offline_miniature()
    yield engine
    await engine.aclose()


@pytest.fixture
def spy(engine):
    return Spy(engine)
