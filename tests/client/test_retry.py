import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as PlainServer
from livekit.agents import APIConnectionError, APIError, APIStatusError

from livekit_vibeasr.client import retry
from livekit_vibeasr.core.protocol import STREAM_PATH, Ready
from tests.faults.proxy import Proxy
from tests.support.serving import retry_at_once, serve, tone_stt, transcribe
from tests.support.tones import ToneEngine, script

AWAY = APIConnectionError("away")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=0.0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr(retry, "time", clock)
    return clock


def pauses(policy, error, clock, most=1000):
    backoff, taken = retry.Backoff(policy), []
    try:
        while len(taken) < most:
            taken.append(backoff.next_pause_s(error))
            clock.now_s += taken[-1]
    except APIError:
        pass
    return taken


def test_pauses_double_up_to_a_limit_and_differ_between_clients(clock):
    first, second = (pauses(retry.LIVE, AWAY, clock, 7) for _ in range(2))

    for pause_s, longest_s in zip(first, [0.1, 0.2, 0.4, 0.8, 1.6, 2, 2], strict=True):
        assert longest_s / 2 <= pause_s <= longest_s
    assert first != second


def test_only_a_live_track_never_gives_up_and_tries_again_after_a_refusal(clock):
    refusal = APIStatusError("wrong key", status_code=401)

    assert len(pauses(retry.LIVE, AWAY, clock)) == 1000
    assert 60 <= sum(pauses(retry.PLAYBACK, AWAY, clock)) <= 62
    assert min(pauses(retry.LIVE, refusal, clock, 10)) >= 5
    assert pauses(retry.PLAYBACK, refusal, clock) == pauses(retry.FINAL_PASS, refusal, clock) == []


def test_the_final_pass_waits_an_hour_for_a_full_queue_and_half_a_minute_for_a_restart(clock):
    full = APIStatusError("full", status_code=429, retryable=True)

    assert 3600 <= sum(pauses(retry.FINAL_PASS, full, clock)) <= 3615
    assert 30 <= sum(pauses(retry.FINAL_PASS, AWAY, clock)) <= 45


async def test_a_recording_gives_up_on_a_server_that_accepts_and_then_drops(clock, monkeypatch):
    retry_at_once(monkeypatch)

    async def drop(request):
        clock.now_s += 10
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_str(Ready(model=ToneEngine().info).model_dump_json())
        await socket.receive()
        await socket.close()
        return socket

    app = web.Application()
    app.router.add_get(STREAM_PATH, drop)
    async with PlainServer(app) as server, asyncio.timeout(30):
        with pytest.raises(APIError, match="lost the model server"):
            await transcribe(tone_stt(str(server.make_url(""))), {"ana": script("one", 1)})
    assert clock.now_s == 70


async def test_each_final_renews_a_recordings_patience(clock, monkeypatch):
    retry_at_once(monkeypatch)

    def budgets():
        while True:
            clock.now_s += 10
            yield float("inf"), 1500

    async with serve(ToneEngine()) as server, Proxy(server.url, budgets()) as proxy:
        stt = tone_stt(proxy.url, interim_results=False)
        finals = await transcribe(stt, {"ana": script(*["one", 2] * 60)})
    assert (len(finals), clock.now_s > 70) == (60, True)
