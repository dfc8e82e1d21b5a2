"""Decides whose request the engine gets next, and measures how busy live speech keeps it.

- Finals, which include preflights and committed windows, wait only for other live finals.
- Recordings wait in a queue of their own, and get a small share of the engine.
- Interims never wait. They run if there is room to spare, and are dropped otherwise.
- While established streams are talking, a crowd of newcomers may fill only a part of the engine.
  It waits in the queue, and does not slow the streams that were there before it.
"""

import asyncio
import math
import statistics
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ..core.protocol import Open
from ..engines.base import Decoded, Priority
from .metrics import Metrics
from .watchdog import Watchdog

FULL_OCCUPANCY = 0.7
"""The share of the engine that finals may fill. Beyond it, their waits grow steeply."""
INTERIM_SHARE = 0.75
RECORDED_SHARE = 0.25
NEWCOMER_SHARES = (0.25, 0.75)
"""The least and the most of the engine that newcomers may fill beside established streams."""
NEWCOMER_GAIN = 0.25
"""How far one final moves that share. Finals differ in cost, so a single one says little."""
NEWCOMER_INTERIM_SHARE = 0.5
"""The part of their share that newcomers may fill with interims. The rest is for their finals."""
THIN_FROM = 0.5
"""The lateness from which interims, recordings and newcomers get less of the engine."""

UNLOADED_SHARE = 0.25
UNLOADED_SAMPLES = 20
"""The unloaded time is the mean of this many finals, from the smallest batches seen. A batch that
fills more than `UNLOADED_SHARE` of the engine never counts."""

WINDOW_S = (1.0, 5.0)
WINDOW_REQUESTS = 10
"""A measurement lasts until it holds this many requests, within `WINDOW_S`."""


def now() -> float:
    return asyncio.get_running_loop().time()


@dataclass(eq=False)
class Seat:
    """An admitted stream.

    Attributes:
        rank: Its place in the order of admission.
        active_at: When it last sent audio or got an answer. Infinite while it waits for one.
        first_final_at: When it first asked the engine for a final.
    """

    rank: int
    options: Open
    admitted_at: float
    active_at: float = -math.inf
    first_final_at: float = math.inf


class _RequestQueue:
    """Lets requests into `width` slots, and counts how long those are busy.

    A slot is busy from when it is given, so a slow event loop counts as load too. While a request
    waits, all slots count as busy, including any that it may not take.

    Args:
        may_start: Whether the stream of this rank may take a free slot now.
    """

    def __init__(self, width: int, may_start: Callable[[int], bool] = lambda _: True) -> None:
        self.width = width
        self.by_rank = False
        self.running = 0
        self.waiting: dict[asyncio.Future[None], int] = {}
        self.num_done = 0
        self._may_start = may_start
        self._busy_s = 0.0
        self._counted_at = 0.0

    async def enter(self, rank: int) -> None:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._count_busy_time()
        self.waiting[turn] = rank
        self.fill()
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._count_busy_time()
                self.waiting.pop(turn, None)
            else:
                self.leave()
            raise

    def leave(self) -> None:
        self._count_busy_time()
        self.running -= 1
        self.num_done += 1
        self.fill()

    def fill(self) -> None:
        self._count_busy_time()
        while self.running < self.width:
            ready = [turn for turn, rank in self.waiting.items() if self._may_start(rank)]
            if not ready:
                return
            turn = min(ready, key=self.waiting.__getitem__) if self.by_rank else ready[0]
            del self.waiting[turn]
            if not turn.cancelled():
                self.running += 1
                turn.set_result(None)

    def take_busy_s(self) -> float:
        """Return the slots' busy seconds, and reset both that and `num_done`."""
        self._count_busy_time()
        busy_s, self._busy_s, self.num_done = self._busy_s, 0.0, 0
        return busy_s

    def _count_busy_time(self) -> None:
        at = now()
        self._busy_s += (self.width if self.waiting else self.running) * (at - self._counted_at)
        self._counted_at = at


class _Lateness:
    """Measures how much load slows finals, as a share of `max_delay_s`.

    Only the time beyond a final's unloaded time counts, so a slow but idle engine is not late.
    """

    def __init__(self, max_delay_s: float, largest_unloaded_batch: int) -> None:
        self._max_delay_s = max_delay_s
        self._largest_unloaded_batch = largest_unloaded_batch
        self._unloaded: list[tuple[int, float]] = []
        self._unloaded_s = 0.0
        self._recent_s: list[float] = []

    @property
    def on_time_s(self) -> float:
        """The longest that finals may take before other work is cut."""
        return self._unloaded_s + THIN_FROM * self._max_delay_s

    def record(self, waited_s: float, took_s: float, batch: int) -> None:
        self._recent_s.append(waited_s + took_s)
        if batch <= self._largest_unloaded_batch:
            # The sort is stable, so among equal batches the newest are kept.
            samples = sorted([(batch, took_s), *self._unloaded], key=lambda sample: sample[0])
            self._unloaded = samples[:UNLOADED_SAMPLES]
            self._unloaded_s = statistics.fmean(seconds for _, seconds in self._unloaded)

    def take_mean(self) -> float:
        """Return the mean lateness of the finals since the last call."""
        recent_s, self._recent_s = self._recent_s, []
        return (statistics.fmean(recent_s or [0.0]) - self._unloaded_s) / self._max_delay_s


