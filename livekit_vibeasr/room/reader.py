"""Reads one LiveKit audio track."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from livekit import rtc
from livekit.agents.utils import aio

from ..core.audio import SAMPLE_RATE
from ..core.echo import BLOCK_SAMPLES
from . import ffi
from .jitter import LATE_S, JitterBuffer

FRAME_MS = 1000 * BLOCK_SAMPLES // SAMPLE_RATE
GRACE_S = 0.3
"""Signalling and audio travel apart, so words can be this far on the wrong side of an event."""
_GRACE_FRAMES = round(GRACE_S * 1000 / FRAME_MS)

DROPPED = "the end of their audio could not be received, as the network had delayed it"
PACKETS_LOST = "their audio could not be received, as the network lost it"


class TrackReader:
    """Passes a track's audio on, except while it is muted."""

    def __init__(
        self,
        track: rtc.Track,
        *,
        muted: bool,
        push: Callable[[rtc.AudioFrame], None],
        flush: Callable[[], None],
        report_lost: Callable[[float, str], None],
        encrypted: bool = False,
    ) -> None:
        self._push = push
        self._flush = flush
        self._report_lost = report_lost
        self._muted = muted
        self._muted_at = 0.0
        self._muting: asyncio.Task[None] | None = None
        self._while_muted: deque[tuple[float, rtc.AudioFrame]] = deque(maxlen=_GRACE_FRAMES)
        self._stream = ffi.AudioStream(track, sample_rate=SAMPLE_RATE, frame_size_ms=FRAME_MS)
        self._task = asyncio.create_task(self._read())
        self.buffer = JitterBuffer(track, self._on_packets_lost, encrypted=encrypted)

    @property
    def late_s(self) -> float:
        return 0.0 if self._muted else self.buffer.late_s

    def mute(self) -> None:
        if not self._muted and not self._muting:
            self._muted_at = time.monotonic()
            self._muting = asyncio.create_task(self._fall_silent())

    def unmute(self) -> None:
        self._cancel_muting()
        self._muted = False
        self.buffer.expect_packets()
        while self._while_muted:
            arrived, frame = self._while_muted.popleft()
            if time.monotonic() - arrived <= GRACE_S:
                self._push(frame)

    async def aclose(self, grace_s: float, *, can_poll: bool = True) -> None:
        """Read on for up to `grace_s`, for the words that are still on their way.

        The SDK drops what the jitter buffer holds, so a delayed track ends in a gap instead.
        """
        try:
            if not grace_s:
                self._task.cancel()
            if can_poll:
                await self.buffer.poll()
            since_mute_s = time.monotonic() - self._muted_at if self._muting else 0.0
            if not self._muted and (unread_s := self.buffer.held_s - since_mute_s) > LATE_S:
                self._report_lost(unread_s, DROPPED)
            else:
                await asyncio.wait([self._task], timeout=grace_s)
        finally:
            self._cancel_muting()
            await aio.cancel_and_wait(self._task)
            await self.buffer.aclose()
            await self._stream.aclose()
        if not self._task.cancelled():
            self._task.result()

    async def _read(self) -> None:
        async for event in self._stream:
            if self._muted:
                self._while_muted.append((time.monotonic(), event.frame))
            else:
                self._push(event.frame)

    async def _fall_silent(self) -> None:
        """Wait for what was said before the mute, which the jitter buffer may still hold."""
        due = self._muted_at + GRACE_S
        await asyncio.sleep(GRACE_S)
        # After the event loop was blocked, any wait would pass on the later frames that queued up.
        if time.monotonic() < due + GRACE_S:
            await self.buffer.poll()
        if (left_s := due + self.buffer.held_s - time.monotonic()) > 0:
            await asyncio.sleep(left_s)
        self._muted, self._muting = True, None
        self._flush()

    def _on_packets_lost(self, duration_s: float) -> None:
        if not self._muted:
            self._report_lost(duration_s, PACKETS_LOST)

    def _cancel_muting(self) -> None:
        if self._muting:
            self._muting.cancel()
            self._muting = None
