"""A model server whose engine answers at once, in a process of its own."""

import asyncio
import contextlib
import multiprocessing
from collections.abc import Iterator
from multiprocessing.connection import Connection

from livekit_vibeasr.core.protocol import Segment
from livekit_vibeasr.engines.base import Decoded
from tests.support.serving import serve
from tests.support.tones import ToneEngine


class InstantEngine(ToneEngine):
    async def decode(self, audio, priority) -> Decoded:
        return Decoded((Segment(text="words", start=0, end=len(audio)),), len(audio))


@contextlib.contextmanager
def instant_server() -> Iterator[str]:
    """Yield its URL."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run, args=(theirs,), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()


def _run(pipe: Connection) -> None:
    async def run() -> None:
        async with serve(InstantEngine()) as server:
            pipe.send(server.url)
            await asyncio.Future()

    asyncio.run(run())
