"""Runs the repository's programs as their users do."""

import asyncio
import contextlib
import os
import signal
import sys
from pathlib import Path

from .serving import until

ROOT = Path(__file__).parents[2]


@contextlib.asynccontextmanager
async def python(log, environment, *arguments):
    """Yield a function that waits for the program to print a text, and returns all it printed."""
    with log.open("w") as output:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, *arguments),
            cwd=ROOT,
            env=os.environ | environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    async def printed(text):
        await until(lambda: text in log.read_text() or process.returncode is not None, 120)
        assert text in log.read_text()
        return log.read_text()

    printed.group = process.pid
    try:
        yield printed
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
