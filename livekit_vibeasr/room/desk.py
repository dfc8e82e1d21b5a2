"""Where the tracks meet: one clock, echo removal, then each track's own channel."""

import asyncio
import itertools
import time
from collections.abc import Mapping

from ..core.audio import Pcm, to_samples
from ..core.echo import EchoRemover
from .channel import Channel
from .clock import Aligner, Block, Instant, TrackClock

STALL = to_samples(0.5)
"""A track that sends nothing for this long has stopped, and its utterance ends."""

_TICK_S = 0.05


class Desk:
    def __init__(self) -> None:
        self.channels: dict[str, Channel] = {}
        self._keys = itertools.count()
        self._origin = time.monotonic()
        self._echo = EchoRemover()
        self._aligner = Aligner()
        self._clocks: dict[str, TrackClock] = {}
        self._heard_at: dict[str, int] = {}
        self._ticker: asyncio.TimerHandle | None = None

    @property
    def now(self) -> int:
        return to_samples(time.monotonic() - self._origin)

    def __contains__(self, key: str) -> bool:
        return key in self._clocks

    def add(self, channel: Channel | None) -> str:
        """Return a new track's key. Without a channel, it only reveals its echo in the others."""
        key = str(next(self._keys))
        self._clocks[key] = TrackClock()
        if channel:
            self.channels[key] = channel
        return key

    def push(self, key: str, pcm: Pcm) -> None:
        """Take live audio, which has just arrived."""
        now = self._heard_at[key] = self.now
        self._align(key, self._clocks[key].push(pcm, now))
        self._keep_ticking()

    def hear(self, offset: int, blocks: Mapping[str, Pcm]) -> None:
        """Take one block of each track, already lined up."""
        for key, cleaned in self._echo.process(blocks).items():
            if channel := self.channels.get(key):
                channel.hear(offset, blocks[key], cleaned)

    def flush(self, key: str) -> None:
        self._heard_at.pop(key, None)
        self._align(key, self._clocks[key].flush(self.now))
        self._deliver(self._aligner.withdraw(key))
        if channel := self.channels.get(key):
            channel.transcriber.flush()

    def remove(self, key: str) -> None:
        """End a track. Its channel goes on until its last words are final."""
        self.flush(key)
        if channel := self.channels.pop(key, None):
            channel.transcriber.end_input()
        del self._clocks[key]
        self._echo.forget(key)

    def _align(self, key: str, blocks: list[Block]) -> None:
        for block in blocks:
            self._deliver(self._aligner.add(key, block))

    def _deliver(self, instants: list[Instant]) -> None:
        for instant in instants:
            if instant.late:
                for key, pcm in instant.blocks.items():
                    if channel := self.channels.get(key):
                        channel.hear(instant.offset, pcm, pcm)
            else:
                self.hear(instant.offset, instant.blocks)

    def _keep_ticking(self) -> None:
        if self._ticker is None and self._heard_at:
            due = self.now + to_samples(_TICK_S)
            self._ticker = asyncio.get_running_loop().call_later(_TICK_S, self._tick, due)

    def _tick(self, due: int) -> None:
        """Judge by when the tick was due: after a blocked event loop, frames are still queued."""
        self._ticker = None
        self._deliver(self._aligner.release(due))
        if self.now - due > STALL // 2:
            self._heard_at = dict.fromkeys(self._heard_at, self.now)
        for key, heard_at in list(self._heard_at.items()):
            if due - heard_at > STALL:
                self.flush(key)
        self._keep_ticking()
