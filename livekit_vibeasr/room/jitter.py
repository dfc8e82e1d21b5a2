"""Follows the jitter buffer, in which WebRTC holds a track's packets until it plays them."""

import asyncio
import logging
from typing import NamedTuple

from livekit import rtc
from livekit.agents.utils import aio

from . import ffi

logger = logging.getLogger(__name__)

POLL_S = 0.5
_UNDECODED_PACKETS = 15
"""More than wait in the jitter buffer when none has been played for a whole poll."""


class _Counters(NamedTuple):
    """Totals since the track began. `waited_s` is summed over the samples that were played."""

    num_packets: int = 0
    num_played: int = 0
    waited_s: float = 0.0


class JitterBuffer:
    """What a track's counters show. They are polled, since the SDK has no event for it.

    Attributes:
        delay_s: How long audio now waits. After the network stalls, this can stay above a second.
        undecrypted: Packets arrive and none can be decrypted. A wrong key only gives silence.
    """

    def __init__(self, track: rtc.Track, *, encrypted: bool) -> None:
        self.delay_s = 0.0
        self.undecrypted = False
        self._track = track
        self._encrypted = encrypted
        self._polled = self._last_played = _Counters()
        self._task = asyncio.create_task(self._poll())

    async def aclose(self) -> None:
        await aio.cancel_and_wait(self._task)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_S)
            try:
                stats = await ffi.get_stats(self._track)
            except Exception:  # The SDK raises nothing narrower for a track that is gone.
                continue
            for rtp in (each.inbound_rtp for each in stats if each.HasField("inbound_rtp")):
                played = rtp.inbound.jitter_buffer_emitted_count, rtp.inbound.jitter_buffer_delay
                self._update(_Counters(rtp.received.packets_received, *played))

    def _update(self, now: _Counters) -> None:
        before = self._last_played
        if num_played := now.num_played - before.num_played:
            self.delay_s = (now.waited_s - before.waited_s) / num_played
            self._last_played, self.undecrypted = now, False
        elif now == self._polled:  # Nothing comes, and the buffer has run empty.
            self.delay_s = 0.0
        elif self._encrypted and now.num_packets - before.num_packets > _UNDECODED_PACKETS:
            if not self.undecrypted:
                logger.error("Track %s cannot be decrypted: check the key", self._track.sid)
            self.undecrypted = True
        self._polled = now
