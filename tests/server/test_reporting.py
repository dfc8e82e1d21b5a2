"""What a server tells Prometheus, and LiveKit's workers."""

import asyncio
import math
from types import SimpleNamespace

from livekit_vibeasr import ServerLoad
from livekit_vibeasr.core.protocol import Audio, Commit, Open
from livekit_vibeasr.engines.base import Capacity
from livekit_vibeasr.server import admission, scheduler
from tests.server.client import connected, get, scrape
from tests.support.serving import free_port, serve, until
from tests.support.tones import ToneEngine, say, script
from tests.support.vibevoice import load_miniature

KEY = {"headers": {"Authorization": "Bearer s3cret"}}


async def test_metrics_count_the_work_and_hold_no_words_or_keys():
    engine = ToneEngine()
    engine.capacity = Capacity(requests=1)
    engine.running.clear()
    pcm = script("hello", 0.8)
    async with (
        serve(engine, api_key="s3cret", max_streams=4) as server,
        connected(server, Open(keyterms=("Zanzibar",), keep_context=True), **KEY) as first,
        connected(server, **KEY) as second,
    ):
        await first.send(Audio(0, 0, pcm), Commit(utterance=0))
        await until(lambda: (0, len(pcm)) in engine.calls)
        await second.send(Audio(0, 0, pcm))
        while not (await scrape(server.url, **KEY))["interims_dropped_total"]:
            await asyncio.sleep(0.005)
        await second.send(Commit(utterance=0))
        while not (during := await scrape(server.url, **KEY))["requests_waiting"]:
            await asyncio.sleep(0.005)
        engine.running.set()
        await first.receive("ack")
        await second.receive("ack")
        engine.counters.context_restarts, engine.counters.loops_cut = 2, 3
        after = await scrape(server.url, **KEY)
        _, text = await get(server.url, "/metrics", **KEY)
        assert (await get(server.url, "/metrics"))[0] == 401

    busy = {"streams": 2, "streams_talking": 2, "contexts": 1, "requests_running": 1, "ready": 1}
    assert busy.items() <= during.items()
    assert during["load"] == 0.5
    done = {
        "results_total final": 2,
        "final_delay_seconds_count": 2,
        "queue_wait_seconds_count": 2,
        "audio_seconds_total": 2,
        "interims_dropped_total": 1,
        "context_restarts_total": 2,
        "loops_cut_total": 3,
        "requests_running": 0,
    }
    assert done.items() <= after.items()
    assert not any(word in text for word in ("hello", "Zanzibar", "s3cret"))


async def test_vibevoice_turns_its_kv_cache_into_a_number_of_streams(monkeypatch):
    engine = load_miniature()
    try:
        assert engine.capacity == Capacity(requests=1, contexts=None)
        monkeypatch.setattr(engine.decoder, "device", "cuda")
        config = engine.checkpoint.network.config.text_config
        width = config.hidden_size // config.num_attention_heads * config.num_key_value_heads
        context_bytes = 8192 * config.num_hidden_layers * 2 * width * 4
        monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: (2**30 + 10 * context_bytes, 0))
        assert engine.capacity == Capacity(requests=1, contexts=8)
    finally:
        await engine.aclose()


def ask(load, jobs=0):
    return asyncio.to_thread(load, SimpleNamespace(active_jobs=[None] * jobs))


async def test_a_workers_load_is_the_servers_or_its_own_share_of_jobs(monkeypatch):
    load = ServerLoad(max_jobs=10)
    async with serve(ToneEngine(), max_streams=4) as server, connected(server):
        monkeypatch.setenv("VIBEASR_URL", server.url)
        assert [await ask(load, jobs) for jobs in (0, 5, 30)] == [0.25, 0.5, 1.0]


async def test_a_saturated_engine_fills_a_worker_only_with_many_talkers(monkeypatch):
    monkeypatch.setattr(admission, "REVIEW_S", 0.01)
    monkeypatch.setattr(scheduler, "WINDOW_S", (0.02, 0.02))
    engine = ToneEngine()
    engine.capacity = Capacity(requests=1)
    engine.running.clear()
    async with serve(engine) as server, connected(server) as client:
        await client.send(Audio(0, 0, say("yes")), Commit(utterance=0))
        while await ask(ServerLoad(server.url)) != 1 / admission.MIN_TALKERS:
            await asyncio.sleep(0.005)
        monkeypatch.setattr(admission, "MIN_TALKERS", 1)
        while await ask(ServerLoad(server.url)) != 1:
            await asyncio.sleep(0.005)


async def test_a_server_that_stays_away_or_drains_counts_as_full(caplog):
    url = f"ws://127.0.0.1:{free_port()}"
    patient = ServerLoad(url, outage_s=math.inf)
    assert [await ask(patient), await ask(patient, 10)] == [0.0, 0.5]
    assert caplog.text.count("is not ready") == 1
    assert await ask(ServerLoad(url, outage_s=0)) == 1.0
    async with serve(ToneEngine()) as server:
        await server.drain(1)
        assert await ask(ServerLoad(server.url, outage_s=0)) == 1.0
