"""Clients that stall or stay silent, on a server of the test's own."""

import asyncio
import contextlib
import resource
from types import SimpleNamespace

import pytest

from livekit_vibeasr.core.offline import TRANSCRIPTIONS_PATH
from livekit_vibeasr.core.protocol import STREAM_PATH, Audio, Commit, Open
from livekit_vibeasr.server import sockets
from livekit_vibeasr.server.transcriptions import endpoint, upload
from tests.server.client import connected, get, scrape
from tests.server.test_transcriptions import create, to_wav
from tests.support.replica import replica
from tests.support.serving import free_port, serve
from tests.support.tones import ToneEngine, say

YES = to_wav(say("yes"))
FORM_START = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
FORM_END = b"\r\n--x--\r\n"
HALF_A_REQUEST = b"GET /live HTTP/1.1\r\nHost: here\r\n"
UPGRADE = (
    f"GET {STREAM_PATH} HTTP/1.1\r\nHost: here\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==\r\n\r\n"
).encode()


def upload_start(num_bytes):
    length = len(FORM_START) + num_bytes + len(FORM_END)
    head = (
        f"POST {TRANSCRIPTIONS_PATH} HTTP/1.1\r\nHost: here\r\nContent-Length: {length}\r\n"
        "Content-Type: multipart/form-data; boundary=x\r\n\r\n"
    )
    return head.encode() + FORM_START


@pytest.fixture
async def connect():
    """Opens a socket to a server's URL, and sends some bytes on it."""
    with contextlib.ExitStack() as writers:

        async def connect(url, data):
            reader, writer = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
            writers.callback(writer.close)
            writer.write(data)
            return reader, writer

        yield connect


async def status(reader):
    return int((await asyncio.wait_for(reader.readline(), 30)).split()[1])


async def read_until_closed(reader):
    with contextlib.suppress(ConnectionResetError):
        await asyncio.wait_for(reader.read(), 30)


async def test_stalled_uploads_time_out_and_make_room(connect, monkeypatch):
    monkeypatch.setattr(upload, "IDLE_TIMEOUT_S", 0.3)
    async with serve(ToneEngine()) as server:
        # What an upload has sent earns it no longer a pause.
        begun = upload_start(10**6) + bytes(500_000)
        stalled = [await connect(server.url, begun) for _ in range(endpoint.MAX_JOBS)]

        assert {await status(reader) for reader, _ in stalled} == {408}
        assert (await scrape(server.url))["offline_jobs"] == 0
        monkeypatch.setattr(upload, "IDLE_TIMEOUT_S", 60)
        assert (await create(server, YES)).text == "yes"


async def test_an_upload_that_only_trickles_times_out(connect, monkeypatch):
    monkeypatch.setattr(upload, "IDLE_TIMEOUT_S", 0.5)
    async with serve(ToneEngine()) as server:
        reader, writer = await connect(server.url, upload_start(10**6))
        answer = asyncio.create_task(status(reader))
        while not answer.done():
            writer.write(b"x")
            await asyncio.sleep(0.02)

        assert answer.result() == 408


async def test_a_slow_upload_and_a_slow_job_may_outlast_every_timeout(connect, monkeypatch):
    for module, name in [(upload, "IDLE_TIMEOUT_S"), (sockets, "KEEP_ALIVE_S")]:
        monkeypatch.setattr(module, name, 1.0)
    monkeypatch.setattr(upload, "MIN_BYTES_PER_S", 100)
    monkeypatch.setattr(sockets, "SWEEP_S", 0.05)
    async with serve(ToneEngine(delay_s=1.2)) as server:
        reader, writer = await connect(server.url, upload_start(len(YES)))
        for start in range(0, len(YES), 300):
            writer.write(YES[start : start + 300])
            await asyncio.sleep(0.05)
        writer.write(FORM_END)

        assert await status(reader) == 200


@pytest.mark.parametrize(
    ("sent", "limit"),
    [
        (b"", "FIRST_REQUEST_S"),
        (HALF_A_REQUEST, "FIRST_REQUEST_S"),
        (HALF_A_REQUEST + b"\r\n", "KEEP_ALIVE_S"),
        (HALF_A_REQUEST + b"\r\n" + HALF_A_REQUEST, "KEEP_ALIVE_S"),
    ],
    ids=["silent", "half a request", "after a reply", "half a second request"],
)
async def test_an_idle_socket_is_closed_and_a_silent_stream_is_not(
    connect, monkeypatch, caplog, sent, limit
):
    monkeypatch.setattr(sockets, "SWEEP_S", 0.05)
    monkeypatch.setattr(sockets, limit, 0.5)
    async with serve(ToneEngine()) as server, connected(server, Open(interims=False)) as client:
        reader, _ = await connect(server.url, sent)

        await read_until_closed(reader)

        await client.send(Audio(0, 0, say("yes")), Commit(utterance=0))
        assert (await client.receive()).kind == "final"
    assert caplog.text == ""


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_server_at_its_limit_on_files_keeps_answering(connect, capfd):
    _, most = limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < 4096:
        pytest.skip("this process may not open enough files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(4096, limits[0]), most))
    server = SimpleNamespace(url=f"ws://127.0.0.1:{(port := free_port())}")
    async with (
        replica("tones", port, "--offline-model=none") as process,
        connected(server, Open(interims=False)) as client,
    ):
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
        for sent in (HALF_A_REQUEST, UPGRADE):
            for _ in range(1100):
                await connect(server.url, sent)

            assert (await asyncio.wait_for(get(server.url, "/live"), 30))[0] == 200
            assert (await scrape(server.url))["process_open_fds"] < 900
        assert (await create(server, YES)).text == "yes"
        await client.send(Audio(0, 0, say("yes")), Commit(utterance=0))
        assert (await client.receive()).kind == "final"

    log = capfd.readouterr().err
    assert "Traceback" not in log and 1 <= log.count("ulimit -n") <= 3
