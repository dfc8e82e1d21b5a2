"""A model server in a process of its own. It is forked, so that a restart need not import torch."""

import asyncio
import contextlib
import multiprocessing

import psutil

from tests.support.serving import serve, until
from tests.support.tones import ToneEngine


@contextlib.asynccontextmanager
async def server_process(model, port):
    """Yield a `psutil.Process` that serves "tones" or the "miniature", and end it with SIGKILL."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "tests.support.vibevoice"])
    ready = context.Event()
    process = context.Process(target=_run, args=(model, port, ready), daemon=True)
    await asyncio.to_thread(process.start)
    try:
        await until(ready.is_set, 300)
        yield psutil.Process(process.pid)
    finally:
        process.kill()
        process.join()


def _run(model, port, ready):
    from tests.support.vibevoice import load_miniature

    async def run():
        engine = ToneEngine(delay_s=0.02, window_s=2.0) if model == "tones" else load_miniature()
        async with serve(engine, port):
            ready.set()
            await asyncio.Future()

    asyncio.run(run())