class Scheduler:
    """Feeds an engine that works on `slots` requests at once.

    Args:
        max_delay_s: The engine is full when its finals take this much longer than they do
            unloaded. An engine with one slot is judged only by how busy it is.
    """

    def __init__(
        self, slots: int, max_delay_s: float, watchdog: Watchdog, metrics: Metrics
    ) -> None:
        self._slots = slots
        self._watchdog = watchdog
        self._metrics = metrics
        self._lateness = _Lateness(
            max_delay_s if slots > 1 else math.inf, self._width(UNLOADED_SHARE)
        )
        self._finals = _RequestQueue(slots, self._has_room_for)
        self._recorded = _RequestQueue(self._width(RECORDED_SHARE))
        self._num_interims = 0
        self._spare_share = 1.0
        self._first_newcomer = math.inf
        self._newcomer_width = float(self._width(NEWCOMER_SHARES[0]))
        metrics.gauge("requests_running", "Requests in the engine", self._count_busy)
        metrics.gauge("requests_waiting", "Requests queued for the engine", self._count_waiting)

    def allows_interim(self, seat: Seat) -> bool:
        return (
            not self._finals.waiting
            and self._count_busy() < self._interim_width()
            and self._has_room_for(seat.rank, NEWCOMER_INTERIM_SHARE)
        )

    def prioritize(self, *, by_rank: bool, first_newcomer: float) -> None:
        """Set how live finals share the engine.

        Args:
            by_rank: Serve them in order of admission, and not of arrival.
            first_newcomer: Streams from this rank on may fill only a part of the engine.
        """
        self._finals.by_rank, self._first_newcomer = by_rank, first_newcomer
        self._finals.fill()

    async def run(
        self, seat: Seat, priority: Priority, work: Callable[[], Awaitable[Decoded]]
    ) -> Decoded:
        if priority is Priority.INTERIM:
            self._num_interims += 1
            try:
                return await self._call(work)
            finally:
                self._num_interims -= 1
                self._finals.fill()
        queue = self._recorded if seat.options.recorded else self._finals
        queued_at, seat.active_at = now(), math.inf
        seat.first_final_at = min(seat.first_final_at, queued_at)
        try:
            await queue.enter(seat.rank)
            try:
                if queue is self._recorded:
                    return await self._call(work)
                return await self._call_and_time(work, now() - queued_at)
            finally:
                queue.leave()
        finally:
            seat.active_at = now()

    def measure(self, elapsed_s: float) -> float | None:
        """Return the load since the last measurement, where 1 is full, unless it is too soon."""
        shortest_s, longest_s = WINDOW_S
        if elapsed_s < (longest_s if self._finals.num_done < WINDOW_REQUESTS else shortest_s):
            return None
        occupancy = self._finals.take_busy_s() / elapsed_s / self._slots
        lateness = self._lateness.take_mean()
        # If finals are late while interims run, drop interims before refusing streams.
        has_interims = self._interim_width() > 1
        counted_lateness = min(lateness, THIN_FROM) if has_interims else lateness
        self._adjust_spare_share(lateness)
        return max(occupancy / FULL_OCCUPANCY, counted_lateness)

    def _adjust_spare_share(self, lateness: float) -> None:
        """Cut interims and recordings if finals are late: each request slows its whole batch."""
        if lateness >= 1:
            self._spare_share = 0.0
        elif lateness > THIN_FROM:
            self._spare_share /= 2
        else:
            self._spare_share = min(1.0, self._spare_share + 0.05)
        self._recorded.width = self._width(RECORDED_SHARE * self._spare_share)
        self._recorded.fill()

    async def _call_and_time(
        self, work: Callable[[], Awaitable[Decoded]], waited_s: float
    ) -> Decoded:
        """Also steer the newcomers' width to the batch in which a final would just be on time."""
        self._metrics.queue_wait.observe(waited_s)
        began, batch_before = now(), self._count_busy()
        decoded = await self._call(work)
        took_s, batches = now() - began, (batch_before, self._count_busy())
        self._lateness.record(waited_s, took_s, max(batches))
        least, most = (math.ceil(self._slots * share) for share in NEWCOMER_SHARES)
        target = min(batches) * self._lateness.on_time_s / max(took_s, 1e-6)
        target = min(max(least, target), most)
        self._newcomer_width += NEWCOMER_GAIN * (target - self._newcomer_width)
        return decoded

    async def _call(self, work: Callable[[], Awaitable[Decoded]]) -> Decoded:
        with self._watchdog.request():
            return await work()

    def _has_room_for(self, rank: int, share: float = 1.0) -> bool:
        """Recordings are not counted, since they must not keep a live newcomer waiting."""
        live = self._finals.running + self._num_interims
        return rank < self._first_newcomer or live < round(share * self._newcomer_width)

    def _interim_width(self) -> int:
        return self._width(INTERIM_SHARE * self._spare_share)

    def _count_busy(self) -> int:
        return self._finals.running + self._recorded.running + self._num_interims

    def _width(self, share: float) -> int:
        return max(1, int(self._slots * share))

    def _count_waiting(self) -> int:
        return len(self._finals.waiting) + len(self._recorded.waiting)
