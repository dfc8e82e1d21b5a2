"""Readiness, liveness, and what becomes of the streams of an engine that is at fault."""

import asyncio
import gc
import json
import socket
import threading

import aiohttp
import numpy as np
import pytest
from livekit.agents import APIConnectOptions

from livekit_vibeasr.cli import main
from livekit_vibeasr.core.protocol import Audio, Commit, Open
from livekit_vibeasr.engines.base import OfflineResult, Priority, Vitals
from livekit_vibeasr.engines.thread import InferenceThread
from livekit_vibeasr.server import app, watchdog
from livekit_vibeasr.server.loading import answering_probes
from livekit_vibeasr.server.refusal import Rejection
from livekit_vibeasr.server.watchdog import PROBE, WatchedOffline
from tests.server.client import connected, get, probes, scrape
from tests.support.fake_model import serve_fake
from tests.support.offline import ScriptedOffline
from tests.support.serving import free_port, serve, tone_stt, until
from tests.support.streams import Recorded
from tests.support.tones import ToneEngine, say, script

QUIET = Open(interims=False)
YES = Audio(0, 0, say("yes")), Commit(utterance=0)


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    for module in (watchdog, app):
        monkeypatch.setattr(module, "TICK_S", 0.002)


class Stepping:
    """Vitals that advance whenever they are read."""

    steps = 0

    @property
    def vitals(self):
        self.steps += 1
        return Vitals(self.steps)


async def assert_moved_off(server, client, fault):
    error = await client.receive()
    assert (error.code, error.retry) == ("at_capacity", True)
    assert fault in error.message
    assert await probes(server.url) == [503, 503]
    assert json.loads((await get(server.url, "/live"))[1])["status"] == fault
    with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
        async with connected(server):
            pass


async def test_a_draining_server_is_alive_but_not_ready_and_probes_need_no_key():
    async with serve(ToneEngine(), api_key="key") as server:
        assert await probes(server.url) == [200, 200]
        await server.drain(1)
        assert await probes(server.url) == [503, 200]
        stream = await get(server.url, "/v1/stream", headers={"Authorization": "Bearer key"})
        assert stream[0] == 503


async def test_a_drain_goes_on_while_its_last_client_connects_again(monkeypatch):
    monkeypatch.setattr(app, "RECONNECT_S", 60.0)
    async with serve(ToneEngine()) as server:
        async with connected(server) as client:
            draining = asyncio.create_task(server.drain(60))
            assert (await client.receive()).type == "drain"
        while (await scrape(server.url))["streams"]:
            await asyncio.sleep(0.01)
        assert (await get(server.url, "/v1/stream"))[0] == 503
        assert not draining.done()
        draining.cancel()


async def test_a_dead_engine_loses_even_its_silent_streams():
    engine = ToneEngine()
    async with serve(engine) as server, connected(server) as client:
        engine.vitals = Vitals(failure="its process has ended")
        await assert_moved_off(server, client, "dead")
        await server.wait_until_lost()


async def test_a_stalled_engine_fails_health_until_it_answers_again():
    engine = ToneEngine()
    engine.running.clear()
    async with serve(engine) as server, connected(server, QUIET) as client:
        await client.send(*YES)
        await assert_moved_off(server, client, "stalled")
        engine.running.set()
        await until(lambda: not server.fault)
        assert await probes(server.url) == [200, 200]


@pytest.mark.parametrize(("hangs", "fault"), [(True, "stalled"), (False, None)])
async def test_a_request_that_its_client_gave_up_on_is_followed_by_a_probe(hangs, fault):
    engine = ToneEngine()
    dog = watchdog.watch_live(engine, on_fault=lambda: None)
    if hangs:
        engine.running.clear()
    with pytest.raises(asyncio.CancelledError), dog.request():
        raise asyncio.CancelledError
    running = asyncio.create_task(dog.run())
    await until(lambda: dog.fault or (engine.streams and engine.streams[0].closed))
    running.cancel()
    assert (dog.fault, engine.calls) == (fault, [(Priority.FINAL, len(PROBE))])


async def test_a_slow_request_that_makes_progress_is_no_stall():
    engine = type("Slow", (Stepping, ToneEngine), {})()
    engine.running.clear()
    async with serve(engine) as server, connected(server, QUIET) as client:
        await client.send(*YES)
        await until(lambda: engine.calls)
        engine.steps = 0
        await until(lambda: engine.steps > 2 * watchdog.STALL_TICKS)
        engine.running.set()
        assert (await client.receive()).kind == "final"


async def test_the_inference_thread_steps_within_a_job_and_not_while_it_hangs():
    thread, release, seen = InferenceThread("test"), threading.Event(), []

    def work():
        seen.append(thread.vitals.steps)
        thread.check()
        seen.append(thread.vitals.steps)
        release.wait()

    job = asyncio.create_task(thread.run(work, Priority.FINAL))
    await until(lambda: len(seen) == 2)
    hanging = thread.vitals
    release.set()
    await job
    await thread.aclose()
    assert hanging == Vitals(seen[1]) != Vitals(seen[0])
    assert thread.vitals.failure


async def test_audio_that_fails_on_a_sound_engine_is_the_streams_own_trouble(monkeypatch):
    monkeypatch.setattr(watchdog, "STALL_TICKS", 10_000)
    engine = ToneEngine()
    async with serve(engine) as server:
        for _ in range(5):
            engine.failures.append(MemoryError())
            async with connected(server, QUIET) as client:
                await client.send(*YES)
                assert (await client.receive()).code == "engine_failed"
        assert await probes(server.url) == [200, 200]


