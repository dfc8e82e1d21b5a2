"""The server as a client of the documented protocol meets it."""

import asyncio
import contextlib
import re
from pathlib import Path

import aiohttp
import pytest

from livekit_vibeasr.core import protocol
from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.protocol import Audio, Commit, Open, Preflight
from livekit_vibeasr.engines.base import ModelError, Priority
from livekit_vibeasr.server import Server
from livekit_vibeasr.server.connection import MessageRate
from livekit_vibeasr.server.refusal import Refusal
from tests.server.client import connected
from tests.support.serving import serve, until
from tests.support.tones import ToneEngine, say, script, silence


async def test_results_carry_the_clients_ids_and_offsets():
    pcm = script("one two three four five six")
    async with serve(ToneEngine(window_s=1.0)) as server, connected(server) as client:
        assert (client.first.version, client.first.model.name) == (1, "tones")
        await client.send(Audio(7, 1000, pcm[:100]), Audio(7, 1100, pcm[100:]), Commit(utterance=7))
        assert (await client.receive("interim")).samples == len(pcm)
        final = await client.receive("interim")
    assert (final.utterance, final.kind, final.start, final.end) == (
        7,
        "final",
        1000,
        1000 + len(pcm),
    )
    assert protocol.join_text(final.segments) == "one two three four five six"
    assert final.segments[-1].words[-1].end == pytest.approx(final.end, abs=480)


async def test_a_commit_does_not_wait_for_an_interim():
    engine = ToneEngine()
    engine.running.clear()
    async with serve(engine) as server, connected(server) as client:
        await client.send(Audio(0, 0, say("one two")))
        await until(lambda: engine.calls)
        await client.send(Commit(utterance=0))
        await until(lambda: len(engine.calls) == 2)
        engine.running.set()
        assert (await client.receive()).kind == "final"
    assert [priority for priority, _ in engine.calls] == [Priority.INTERIM, Priority.FINAL]


async def test_a_slow_engine_skips_interims_and_rests_between_them():
    engine = ToneEngine(delay_s=0.05)
    engine.interim_rest = 1000
    pcm = say("one two")
    async with serve(engine) as server, connected(server) as client:
        for n in range(10):
            await client.send(Audio(0, n * len(pcm), pcm))
            await asyncio.sleep(0.02)
        await client.send(Commit(utterance=0))
        await client.receive("interim", "ack")
    assert [priority for priority, _ in engine.calls] == [Priority.INTERIM, Priority.FINAL]


async def test_a_preflight_that_fails_is_decoded_again_for_the_final():
    engine = ToneEngine()
    engine.failures.append(MemoryError())
    async with serve(engine) as server, connected(server, Open(interims=False)) as client:
        await client.send(Audio(0, 0, say("one")), Preflight(utterance=0), Commit(utterance=0))
        assert protocol.join_text((await client.receive()).segments) == "one"


SECOND = silence(1)
BAD = {
    "not JSON": ["hello"],
    "unknown type": ['{"type": "sing"}'],
    "second open": [Open()],
    "odd bytes": [b"\0" * 15],
    "no samples": [b"\0" * 12],
    "commit of nothing": [Commit(utterance=0)],
    "hole in the audio": [Audio(0, 0, SECOND), Audio(0, 30_000, SECOND)],
    "next before commit": [Audio(0, 0, SECOND), Audio(1, 24_000, SECOND)],
    "id used again": [Audio(0, 0, SECOND), Commit(utterance=0), Audio(0, 24_000, SECOND)],
    "long keyterm": [f'{{"type": "keyterms", "keyterms": ["{"x" * 101}"]}}'],
}


@pytest.mark.parametrize("messages", BAD.values(), ids=BAD)
async def test_a_bad_message_ends_that_stream_alone(messages):
    engine = ToneEngine()
    async with serve(engine) as server, connected(server) as good, connected(server) as bad:
        await good.send(Audio(0, 0, say("yes")))
        await bad.send(*messages)
        error = await bad.receive("ack", "interim", "final")
        assert (error.code, error.retry) == ("bad_message", False)
        assert (await bad.socket.receive()).type is aiohttp.WSMsgType.CLOSE
        await good.send(Commit(utterance=0))
        assert protocol.join_text((await good.receive()).segments) == "yes"
        assert [stream.closed for stream in engine.streams] == [False, True]


async def test_an_oversized_message_is_refused():
    async with serve(ToneEngine()) as server, connected(server) as client:
        await client.send(Audio(0, 0, silence(3)))
        assert (await client.socket.receive()).data == aiohttp.WSCloseCode.MESSAGE_TOO_BIG


