import subprocess
import sys

from livekit_vibeasr.cli import download
from livekit_vibeasr.engines.base import ModelError
from livekit_vibeasr.engines.hardware import Gpu, Hardware
from livekit_vibeasr.engines.load import GPU_MODEL


def test_help_and_the_private_server_need_neither_torch_nor_livekit():
    program = """
import sys
sys.modules.update(torch=None, transformers=None, huggingface_hub=None, livekit=None)
from livekit_vibeasr import private_server
assert "livekit_vibeasr.server" not in sys.modules
from livekit_vibeasr.cli import main
assert main(["--help"]) == 0
assert main(["serve", "--port=0"]) == main(["download"]) == 1
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert "transcribe" in result.stdout
    assert result.stderr.count("with its [server] extra") == 2


def test_an_unexpected_error_is_one_line_too(vibeasr, monkeypatch):
    def fail(model):
        raise RuntimeError("out of\nluck")

    monkeypatch.setattr(download, "locate", fail)

    assert vibeasr("download", "--model", "a").error == "vibeasr: RuntimeError: out of luck"


def test_download_fetches_the_voice_encoder_and_each_model(vibeasr, monkeypatch):
    monkeypatch.setattr(download, "fetch_weights", lambda name: (name, "cache/voices"))
    monkeypatch.setattr(download, "locate", lambda model: f"cache/{model}")

    def fetched(free_gib, *options):
        hardware = Hardware(64, Gpu("cuda", "card", free_gib))
        monkeypatch.setattr("livekit_vibeasr.engines.load.inspect_hardware", lambda _: hardware)
        *models, encoder = vibeasr("download", *options).out.split()
        assert encoder == "cache/voices"
        return [path.rpartition("/")[2] for path in models]

    pair = ["VibeVoice-ASR-Streaming-7B", "VibeVoice-ASR-HF"]
    assert fetched(79) == fetched(79, "--model", GPU_MODEL) == pair
    assert fetched(12) == ["VibeVoice-ASR-Streaming-1.5B"]
    assert fetched(12, "--model", GPU_MODEL, "--model", "b") == [pair[0], "b"]


def test_download_fails_for_the_voice_encoder_only_if_one_was_asked_for(vibeasr, monkeypatch):
    def fail(name):
        raise ModelError("cannot fetch the voice encoder")

    monkeypatch.setattr(download, "fetch_weights", fail)
    monkeypatch.setattr(download, "locate", lambda model: f"cache/{model}")
    monkeypatch.delenv("VIBEASR_VOICE_MODEL")

    status, out, err = vibeasr("download", "--model", "a")
    assert (status, out) == (0, "cache/a\n") and "Only personal tracks will work" in err
    assert "cannot fetch" in vibeasr("download", "--model", "a", "--voice-model", "campplus").error


def test_livekit_logging_at_exit_does_not_abort_the_process(monkeypatch):
    monkeypatch.setenv("LIVEKIT_RTC_DEBUG", "1")
    program = """
import logging, sys, threading, time
from livekit import rtc
from livekit_vibeasr.cli import app, main

class SlowTeardown:
    def __del__(self, sleep=time.sleep):
        sleep(2)

@app.command()
def resample():
    sys.slow, logged = SlowTeardown(), threading.Event()
    logger = logging.getLogger("livekit")
    logger.setLevel("DEBUG")
    logger.addFilter(lambda _: logged.set() or time.sleep(1))
    rtc.AudioResampler(24_000, 16_000)
    logged.wait(20)
    print("done")

sys.exit(main())
"""
    result = subprocess.run([sys.executable, "-c", program, "resample"], capture_output=True)

    assert (result.returncode, result.stdout, result.stderr) == (0, b"done\n", b"")
