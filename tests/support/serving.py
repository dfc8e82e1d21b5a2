"""A model server in the test's own event loop, and small helpers for its clients."""

import asyncio
import socket

from livekit_vibeasr import STT, RoomListener, Speaker
from livekit_vibeasr.server import Server

from .tones import LoudnessVAD


def serve(engine, port=0, **options):
    """Use with `async with`."""
    return Server(engine, port=port, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def tone_stt(url, **options):
    return STT(url=url, **{"vad": LoudnessVAD()} | options)


async def until(condition, timeout_s=20.0):
    async with asyncio.timeout(timeout_s):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


async def transcribe(stt, recordings, **options):
    """Play `{name: pcm}` through a listener, and return the finals in order of start."""
    listener = RoomListener(stt, **options)
    heard = []
    listener.on("utterance", heard.append)
    try:
        await listener.play({Speaker(name, name): pcm for name, pcm in recordings.items()})
    finally:
        await listener.aclose()
    return sorted((u for u in heard if u.is_final), key=lambda u: u.start_s)
