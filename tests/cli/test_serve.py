import asyncio
import contextlib
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from livekit_vibeasr.core.protocol import STREAM_PATH, Open
from livekit_vibeasr.engines.plan import Placement
from tests.support.fake_model import serve_fake
from tests.support.serving import free_port
from tests.support.tones import ToneEngine


@pytest.fixture
def loads(monkeypatch):
    """The requests for a model, which are all answered with the tone engine."""
    requests = []

    def load_engine(placement):
        requests.append(placement)
        return ToneEngine()

    serve_fake(load_engine, monkeypatch.setattr)
    return requests


def test_an_exposed_server_without_a_key_loads_nothing(vibeasr, loads):
    assert "set VIBEASR_API_KEY" in vibeasr("serve", "--host", "0.0.0.0").error
    assert not loads


def test_a_busy_port_is_reported_before_the_load(vibeasr, loads):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        outcome = vibeasr("serve", "--port", busy.getsockname()[1])

    assert "Address already in use" in outcome.error
    assert not loads


@pytest.mark.parametrize(("options", "name"), [([], "a.pt"), (["--voice-model", "b.pt"], "b.pt")])
def test_the_voice_model_is_an_option_or_a_variable(vibeasr, loads, monkeypatch, options, name):
    monkeypatch.setenv("VIBEASR_VOICE_MODEL", "a.pt")
    monkeypatch.setattr(
        "livekit_vibeasr.cli.serve.Server", lambda *_, **given: given["load_speaker_embedder"]()
    )

    assert f"{name} is no voice encoder" in vibeasr("serve", "--port", 0, *options).error


def test_a_model_that_cannot_load_is_one_line(vibeasr, tmp_path):
    assert "no config.json" in vibeasr("serve", "--port", 0, "--model", tmp_path).error


async def visit_then_terminate(port):
    """Return what a server says to a stranger, to two clients, and after SIGTERM."""
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session, asyncio.timeout(60):
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                if (await session.get("/health")).ok:
                    break
            await asyncio.sleep(0.01)
        try:
            answers = [(await session.get(STREAM_PATH)).status]
            key = {"Authorization": "Bearer secret"}
            first, second = [await session.ws_connect(STREAM_PATH, headers=key) for _ in range(2)]
            for client in (first, second):
                await client.send_str(Open().model_dump_json())
                answers.append((await client.receive_json())["type"])
        finally:
            os.kill(os.getpid(), signal.SIGTERM)
        return [
            *answers,
            (await first.receive_json())["type"],
            (await session.get("/health")).status,
        ]


def test_the_server_obeys_its_options_and_drains_on_sigterm(vibeasr, loads, monkeypatch):
    monkeypatch.setenv("VIBEASR_API_KEY", "secret")
    port = free_port()

    with ThreadPoolExecutor() as pool:
        visit = pool.submit(asyncio.run, visit_then_terminate(port))
        status, out, err = vibeasr(
            "serve", "--port", port, "--model", "a/b", "--device", "cpu", "--max-streams", 1
        )

    assert visit.result() == [401, "ready", "error", "drain", 503]
    assert loads == [Placement("a/b", "cpu", {})]
    assert (status, out) == (0, "")
    assert f"Listening on ws://127.0.0.1:{port}" in err
    assert "secret" not in err
