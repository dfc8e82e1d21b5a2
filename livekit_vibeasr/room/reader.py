"""Reads one LiveKit audio track."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable

from livekit import rtc

from ..core.audio import SAMPLE_RATE
from ..core.echo import BLOCK_SAMPLES
from . import ffi
from .jitter import JitterBuffer

FRAME_MS = 1000 * BLOCK_SAMPLES // SAMPLE_RATE
GRACE_S = 0.3
"""Signalling and audio travel apart, so words can be this far on the wrong side of an event."""
_GRACE_FRAMES = round(GRACE_S * 1000 / FRAME_MS)


class TrackReader:
    """Passes a track's audio on, except while it is muted."""

    def __init__(
        self,
        track: rtc.Track,
        *,
        muted: bool,
        push: Callable[[rtc.AudioFrame], None],
        flush: Callable[[], None],
        encrypted: bool = False,
    ) -> None:
        self._push = push
        self._flush = flush
        self._muted = muted
        self._muting: asyncio.Task[None] | None = None
        self._while_muted: deque[tuple[float, rtc.AudioFrame]] = deque(maxlen=_GRACE_FRAMES)
        self._stream = ffi.AudioStream(track, sample_rate=SAMPLE_RATE, frame_size_ms=FRAME_MS)
        self._task = asyncio.create_task(self._read())
        self.buffer = JitterBuffer(track, encrypted=encrypted)

    @property
    def unread_s(self) -> float:
        """How much audio has arrived and is still to be passed on."""
        return 0.0 if self._muted else self.buffer.delay_s

    def mute(self) -> None:
        if not self._muted and not self._muting:
            self._muting = asyncio.create_task(self._fall_silent())

    def unmute(self) -> None:
        self._cancel_muting()
        self._muted = False
        while self._while_muted:
            arrived, frame = self._while_muted.popleft()
            if time.monotonic() - arrived <= GRACE_S:
                self._push(frame)

    async def aclose(self, grace_s: float) -> None:
        """Read on for up to `grace_s`, for the words that are still on their way."""
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._task, grace_s)
        finally:
            self._cancel_muting()
            await self.buffer.aclose()
            await self._stream.aclose()

    async def _read(self) -> None:
        async for event in self._stream:
            if self._muted:
                self._while_muted.append((time.monotonic(), event.frame))
            else:
                self._push(event.frame)

    async def _fall_silent(self) -> None:
        """Wait for what was said before the mute, which the jitter buffer may still hold."""
        muted_at = time.monotonic()
        while time.monotonic() < muted_at + GRACE_S + self.buffer.delay_s:
            await asyncio.sleep(FRAME_MS / 1000)
        self._muted, self._muting = True, None
        self._flush()

    def _cancel_muting(self) -> None:
        if self._muting:
            self._muting.cancel()
            self._muting = None
