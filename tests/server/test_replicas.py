"""Two server processes behind HAProxy, with the configuration that the docs give."""

import asyncio
import contextlib
import random
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from livekit_vibeasr.core.audio import to_samples
from tests.server.client import scrape
from tests.support.replica import replica, wait_until_ready
from tests.support.serving import free_port, tone_stt, until
from tests.support.streams import Recorded
from tests.support.tones import WORDS, script

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("haproxy"), reason="haproxy is not on PATH"),
]

CADENCES = [{}, {}, {"vad": None}, {"vad": None}]


@contextlib.asynccontextmanager
async def balanced(ports, folder):
    page = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
    (config,) = re.findall(r"```haproxy\n(.*?)```", page, re.DOTALL)
    port = free_port()
    addresses = {"bind 127.0.0.1:8765": f"bind 127.0.0.1:{port}"}
    addresses |= {f"gpu{n}:8765": f"127.0.0.1:{each}" for n, each in enumerate(ports)}
    for documented, actual in addresses.items():
        assert documented in config
        config = config.replace(documented, actual)
    (folder / "haproxy.cfg").write_text(config)
    with subprocess.Popen(["haproxy", "-db", "-f", folder / "haproxy.cfg"]) as proxy:
        try:
            await wait_until_ready(port, proxy)
            yield f"ws://127.0.0.1:{port}"
        finally:
            proxy.kill()


def speech(seed):
    rng = random.Random(seed)
    sentences = [" ".join(rng.sample(WORDS, 16)) for _ in range(3)]
    return " ".join(sentences), script(*(part for each in sentences for part in (each, 0.8)))


async def speak(stream, pcm):
    step = to_samples(0.1)
    for start in range(0, len(pcm), step):
        stream.push(pcm[start : start + step])
        await asyncio.sleep(0.05)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["drained", "killed"])
async def test_a_replica_that_ends_mid_speech_loses_and_repeats_no_words(ending, tmp_path):
    ports, errors, streams = [free_port(), free_port()], [], []
    urls = [f"ws://127.0.0.1:{port}" for port in ports]
    texts, recordings = zip(*map(speech, range(len(CADENCES))), strict=True)
    async with contextlib.AsyncExitStack() as stack:
        leaving, _ = [
            await stack.enter_async_context(replica("tones", port, "--offline-model=none"))
            for port in ports
        ]
        url = await stack.enter_async_context(balanced(ports, tmp_path))
        for options, pcm in zip(CADENCES, recordings, strict=True):
            stt = tone_stt(url, **options)
            stt.on("error", errors.append)
            streams.append(stream := await stack.enter_async_context(Recorded(stt.stream())))
            stream.push(pcm[: to_samples(2.5)])
            await until(lambda: stream.texts("interim"))
        assert [(await scrape(each))["streams"] for each in urls] == [2, 2]

        leaving.send_signal(ending)
        rests = [pcm[to_samples(2.5) :] for pcm in recordings]
        await asyncio.gather(*map(speak, streams, rests))
        await until(lambda: leaving.poll() is not None)
        while (await scrape(urls[1]))["streams"] != len(streams):
            await asyncio.sleep(0.05)
        heard = [" ".join(final.text for final in await each.finish()) for each in streams]

    assert heard == list(texts)
    if ending == signal.SIGTERM:
        assert (leaving.returncode, errors) == (0, [])


async def test_a_stream_that_meets_a_closing_port_goes_to_the_other_replica(tmp_path):
    dropped, errors = [], []

    async def pass_checks_and_drop_streams(reader, writer):
        with contextlib.closing(writer):
            if b"/health" in await reader.read(4096):
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            else:
                dropped.append(writer)

    async with contextlib.AsyncExitStack() as stack:
        ports = [free_port(), free_port()]
        closing = await asyncio.start_server(pass_checks_and_drop_streams, "127.0.0.1", ports[0])
        await stack.enter_async_context(closing)
        await stack.enter_async_context(replica("tones", ports[1], "--offline-model=none"))
        stt = tone_stt(await stack.enter_async_context(balanced(ports, tmp_path)))
        stt.on("error", errors.append)
        for _ in ports:
            stream = await stack.enter_async_context(Recorded(stt.stream()))
            stream.push(script("one two", 1.0))
            await stream.wait_for("final", "one two")

    assert dropped
    assert errors == []
