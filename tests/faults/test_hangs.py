"""A server or a network that goes silent without closing anything."""

import asyncio
import contextlib
import gc

import psutil
import pytest
from livekit.agents import APIConnectOptions

from livekit_vibeasr import RoomListener, Speaker
from tests.support.listening import Heard
from tests.support.serving import free_port, serve, tone_stt, until
from tests.support.streams import Recorded
from tests.support.tones import ToneEngine, script

from .process import server_process
from .proxy import Proxy

ANA = Speaker("ana", "Ana")
LONG = " ".join(["one two three four five"] * 10)


def connections_to(url):
    gc.collect()
    port = int(url.rpartition(":")[2])
    return [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port]


@pytest.mark.parametrize(
    "noticed_by", [{"liveness_timeout": 0.5}, {"timeout": 0.5}], ids=["ping", "timeout"]
)
async def test_a_connection_that_goes_silent_is_replaced_and_released(noticed_by):
    options = APIConnectOptions(
        **{"max_retry": 50, "retry_interval": 0.01, "timeout": 60, "liveness_timeout": 60}
        | noticed_by
    )
    async with (
        serve(ToneEngine()) as server,
        Proxy(server.url) as proxy,
        Recorded(tone_stt(proxy.url).stream(conn_options=options)) as heard,
    ):
        heard.push(script("hello", 1))
        await heard.wait_for("final", "hello")
        proxy.freeze()
        heard.push(script(LONG, 1), seconds=1)
        async with asyncio.timeout(20):
            assert [final.text for final in await heard.finish()] == ["hello", LONG]
        await until(lambda: not connections_to(proxy.url), 5)


async def test_closing_does_not_wait_for_a_silent_server():
    async with serve(ToneEngine()) as server, Proxy(server.url) as proxy:
        listener = RoomListener(tone_stt(proxy.url))
        heard, feed = Heard(listener), listener.add_track(ANA, "track")
        await until(lambda: listener.model)
        proxy.freeze()
        feed.push(script(LONG))
        closing = asyncio.create_task(listener.aclose(timeout_s=0.5))
        await until(closing.done, 10)
        assert heard.names("gap") == ["Ana"]
        await until(lambda: not connections_to(proxy.url), 5)


@pytest.mark.slow
@pytest.mark.parametrize("connected", [True, False], ids=["mid-sentence", "before connecting"])
async def test_a_stopped_process_is_noticed_and_another_takes_over(connected):
    port = free_port()
    async with (
        server_process("tones", port) as stopped,
        serve(ToneEngine()) as spare,
        Proxy(f"ws://127.0.0.1:{port}") as balancer,
        contextlib.aclosing(RoomListener(tone_stt(balancer.url))) as listener,
    ):
        if not connected:
            stopped.suspend()
        heard, feed = Heard(listener), listener.add_track(ANA, "track")
        feed.push(script("one two", 0.04))
        await until(lambda: heard.events["utterance" if connected else "speech_started"])
        stopped.suspend()
        stopped_s = listener.now_s
        feed.push(script("three", 1, "four", 1))
        await until(lambda: heard.events["error"], 60)
        print(f"Noticed after {listener.now_s - stopped_s:.1f} s")
        balancer.target = spare.url
        await heard.wait_for("Ana", "one two three four")
        assert not heard.events["gap"]
