"""Plays recordings through a listener as if they were a room's tracks."""

import asyncio
import itertools
import time
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from livekit.agents.utils import aio

from ..core.audio import Pcm, to_seconds
from ..core.echo import BLOCK_SAMPLES
from .desk import Desk


async def play(desk: Desk, recordings: Mapping[str, Iterable[Pcm]], *, realtime: bool) -> None:
    """Return once every track is final. The first failure stops them all."""
    tasks = [desk.channels[key].task for key in recordings]
    tasks.append(asyncio.create_task(_feed(desk, recordings, realtime)))
    try:
        await asyncio.gather(*tasks)
    finally:
        await aio.cancel_and_wait(*tasks)


async def _feed(desk: Desk, recordings: Mapping[str, Iterable[Pcm]], realtime: bool) -> None:
    playing = {key: _blocks(pieces) for key, pieces in recordings.items()}
    began = time.monotonic()
    for offset in itertools.count(0, BLOCK_SAMPLES):
        blocks = {}
        for key in list(playing):
            if key not in desk.channels:
                del playing[key]
            elif (block := next(playing[key], None)) is None:
                desk.remove(key)
            else:
                blocks[key] = block
        if not blocks:
            return
        desk.hear(offset, blocks)
        for transcriber in [desk.channels[key].transcriber for key in blocks]:
            await transcriber.wait_for_room()
        if realtime:
            await asyncio.sleep(began + to_seconds(offset + 2 * BLOCK_SAMPLES) - time.monotonic())


def _blocks(pieces: Iterable[Pcm]) -> Iterator[Pcm]:
    rest: Pcm = np.zeros(0, np.int16)
    for piece in [pieces] if isinstance(pieces, np.ndarray) else pieces:
        audio = np.concatenate([rest, piece])
        whole = len(audio) - len(audio) % BLOCK_SAMPLES
        yield from audio[:whole].reshape(-1, BLOCK_SAMPLES)
        rest = audio[whole:]
    if len(rest):
        yield np.pad(rest, (0, BLOCK_SAMPLES - len(rest)))
