"""Reads one LiveKit audio track."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable

from livekit import rtc
from livekit.agents.utils import aio
from livekit.rtc._ffi_client import FfiClient

from ..core.audio import SAMPLE_RATE
from ..core.echo import BLOCK_SAMPLES

logger = logging.getLogger(__name__)

FRAME_MS = 1000 * BLOCK_SAMPLES // SAMPLE_RATE
GRACE_S = 0.3
"""Signalling and audio travel apart, so words can be this far on the wrong side of an event."""
_GRACE_FRAMES = round(GRACE_S * 1000 / FRAME_MS)
_CHECK_EVERY_S = 0.5
_UNDECODED_PACKETS = 15
"""More than wait in the jitter buffer when none has been played for a whole check."""


class _AudioStream(rtc.AudioStream):
    """The SDK wakes every stream for every track's frames, which at 50 tracks takes a whole core.

    It has no public way to narrow that, so this replaces its subscription before the first frame.
    That is private to the SDK, so pyproject.toml pins the one version that this was tested on.
    """

    def __init__(self, track: rtc.Track) -> None:
        super().__init__(track, sample_rate=SAMPLE_RATE, num_channels=1, frame_size_ms=FRAME_MS)
        events, handle = FfiClient.instance.queue, self._ffi_handle.handle
        events.unsubscribe(self._ffi_queue)
        self._ffi_queue = events.subscribe(
            self._loop, filter_fn=lambda event: event.audio_stream_event.stream_handle == handle
        )


class TrackReader:
    """Passes a track's audio on, except while it is muted.

    Attributes:
        undecrypted: Packets arrive and none can be decrypted, as `check_decryption` finds.
    """

    def __init__(
        self,
        track: rtc.Track,
        *,
        muted: bool,
        push: Callable[[rtc.AudioFrame], None],
        flush: Callable[[], None],
    ) -> None:
        self.undecrypted = False
        self._track = track
        self._checks = aio.TaskSet()
        self._push = push
        self._flush = flush
        self._muted = muted
        self._muting: asyncio.TimerHandle | None = None
        self._while_muted: deque[tuple[float, rtc.AudioFrame]] = deque(maxlen=_GRACE_FRAMES)
        self._stream = _AudioStream(track)
        self._task = asyncio.create_task(self._read())

    def check_decryption(self) -> None:
        self._checks.create_task(self._check_decryption())

    def mute(self) -> None:
        if not self._muted and not self._muting:
            self._muting = asyncio.get_running_loop().call_later(GRACE_S, self._fall_silent)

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
            await aio.cancel_and_wait(*self._checks.tasks)
            await self._stream.aclose()

    async def _read(self) -> None:
        async for event in self._stream:
            if self._muted:
                self._while_muted.append((time.monotonic(), event.frame))
            else:
                self._push(event.frame)

    async def _check_decryption(self) -> None:
        """With a wrong key the SDK gives silence and no event, so only its counters show it."""
        num_played = num_packets = 0
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            try:
                stats = await self._track.get_stats()
            except Exception:  # The SDK raises nothing narrower while it reconnects.
                continue
            for rtp in (each.inbound_rtp for each in stats if each.HasField("inbound_rtp")):
                played, packets = (
                    rtp.inbound.jitter_buffer_emitted_count,
                    rtp.received.packets_received,
                )
                if played != num_played:
                    num_played, num_packets, self.undecrypted = played, packets, False
                elif packets - num_packets > _UNDECODED_PACKETS and not self.undecrypted:
                    self.undecrypted = True
                    logger.error("Track %s cannot be decrypted: check the key", self._track.sid)

    def _fall_silent(self) -> None:
        self._muted, self._muting = True, None
        self._flush()

    def _cancel_muting(self) -> None:
        if self._muting:
            self._muting.cancel()
            self._muting = None
