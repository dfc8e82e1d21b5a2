import pytest

from tests.notes.minutes.meeting import Replier
from tests.notes.support import finish, recorded, serving

from .support import NOTES, OPTIONS, STORED, TALK, copy_of, hear

_finished = {"0.1.0": STORED}


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
async def server():
    async with serving(hear) as server:
        yield server


@pytest.fixture
def root(tmp_path):
    return tmp_path / "meetings"


@pytest.fixture
async def new(server, root, tmp_path_factory):
    """The folder of a finished meeting with notes, under `root`."""
    if "new" not in _finished:
        folder = await recorded(server.url, tmp_path_factory.mktemp("new"), TALK, **OPTIONS)
        await finish(server.url, folder, llm=Replier(NOTES))
        _finished["new"] = folder
    return copy_of(_finished["new"], root)


@pytest.fixture(params=["new", "0.1.0"])
def folder(request, root):
    """The same meeting, as this release and as the first one stores it."""
    return request.getfixturevalue("new") if request.param == "new" else copy_of(STORED, root)
