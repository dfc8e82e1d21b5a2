"""Decides whose request the engine gets next, and measures how busy live speech keeps it.

Finals (with preflights and committed windows) wait only for other live finals. Recordings have a
narrow lane of their own. Interims never wait: they run when there is room to spare, or not at all.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ..core.protocol import Open
from ..engines.base import Decoded, Priority
from .metrics import Metrics
from .refusal import Refusal
from .watchdog import Watchdog

FULL_OCCUPANCY = 0.7
"""The share of the engine that finals may fill. Beyond it, their waits grow steeply."""
INTERIM_SHARE = 0.75
RECORDED_SHARE = 0.25
THIN_FROM = 0.5
"""The share of the allowed delay at which interims and recordings start to give way."""

WINDOW_S = (1.0, 5.0)
WINDOW_REQUESTS = 10
"""A measurement lasts until it holds this many requests, within `WINDOW_S`."""


def now() -> float:
    return asyncio.get_running_loop().time()


@dataclass(eq=False)
class Seat:
    """An admitted stream. A lower `rank` was admitted earlier."""

    rank: int
    options: Open
    evict: Callable[[Refusal], None]
    active_at: float = -math.inf


class _Lane:
    """Lets `width` requests through at once. Nobody waits while there is room.

    A place is busy from when it is given, so a slow event loop counts as load too.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.by_rank = False
        self.running = 0
        self.waiting: dict[asyncio.Future[None], int] = {}
        self.num_done = 0
        self._busy_s = 0.0
        self._counted_at = 0.0

    async def enter(self, rank: int) -> None:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.waiting[turn] = rank
        self.fill()
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self.waiting.pop(turn, None)
            else:
                self.leave()
            raise

    def leave(self) -> None:
        self._count(-1)
        self.num_done += 1
        self.fill()

    def fill(self) -> None:
        while self.waiting and self.running < self.width:
            waiting = self.waiting
            turn = min(waiting, key=waiting.__getitem__) if self.by_rank else next(iter(waiting))
            del waiting[turn]
            if not turn.cancelled():
                self._count(+1)
                turn.set_result(None)

    def take_totals(self) -> tuple[float, int]:
        """Return the places' busy seconds and the requests done, and start both again."""
        self._count(0)
        totals, self._busy_s, self.num_done = (self._busy_s, self.num_done), 0.0, 0
        return totals

    def _count(self, change: int) -> None:
        at = now()
        self._busy_s += self.running * (at - self._counted_at)
        self._counted_at = at
        self.running += change


class Scheduler:
    """Feeds an engine that works on `slots` requests at once.

    Args:
        max_delay_s: The mean time of a final in the engine that counts as full load. It applies
            only with several slots: an engine with one takes as long whatever else is waiting.
    """

    def __init__(
        self, slots: int, max_delay_s: float, watchdog: Watchdog, metrics: Metrics
    ) -> None:
        self._slots = slots
        self._max_delay_s = max_delay_s if slots > 1 else math.inf
        self._watchdog = watchdog
        self._metrics = metrics
        self._finals = _Lane(slots)
        self._recorded = _Lane(self._width(RECORDED_SHARE))
        self._num_running = 0
        self._spare = 1.0
        metrics.gauge("requests_running", "Requests in the engine", lambda: self._num_running)
        metrics.gauge("requests_waiting", "Requests queued for the engine", self._count_waiting)

    @property
    def allows_interim(self) -> bool:
        busy = max(self._num_running, self._finals.running)
        return busy < self._width(INTERIM_SHARE * self._spare)

    def favour_seniors(self, favoured: bool) -> None:
        """Serve finals in order of admission, and not of arrival."""
        self._finals.by_rank = favoured

    async def run(
        self, seat: Seat, priority: Priority, work: Callable[[], Awaitable[Decoded]]
    ) -> Decoded:
        if priority is Priority.INTERIM:
            return await self._call(work)
        lane = self._recorded if seat.options.recorded else self._finals
        queued_at, seat.active_at = now(), math.inf
        try:
            await lane.enter(seat.rank)
            try:
                if lane is self._finals:
                    self._metrics.queue_wait.observe(now() - queued_at)
                return await self._call(work)
            finally:
                lane.leave()
        finally:
            seat.active_at = now()

    def measure(self, elapsed_s: float) -> float | None:
        """Return the load since the last measurement, where 1 is full, unless it is too soon."""
        shortest_s, longest_s = WINDOW_S
        if elapsed_s < (longest_s if self._finals.num_done < WINDOW_REQUESTS else shortest_s):
            return None
        busy_s, num_done = self._finals.take_totals()
        lateness = busy_s / max(1, num_done) / self._max_delay_s
        # Lateness that interims may have caused is theirs to pay for, and turns no stream away.
        charged = min(lateness, THIN_FROM) if self._spare else lateness
        self._thin(lateness)
        return max(busy_s / elapsed_s / self._slots / FULL_OCCUPANCY, charged)

    def _thin(self, lateness: float) -> None:
        """In a batch, every request slows the others, even while slots are free."""
        if lateness >= 1:
            self._spare = 0.0
        elif lateness > THIN_FROM:
            self._spare /= 2
        else:
            self._spare = min(1.0, self._spare + 0.05)
        self._recorded.width = self._width(RECORDED_SHARE * self._spare)
        self._recorded.fill()

    async def _call(self, work: Callable[[], Awaitable[Decoded]]) -> Decoded:
        self._num_running += 1
        try:
            with self._watchdog.request():
                return await work()
        finally:
            self._num_running -= 1

    def _width(self, share: float) -> int:
        return max(1, int(self._slots * share))

    def _count_waiting(self) -> int:
        return len(self._finals.waiting) + len(self._recorded.waiting)
