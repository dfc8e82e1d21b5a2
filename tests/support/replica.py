"""`vibeasr serve` in a process of its own, on an engine that needs no weights.

python -m tests.support.replica --model tones|paced:SLOTS [other options of serve]
"""

import asyncio
import contextlib
import subprocess
import sys
from pathlib import Path

import aiohttp

from livekit_vibeasr.core.protocol import ModelInfo, Segment
from livekit_vibeasr.engines.base import Capacity, Counters, Decoded, Vitals

WINDOW_SAMPLES, CHUNK_SAMPLES = 83_200, 70_400
TEXT = "about as many words as somebody says in one chunk "


class PacedEngine:
    """Has VibeVoice's windows, works on `slots` requests at once, and takes `cost_s` for each.

    With `crowding_s`, each other request that is running adds that much, as in a batch.
    """

    interim_rest = 1.0
    info = ModelInfo(name="paced", languages=("en",), labels=True, word_times=False, keyterms=True)
    vitals = Vitals()
    window_samples = WINDOW_SAMPLES

    def __init__(self, slots, cost_s=0.06, crowding_s=0.0):
        self.capacity, self.counters = Capacity(requests=slots), Counters()
        self._slots, self._running = asyncio.Semaphore(slots), 0
        self._cost_s, self._crowding_s = cost_s, crowding_s

    def open(self, options):
        """A recognizer of this engine has no state."""
        return self

    async def commit_window(self, window):
        return await self.decode_tail(window[:CHUNK_SAMPLES], None)

    async def decode_tail(self, tail, priority):
        async with self._slots:
            self._running += 1
            try:
                await asyncio.sleep(self._cost_s + self._crowding_s * (self._running - 1))
            finally:
                self._running -= 1
        return Decoded((Segment(text=TEXT, start=0, end=len(tail), label=0),), len(tail))

    def finish(self):
        pass

    def close(self):
        pass

    async def aclose(self):
        pass


@contextlib.asynccontextmanager
async def replica(model, port, *options):
    """Yield the process once it is ready."""
    command = [sys.executable, "-m", __name__, f"--model={model}", f"--port={port}", *options]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as process:
        try:
            await wait_until_ready(port, process)
            yield process
        finally:
            process.kill()


async def wait_until_ready(port, process):
    async with aiohttp.ClientSession() as session, asyncio.timeout(90):
        while process.poll() is None:
            with contextlib.suppress(aiohttp.ClientError):
                if (await session.get(f"http://127.0.0.1:{port}/health")).ok:
                    return
            await asyncio.sleep(0.05)
    raise RuntimeError(f"{process.args[0]} ended with status {process.returncode}")


def _load_engine(placement):
    model = placement.model
    if model.startswith("paced:"):
        return PacedEngine(int(model.removeprefix("paced:")))
    from .tones import ToneEngine

    return ToneEngine(delay_s=0.02, window_s=2.0)


if __name__ == "__main__":
    from livekit_vibeasr import cli

    from .fake_model import serve_fake

    serve_fake(_load_engine)
    sys.exit(cli.main(["serve", *sys.argv[1:]]))
