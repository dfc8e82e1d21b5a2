"""The one command for a live room. Each test gives it ports of its own."""

import asyncio
import contextlib
import json
import re
import shutil
import signal
import sys

import jiwer
import numpy as np
import psutil
import pytest
from whisper_normalizer.english import EnglishTextNormalizer

from examples.captions import start
from livekit_vibeasr.media import read_audio
from tests.examples.visitor import (
    NAME,
    browser_saying,
    gets_a_new_caption,
    join,
    needs_page,
    read_link,
)
from tests.support.programs import ROOT, python
from tests.support.serving import free_port, serve, until
from tests.support.tones import ToneEngine, silence

COMMAND = re.search(r"\nroom:.*\n\t\$\(BIN\)/python (.*)", (ROOT / "Makefile").read_text())[1]

pytestmark = [
    *needs_page,
    pytest.mark.skipif(not shutil.which("livekit-server"), reason="livekit-server is not on PATH"),
]


@pytest.fixture
def unused():
    return {name: f"ws://127.0.0.1:{free_port()}" for name in ("LIVEKIT_URL", "VIBEASR_URL")}


def repeatable(path):
    return np.concatenate([*read_audio(path), silence(2)])


def child_with(parent, word):
    return next(child for child in parent.children() if is_alive(child) and word in child.cmdline())


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


async def ends_whole(command, signal_number):
    family = [command, *command.children(recursive=True)]
    command.send_signal(signal_number)
    await until(lambda: not any(map(is_alive, family)), 60)


@contextlib.asynccontextmanager
async def captioned_by_the_miniature(unused, golden, folder):
    async with (
        browser_saying(repeatable(golden / "clips/meeting.wav"), folder) as browser,
        python(folder / "log", unused, COMMAND, "--model", str(golden / "streaming")) as printed,
    ):
        page = await join(browser, await read_link(printed))
        await gets_a_new_caption(page)
        yield page, printed


async def test_the_command_starts_everything_and_speech_gets_a_caption(unused, golden, tmp_path):
    async with captioned_by_the_miniature(unused, golden, tmp_path) as (page, printed):
        assert set(await page.locator("#captions p:visible b").all_text_contents()) == {NAME}
        await printed(f"{NAME!r}: ")

        stun = await page.evaluate("peers.map(peer => peer.getConfiguration().iceServers)")
        assert stun and not any(stun)
        loaded = await page.evaluate("performance.getEntriesByType('resource').map(it => it.name)")
        assert loaded and all(url.startswith("http://127.0.0.1:") for url in loaded)
        command = child_with(psutil.Process(), COMMAND)
        for child in command.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                # The worker's WebRTC library offers an ICE candidate on each of the machine's
                # addresses for a moment. A server would listen on all of them at once.
                sockets = child.net_connections("tcp")
                assert not {each.laddr.ip for each in sockets} & {"0.0.0.0", "::"}
                assert {each.raddr.ip for each in sockets if each.raddr} <= {"127.0.0.1"}
        await ends_whole(command, signal.SIGKILL)


@pytest.mark.slow
async def test_with_no_options_a_recorded_voice_gets_its_words(unused, data, tmp_path):
    folder = data / "speech/read-english"
    sentence = json.loads((folder / "reference.json").read_bytes())[4]
    normalise = EnglishTextNormalizer()
    async with (
        browser_saying(repeatable(folder / f"{sentence['session_id']}.flac"), tmp_path) as browser,
        python(tmp_path / "log", unused, COMMAND) as printed,
    ):
        page = await join(browser, await read_link(printed))
        for _ in range(3):  # The transcriber may have come in the middle of the first.
            await gets_a_new_caption(page)
        await page.screenshot(path=tmp_path / "captions.png")
        heard = await page.locator(".final:visible span").all_inner_texts()
    assert min(jiwer.wer(normalise(sentence["words"]), normalise(text)) for text in heard) <= 0.25


@pytest.mark.slow
async def test_what_is_killed_comes_back_and_ctrl_c_ends_it_all(unused, golden, tmp_path):
    async with captioned_by_the_miniature(unused, golden, tmp_path) as (page, printed):
        command = child_with(psutil.Process(), COMMAND)
        for word, name in [
            ("livekit-server", "LiveKit"),
            ("livekit.agents", "the transcriber"),
            ("serve", "the model server"),
        ]:
            child_with(command, word).kill()
            await printed(f"Lost {name}")
            for _ in range(2):  # The first may be the line that the kill cut off.
                await gets_a_new_caption(page)
        await ends_whole(command, signal.SIGINT)
    assert "KeyboardInterrupt" not in (tmp_path / "log").read_text()


@pytest.mark.slow
async def test_what_is_running_is_used_and_left_running(livekit_server, golden, tmp_path):
    worker = ["-m", "livekit.agents", "start", "--dev", "examples/room_transcriber.py"]
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        browser = await enter(browser_saying(repeatable(golden / "clips/meeting.wav"), tmp_path))
        model = await enter(serve(ToneEngine()))
        environment = livekit_server.environment | {"VIBEASR_URL": model.url}
        worker_printed = await enter(python(tmp_path / "worker.log", environment, *worker))
        await worker_printed("registered worker")
        for _ in range(2):
            async with python(tmp_path / "log", environment, COMMAND) as printed:
                page = await join(browser, await read_link(printed))
                await gets_a_new_caption(page)
                assert re.findall("Starting (.*)", await printed("Using")) == ["the page"]
                await page.close()


@pytest.mark.slow
async def test_a_model_that_cannot_load_stops_the_command(unused, tmp_path):
    (model := tmp_path / "empty").mkdir()
    async with python(tmp_path / "log", unused, COMMAND, "--model", str(model)) as printed:
        assert "vibeasr: " in await printed("Stopping, because the model server ended")


def test_a_part_that_keeps_crashing_stops_the_command(capsys):
    program = start.Program("the transcriber", ["sh", "-c", "exit 3"], lambda: True)
    program.start()
    with pytest.raises(SystemExit, match="the transcriber ended with status 3"):
        for _ in range(20):
            program.process.wait()
            program.has_worked = True
            program.keep_running()
    program.stop()
    assert capsys.readouterr().err.count("Lost the transcriber") == start.MAX_RESTARTS


@pytest.fixture
def refusal(monkeypatch, unused):
    async def run(environment, *options):
        monkeypatch.setattr(start.os, "environ", dict(start.os.environ) | unused | environment)
        monkeypatch.setattr(sys, "argv", [COMMAND, *options])

        def main():
            with pytest.raises(SystemExit) as stopped:
                start.main()
            return stopped.value.code

        return await asyncio.to_thread(main)

    return run


async def test_what_is_absent_or_wrong_is_named(refusal, livekit_server, tmp_path):
    assert "livekit-server is not on PATH. Install" in await refusal({"PATH": str(tmp_path)})
    assert "LIVEKIT_URL must look like" in await refusal({"LIVEKIT_URL": "127.0.0.1:7880"})
    wrong = livekit_server.environment | {"LIVEKIT_API_SECRET": "not-the-secret" * 3}
    assert "set LIVEKIT_API_KEY and LIVEKIT_API_SECRET" in await refusal(wrong)
    async with serve(ToneEngine()) as model:
        assert "has its own model" in await refusal({"VIBEASR_URL": model.url}, "--model=other")
        assert "check LIVEKIT_URL" in await refusal(wrong | {"LIVEKIT_URL": model.url})
