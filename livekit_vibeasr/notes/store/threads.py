"""Disk work away from the event loop."""

import asyncio
from collections.abc import Callable, Generator
from contextlib import closing
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Unlike `asyncio.to_thread`, a cancelled call waits for its work, which must be short.

    Otherwise a write could land after the folder's lock has passed to another process.
    """
    task = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


async def in_steps(work: Generator[None, None, None]) -> None:
    """Run long work in a thread. It can be cancelled wherever it yields."""
    with closing(work):
        while not await in_thread(next, work, True):
            pass
