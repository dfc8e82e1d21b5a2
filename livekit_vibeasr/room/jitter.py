"""Follows the jitter buffer, in which WebRTC holds a track's packets until it plays them.

When the network stalls, packets are lost or arrive later in one burst. WebRTC plays a burst at the
usual speed, so the track can stay late by as long as the stall took.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from livekit import rtc
from livekit.agents.utils import aio

from . import ffi

logger = logging.getLogger(__name__)

POLL_S = 0.5
_POLL_TIMEOUT_S = 1.0
LATE_S = 0.5
"""The buffer always holds some audio. Above this, the network has delayed the track."""
_LOST_S = 0.2
"""A loss of more than this between two polls can hide a word, and is reported."""
_WINDOW_S = 5.0
"""Longer than the 4 s that the buffer can hold."""
_OPUS_RATE = 48_000
_UNDECODED_PACKETS = 15
"""More than wait in the jitter buffer when none has been played for a whole poll."""


class _Counters(NamedTuple):
    """Totals since the track began. `waited_s` is summed over the samples that were played."""

    num_packets: int = 0
    num_lost: int = 0
    num_played: int = 0
    waited_s: float = 0.0

    @property
    def packet_s(self) -> float:
        """The audio in one packet. It comes out too low while packets wait, and never too high."""
        return self.num_played / _OPUS_RATE / (self.num_packets + 1)


class _Poll(NamedTuple):
    at: float
    counters: _Counters
    held_s: float


class JitterBuffer:
    """What a track's counters show. They are polled, since the SDK has no event for it.

    Args:
        on_lost: Is called with a duration up to now, within which packets were lost.

    Attributes:
        undecrypted: Packets arrive and none can be decrypted. A wrong key only gives silence.
    """

    def __init__(
        self, track: rtc.Track, on_lost: Callable[[float], None], *, encrypted: bool
    ) -> None:
        self.undecrypted = False
        self._track = track
        self._on_lost = on_lost
        self._encrypted = encrypted
        self._polls = deque([_Poll(monotonic(), _Counters(), 0.0)])
        self._last_played = _Counters()
        self._flowed_at = monotonic()
        self._task = asyncio.create_task(self._keep_polling())

    @property
    def held_s(self) -> float:
        """How much audio had arrived and was still to be played, at the last poll."""
        return self._polls[-1].held_s

    @property
    def late_s(self) -> float:
        """At most how long ago the audio that plays now was said, or 0 if it is on time.

        A stall counts until a poll finds packets again, since a burst may already be playing.
        """
        late_s = max(poll.held_s for poll in self._polls)
        if self._polls[-1].at - self._flowed_at >= POLL_S:
            late_s = max(late_s, min(monotonic() - self._flowed_at, _WINDOW_S))
        return late_s + POLL_S if late_s > LATE_S else 0.0

    def expect_packets(self) -> None:
        """Note an unmute, so that the time without packets is not taken for a stall."""
        self._flowed_at = monotonic()

    async def poll(self) -> None:
        try:
            async with asyncio.timeout(_POLL_TIMEOUT_S):
                stats = await ffi.get_stats(self._track)
        except Exception:  # The SDK raises nothing narrower for a track that is gone.
            return
        for rtp in (each.inbound_rtp for each in stats if each.HasField("inbound_rtp")):
            played = rtp.inbound.jitter_buffer_emitted_count, rtp.inbound.jitter_buffer_delay
            self._update(
                _Counters(rtp.received.packets_received, rtp.received.packets_lost, *played)
            )

    async def aclose(self) -> None:
        await aio.cancel_and_wait(self._task)

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(POLL_S)
            await self.poll()

    def _update(self, now: _Counters) -> None:
        at, last = monotonic(), self._polls[-1]
        packet_s = max(poll.counters.packet_s for poll in self._polls)
        self._polls.append(_Poll(at, now, max(self._wait_s(now), self._growth_s(now, packet_s))))
        while self._polls[0].at < at - _WINDOW_S:
            self._polls.popleft()
        if (lost_s := (now.num_lost - last.counters.num_lost) * packet_s) > _LOST_S:
            # The counters do not say which packets of a stall were lost.
            self._on_lost(max(lost_s, at - self._flowed_at) + POLL_S)
        if now.num_packets > last.counters.num_packets:
            self._flowed_at = at
        self._check_key(now, last.counters)

    def _wait_s(self, now: _Counters) -> float:
        """How long the samples played since the last poll had waited. A burst shows late here."""
        last = self._polls[-1]
        if num_played := now.num_played - last.counters.num_played:
            return (now.waited_s - last.counters.waited_s) / num_played
        is_empty = monotonic() - last.at >= POLL_S
        return 0.0 if is_empty else last.held_s

    def _growth_s(self, now: _Counters, packet_s: float) -> float:
        """How much more has arrived than was played, since any recent poll. It shows a burst."""
        return max(
            (now.num_packets - then.num_packets) * packet_s
            - (now.num_played - then.num_played) / _OPUS_RATE
            for _, then, _ in self._polls
        )

    def _check_key(self, now: _Counters, last: _Counters) -> None:
        """A burst that has only just come is not played yet, so this counts the last poll's."""
        if now.num_played > self._last_played.num_played:
            self._last_played, self.undecrypted = now, False
        elif self._encrypted and not self.undecrypted:
            self.undecrypted = last.num_packets - self._last_played.num_packets > _UNDECODED_PACKETS
            if self.undecrypted:
                logger.error("Track %s cannot be decrypted: check the key", self._track.sid)
