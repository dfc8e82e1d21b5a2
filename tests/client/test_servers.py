"""Each server gets its own key, and an error names the setting that holds it."""

import os

import pytest
from livekit.agents import APIStatusError

from livekit_vibeasr.client.offline import list_models
from livekit_vibeasr.client.servers import Endpoint, private_environment
from tests.support.serving import serve
from tests.support.tones import ToneEngine

REMOTE = "ws://gpu:8765"


@pytest.fixture(autouse=True)
def no_offline_server(monkeypatch):
    for name in ("VIBEASR_OFFLINE_URL", "VIBEASR_OFFLINE_API_KEY"):
        monkeypatch.delenv(name, raising=False)


def test_the_offline_server_takes_its_own_key_or_else_the_live_one(monkeypatch):
    live = Endpoint.resolve("ws://live", "live-key")

    assert Endpoint.offline(None, live) is None
    assert Endpoint.offline(REMOTE, live).api_key == "live-key"
    monkeypatch.setenv("VIBEASR_OFFLINE_API_KEY", "own-key")
    assert Endpoint.offline(REMOTE, live).api_key == "own-key"


@pytest.mark.parametrize("users_key", ["users-key", None])
def test_a_private_servers_key_goes_to_no_other_server(users_key, monkeypatch):
    if users_key:
        monkeypatch.setenv("VIBEASR_API_KEY", users_key)
    for port in (4000, 4001):  # One block inside another.
        for name, value in private_environment(f"ws://127.0.0.1:{port}", f"key-{port}").items():
            monkeypatch.setenv(name, value)

    private = Endpoint.resolve()
    assert private.api_key == os.environ["VIBEASR_API_KEY"] == "key-4001"
    assert Endpoint.resolve("http://127.0.0.1:4001").api_key == "key-4001"
    assert Endpoint.offline(REMOTE, private).api_key == users_key
    assert Endpoint.resolve(REMOTE).api_key == users_key


def test_a_key_in_the_offline_servers_url_is_sent_to_its_own_variable():
    with pytest.raises(ValueError, match="any key in VIBEASR_OFFLINE_API_KEY"):
        Endpoint.offline("ws://me:key@gpu:8765")


async def test_a_refusal_by_the_offline_server_names_its_own_variable():
    async with serve(ToneEngine(), api_key="right") as server:
        with pytest.raises(APIStatusError, match="VIBEASR_OFFLINE_API_KEY"):
            await list_models(Endpoint.offline(server.url))
