import asyncio
import contextlib
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as PlainServer
from livekit.agents import APIConnectionError, APIError, APIStatusError

from livekit_vibeasr import RoomListener, Speaker
from livekit_vibeasr.client import retry
from livekit_vibeasr.core.protocol import STREAM_PATH, Ready
from tests.faults.proxy import Proxy
from tests.support.listening import Heard
from tests.support.serving import free_port, retry_at_once, serve, tone_stt, transcribe, until
from tests.support.tones import ToneEngine, script

AWAY = APIConnectionError("away")
FULL = APIStatusError("full", status_code=429, retryable=True)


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
    assert 3600 <= sum(pauses(retry.FINAL_PASS, FULL, clock)) <= 3615
    assert 30 <= sum(pauses(retry.FINAL_PASS, AWAY, clock)) <= 45


def test_time_in_a_full_queue_does_not_shorten_the_wait_for_a_restart(clock):
    backoff = retry.Backoff(retry.FINAL_PASS)
    while clock.now_s < 300:
        clock.now_s += backoff.next_pause_s(FULL)
    restarted_at = clock.now_s

    with pytest.raises(APIConnectionError):
        for _ in range(100):
            clock.now_s += backoff.next_pause_s(AWAY)

    assert 30 <= clock.now_s - restarted_at <= 45


def test_a_server_that_is_full_and_away_by_turns_is_given_up_after_an_hour(clock):
    backoff = retry.Backoff(retry.FINAL_PASS)

    with pytest.raises(APIError):
        for error in [FULL, AWAY] * 1000:
            clock.now_s += backoff.next_pause_s(error)

    assert 3600 <= clock.now_s <= 3630


async def test_a_refusal_that_follows_an_outage_is_logged_once(caplog, monkeypatch):
    retry_at_once(monkeypatch)
    monkeypatch.setattr(retry, "REFUSED_PAUSE_S", 0.005)
    port = free_port()
    listener = RoomListener(tone_stt(f"ws://127.0.0.1:{port}", api_key="wrong"))
    errors = Heard(listener).events["error"]

    async with contextlib.aclosing(listener):
        listener.add_track(Speaker("ana", "Ana"), "TR_ana")
        await until(lambda: len(errors) > 2)
        async with serve(ToneEngine(), port, api_key="right"):
            await until(lambda: sum(not error.recoverable for error in errors) > 2)
            logged = [each for each in caplog.records if "TR_ana" in each.getMessage()]

    assert [each.levelname for each in logged] == ["WARNING", "ERROR"]
    assert "VIBEASR_API_KEY" in logged[1].getMessage()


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
