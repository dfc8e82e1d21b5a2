import os
import subprocess
import sys

import aiohttp
import pytest

from livekit_vibeasr import private_server
from livekit_vibeasr.client.servers import Endpoint
from livekit_vibeasr.core.protocol import STREAM_PATH
from livekit_vibeasr.engines.base import ModelError


@pytest.fixture
def loader(tmp_path, monkeypatch, pytestconfig):
    """Replace the body of `load_engine` in every Python that the test starts."""

    def replace(body):
        (tmp_path / "sitecustomize.py").write_text(
            "import os, sys, time\n"
            "from livekit_vibeasr.engines import load\n"
            "from tests.support.fake_model import serve_fake\n"
            f"def load_engine(placement): model = placement.model; {body}\n"
            "serve_fake(load_engine)\n"
        )
        for folder in (pytestconfig.rootpath, tmp_path):
            monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    return replace


def test_a_given_server_is_left_alone(monkeypatch, loader):
    loader("os._exit(9)")
    monkeypatch.setenv("VIBEASR_URL", "ws://gpu:8765")
    before = dict(os.environ)

    with private_server():
        assert os.environ == before


async def test_a_model_gets_its_own_server_and_key_for_the_block(monkeypatch, loader, capfd):
    loader(
        "print('fetching', model, sys.argv[-1], flush=True); "
        "from tests.support.tones import ToneEngine; return ToneEngine()"
    )
    monkeypatch.setenv("VIBEASR_URL", "ws://gpu:8765")
    before = dict(os.environ)

    async with aiohttp.ClientSession() as session:
        with private_server("a/b", offline_model="none"):
            server = Endpoint.resolve()
            assert server.url.host == "127.0.0.1"
            assert (await session.get(server.at(STREAM_PATH))).status == 401
            async with session.ws_connect(server.at(STREAM_PATH), headers=server.headers):
                pass
        with pytest.raises(aiohttp.ClientConnectionError):
            await session.get(server.at("/health"))

    assert os.environ == before
    out, err = capfd.readouterr()
    assert out == ""
    assert "fetching a/b --offline-model=none" in err
    assert server.api_key not in err


@pytest.mark.parametrize(
    ("body", "cause"),
    [("raise load.ModelError('no such model')", "^no such model$"), ("os._exit(9)", "status 9")],
)
def test_a_server_that_cannot_start_says_why(loader, body, cause):
    loader(body)

    with pytest.raises(ModelError, match=cause), private_server():
        pass

    assert "VIBEASR_URL" not in os.environ


def test_the_server_ends_when_its_parent_is_killed(loader):
    loader("print('loading', flush=True); time.sleep(100)")
    program = "import livekit_vibeasr as vibeasr\nwith vibeasr.private_server(): pass"

    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as parent:
        assert b"loading\n" in parent.stderr
        parent.kill()

        # The server holds this pipe open for as long as it lives.
        assert parent.communicate(timeout=60) == (None, b"")


@pytest.mark.slow
def test_the_miniature_transcribes_through_a_private_server(vibeasr, golden):
    clip = golden / "clips" / "meeting.wav"

    status, out, _ = vibeasr("transcribe", f"Ana={clip}", "--model", golden / "streaming")

    assert status == 0
    assert out.startswith("[00:00] Ana: ")


@pytest.mark.slow
@pytest.mark.usefixtures("data")
def test_the_demo_is_understood_offline_after_a_download(vibeasr, monkeypatch):
    assert vibeasr("download").status == 0
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    status, out, _ = vibeasr("demo")

    assert status == 0
    for name, words in [("Maya", "the launch"), ("John", "Thursday"), ("Clara", "Friday")]:
        assert any(f"] {name}: " in line and words in line for line in out.splitlines())
