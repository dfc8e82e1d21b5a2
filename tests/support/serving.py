"""A model server in the test's own event loop, and small helpers for its clients."""

import asyncio
import socket

from livekit_vibeasr import STT, RoomListener, Speaker
from livekit_vibeasr.client import retry
from livekit_vibeasr.server import Server

from .tones import LoudnessVAD


def serve(engine, port=0, **options):
    """Use with `async with`."""
    return Server(engine, port=port, **options)


def retry_at_once(monkeypatch):
    for policy in (retry.LIVE, retry.PLAYBACK, retry.FINAL_PASS):
        monkeypatch.setattr(policy, "longest_pause_s", 0.005)


def limit_retries(monkeypatch, count):
    """Have the final pass and a delivery give up after this many retries in a row."""
    retry_at_once(monkeypatch)
    decide = retry.Backoff.next_pause_s

    def limited(self, error, **known):
        if self._policy in (retry.FINAL_PASS, retry.DELIVERY) and self.failures >= count:
            raise error
        return decide(self, error, **known)

    monkeypatch.setattr(retry.Backoff, "next_pause_s", limited)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def tone_stt(url, **options):
    return STT(url=url, **{"vad": LoudnessVAD(), "turn_detector": None} | options)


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
