"""The captions page's server gives tokens only to those who have its link."""

import sys

import pytest
from aiohttp.test_utils import TestClient, TestServer
from livekit import api

from examples.captions import serve as captions
from tests.examples.visitor import NAME
from tests.support.livekit_server import LiveKitServer


@pytest.fixture
async def client(monkeypatch):
    for name, value in LiveKitServer("ws://127.0.0.1:1").environment.items():
        monkeypatch.setenv(name, value)
    async with TestClient(TestServer(captions.make_app("standup", "s3cret"))) as client:
        yield client


async def test_a_token_admits_one_named_guest_to_one_room_and_calls_the_transcriber(client):
    response = await client.post("/token", data=NAME, headers={"Authorization": "Bearer s3cret"})
    claims = api.TokenVerifier().verify((await response.json())["token"])
    assert (claims.name, claims.video.room) == (NAME, "standup")
    assert not claims.video.room_admin
    assert [each.agent_name for each in claims.room_config.agents] == ["transcriber"]


@pytest.mark.parametrize("given", ["", "Bearer ", "Bearer guess", "Bearer é"])
@pytest.mark.parametrize("path", ["/token", "/status"])
async def test_nothing_is_given_without_the_links_secret(client, path, given):
    response = await client.post(path, data="Ana", headers={"Authorization": given})
    assert response.status == 403


async def test_nothing_served_holds_the_secret_or_is_open_to_other_pages(client):
    for path in ("/", "/captions.js"):
        response = await client.get(path)
        assert response.ok and "s3cret" not in await response.text()
    assert (await client.get("/serve.py")).status == 404
    assert "Access-Control-Allow-Origin" not in (await client.options("/token")).headers


@pytest.mark.parametrize("name", [" ", "x" * 81])
async def test_a_bad_name_is_refused(client, name):
    response = await client.post("/token", data=name, headers={"Authorization": "Bearer s3cret"})
    assert (response.status, await response.text()) == (400, "Give a name of 1 to 80 characters.")


def test_missing_settings_are_named(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["serve.py"])
    with pytest.raises(SystemExit, match="Set LIVEKIT_URL, LIVEKIT_API_KEY"):
        captions.main()


def test_without_npm_the_page_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(captions, "CLIENT", tmp_path / "absent")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match=r"install Node\.js"):
        captions.install_client()