async def test_an_engine_that_fails_every_request_costs_its_clients_no_words():
    engine = ToneEngine()
    engine.failures = [RuntimeError() for _ in range(100_000)]
    async with serve(engine) as server:
        stt, errors = tone_stt(server.url), []
        stt.on("error", errors.append)
        patient = APIConnectOptions(max_retry=1000, retry_interval=0.01)
        async with Recorded(stt.stream(conn_options=patient)) as heard:
            heard.push(script("one", 1, "two", 1))
            await until(lambda: len(errors) > 3)
            assert (server.fault, await probes(server.url)) == ("failing", [503, 503])
            engine.failures.clear()
            assert [final.text for final in await heard.finish()] == ["one", "two"]


async def test_a_long_offline_job_that_makes_progress_is_no_stall():
    engine = type("Long", (Stepping, ScriptedOffline), {})(lambda *_: OfflineResult(()))
    engine.gate.clear()
    watched = WatchedOffline(engine)
    running = asyncio.create_task(watched.watchdog.run())
    job = asyncio.create_task(watched.transcribe(np.ones(9), ""))
    await until(lambda: engine.steps > 1.5 * watchdog.OFFLINE_STALL_TICKS)
    engine.gate.set()
    assert await job == OfflineResult(())
    running.cancel()


async def test_a_stalled_offline_engine_fails_health_and_its_job_but_no_live_stream(golden):
    offline = ScriptedOffline(lambda *_: OfflineResult(()))
    offline.gate.clear()
    async with serve(ToneEngine(), offline=offline) as server, connected(server, QUIET) as client:
        url = server.url.replace("ws", "http") + "/v1/audio/transcriptions"
        with (golden / "clips" / "hotwords.wav").open("rb") as clip:
            async with aiohttp.request("POST", url, data={"file": clip}) as reply:
                assert (reply.status, "stalled" in await reply.text()) == (503, True)
        assert await probes(server.url) == [503, 503]
        await client.send(*YES)
        assert (await client.receive()).kind == "final"


async def test_a_server_gives_up_on_a_dead_offline_engine_once_its_live_streams_have_ended():
    offline = ScriptedOffline(lambda *_: OfflineResult(()))
    async with serve(ToneEngine(), offline=offline) as server:
        lost = asyncio.create_task(server.wait_until_lost())
        async with connected(server, QUIET):
            offline.vitals = Vitals(failure="its process has ended")
            await until(lambda: server._offline.watchdog.faulty_ticks > 2 * app.GIVE_UP_TICKS)
            assert not lost.done()
        await until(lost.done)


async def test_an_offline_engine_that_fails_every_job_is_at_fault(monkeypatch):
    monkeypatch.setattr(watchdog, "OFFLINE_STALL_TICKS", 10_000)
    watched = WatchedOffline(ScriptedOffline(lambda *_: 1 / 0))
    for expected in (ZeroDivisionError, ZeroDivisionError, Rejection):
        with pytest.raises(expected):
            await watched.transcribe(np.ones(9), "")
    assert watched.watchdog.fault == "failing"


def test_a_loading_server_is_alive_but_not_ready_and_then_gives_up_its_port():
    port = free_port()
    with answering_probes("127.0.0.1", port):
        assert asyncio.run(probes(f"ws://127.0.0.1:{port}")) == [503, 200]
    with answering_probes("127.0.0.1", port):
        assert "loading" in asyncio.run(get(f"ws://127.0.0.1:{port}", "/health"))[1]


def test_a_probe_that_connects_as_the_load_ends_is_still_answered():
    port = free_port()
    with answering_probes("127.0.0.1", port):
        probe = socket.create_connection(("127.0.0.1", port), timeout=20)
        asyncio.run(probes(f"ws://127.0.0.1:{port}"))
    with probe:
        probe.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        assert b" 503 " in probe.recv(100)


def test_serve_answers_while_it_loads_and_exits_once_its_engine_is_lost(monkeypatch, capfd):
    port, seen = free_port(), []

    def load_engine(*_, **__):
        seen.extend(asyncio.run(probes(f"ws://127.0.0.1:{port}")))
        engine = ToneEngine()
        engine.vitals = Vitals(failure="its process has ended")
        return engine

    serve_fake(load_engine, monkeypatch.setattr)
    assert main(["serve", f"--port={port}", "--offline-model=none"]) == 1
    assert seen == [503, 200]
    assert "vibeasr: the engine is dead" in capfd.readouterr().err


def test_serve_spares_its_streams_the_collection_of_what_was_loaded(monkeypatch):
    frozen = []

    class Dead(ToneEngine):
        @property
        def vitals(self):
            frozen.append(gc.get_freeze_count())
            return Vitals(failure="its process has ended")

    serve_fake(lambda _: Dead(), monkeypatch.setattr)
    main(["serve", "--port=0", "--offline-model=none"])
    assert min(frozen) > 10_000


async def test_a_server_whose_own_task_fails_is_lost_and_says_why(monkeypatch):
    async def fail(self):
        raise RuntimeError("a bug")

    monkeypatch.setattr("livekit_vibeasr.server.admission.Admission.run", fail)
    with pytest.raises(ExceptionGroup) as raised:
        async with serve(ToneEngine()) as server:
            lost, _ = await asyncio.wait(
                [asyncio.create_task(server.wait_until_lost())], timeout=20
            )
    assert lost
    assert raised.group_contains(RuntimeError, match="a bug")