async def test_an_utterance_has_a_longest_length():
    async with serve(ToneEngine(window_s=100)) as server:
        async with connected(server, Open(interims=False)) as client:
            for second in range(61):
                await client.send(Audio(0, second * len(SECOND), SECOND))
                reply = await client.receive()
        assert (second, reply.code) == (60, "bad_message")


@pytest.mark.parametrize(
    "flood",
    [
        [Audio(1, n * len(SECOND), SECOND) for n in range(11)],
        [Preflight(utterance=1)] * (protocol.MAX_WAITING_MESSAGES + 2),
    ],
    ids=["audio", "messages"],
)
async def test_a_sender_that_ignores_pacing_is_refused(flood):
    engine = ToneEngine()
    engine.running.clear()
    async with serve(engine) as server, connected(server) as client:
        await client.send(Audio(0, 0, say("one")), Commit(utterance=0), *flood)
        assert (await client.receive()).code == "too_fast"


async def test_a_full_server_refuses_with_a_retryable_error_until_there_is_room():
    engine = ToneEngine()
    async with serve(engine, max_streams=1) as server:
        async with connected(server), connected(server) as second:
            assert (second.first.code, second.first.retry) == ("at_capacity", True)
        await until(lambda: engine.streams[0].closed)
        await asyncio.sleep(0.05)
        async with connected(server) as third:
            assert third.first.type == "ready"


async def test_a_voice_encoder_that_cannot_load_is_an_error_and_not_a_fallback():
    def load():
        raise ModelError("its weights are missing")

    async with (
        serve(ToneEngine(labels=True), load_speaker_embedder=load) as server,
        connected(server, Open(shared_mic=True)) as client,
    ):
        assert "its weights are missing" in client.first.message


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"Authorization": "Bearer wröng"}, 401),
        ({"Authorization": "Bearer key", "Origin": "http://localhost:3000"}, 403),
    ],
)
async def test_browsers_and_wrong_keys_are_refused(headers, status):
    async with serve(ToneEngine(), api_key="key") as server:
        with pytest.raises(aiohttp.WSServerHandshakeError) as raised:
            async with connected(server, headers=headers):
                pass
    assert raised.value.status == status


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.168.1.5", "gpu.example"])
def test_only_loopback_may_be_served_without_a_key(host):
    with pytest.raises(ValueError, match="VIBEASR_API_KEY"):
        Server(ToneEngine(), host=host)


async def test_a_flood_of_cheap_messages_is_refused():
    async with serve(ToneEngine()) as server, connected(server) as client:
        refused = asyncio.create_task(client.receive())
        with contextlib.suppress(ConnectionError):
            while not refused.done():
                for _ in range(100):
                    await client.socket.ping()
                await asyncio.sleep(0)
        error = await refused
    assert (error.code, error.retry) == ("too_fast", False)
    assert "100 messages a second" in error.message


def test_the_rate_is_sustained_by_time_or_by_audio_and_is_not_saved_up():
    rate = MessageRate(now_s=0.0)
    for count in range(10_000):
        rate.spend(count / protocol.MESSAGES_PER_S)
    for _ in range(10_000):
        rate.spend(3600.0)
        rate.earn(to_samples(0.01))
    for _ in range(protocol.MAX_MESSAGE_BURST):
        rate.spend(3600.0)
    with pytest.raises(Refusal):
        rate.spend(3600.0)


async def test_small_packets_may_be_sent_at_any_speed():
    packet, count = silence(0.01), protocol.MAX_MESSAGE_BURST + 1000
    async with serve(ToneEngine()) as server, connected(server, Open(interims=False)) as client:
        for n in range(count):
            await client.send(Audio(0, n * len(packet), packet))
            if n % 100 == 99:
                assert (await client.receive()).type == "ack"


async def test_a_ping_is_answered():
    async with serve(ToneEngine()) as server, connected(server, autoping=False) as client:
        await client.socket.ping(b"there?")
        assert (await client.socket.receive())[:2] == (aiohttp.WSMsgType.PONG, b"there?")


async def test_the_documented_client_works(capsys, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    async with serve(ToneEngine(), api_key="key") as server:
        monkeypatch.setenv("VIBEASR_URL", server.url)
        monkeypatch.setenv("VIBEASR_API_KEY", "key")
        await asyncio.to_thread(exec, code, {})
    assert re.search(r"^final 0 \d{6}", capsys.readouterr().out, re.MULTILINE)
