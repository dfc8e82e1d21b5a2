"""Who gets a stream, and who loses one when there is more speech than the engine can decode.

A stream is silent when it opens, so its cost is unknown, and all may start talking at once. There
are three defences: earlier streams' finals go first, a full server admits nobody, and a server that
stays overloaded sends its newest talkers away. Their clients still hold the audio, and try again.
"""

import asyncio
import itertools
import logging
import math
from collections.abc import Callable

from ..core.protocol import Open
from .metrics import Metrics
from .refusal import Refusal
from .scheduler import Scheduler, Seat, now

logger = logging.getLogger(__name__)

MIN_TALKERS = 12
"""With fewer talkers nobody is refused for load, so one meeting on a slow machine loses nobody."""
TALKING_S = 2.0
ESTABLISHED_S = 5.0
ESTABLISHED_WHEN_FULL_S = 60.0
"""A stream is established this long after its first final, and so are all that were admitted before
it. The others are newcomers."""

OVERLOAD = 1.25
"""Two loads in a row above this shed talkers. It is well above 1, so that chance does not."""
MAX_SHED_SHARE = 0.3

WARY_S = 10.0
WARY_GAIN = 0.25
"""Until `WARY_S` after its last refusal, a server fills only this share of its room after each
measurement: a new stream's cost shows seconds later, and all who were refused are trying again."""
NEAR_FULL_SHARE = 0.7
NEAR_FULL_GAIN = 0.05
"""The gain from this share of the talkers at which the server became full. On an engine that slows
with its batch, the load stays low until just before it is too high."""

REVIEW_S = 0.25


class Admission:
    """Holds the admitted streams, and reviews the scheduler's load to refuse or shed some."""

    def __init__(
        self, scheduler: Scheduler, metrics: Metrics, max_streams: int, max_contexts: int | None
    ) -> None:
        self._scheduler = scheduler
        self._metrics = metrics
        self._max_streams = max_streams
        self._max_contexts = max_contexts
        self._seats: dict[Seat, Callable[[Refusal], None]] = {}
        self._ranks = itertools.count()
        self._first_newcomer = 0
        self._engine_load = 0.0
        self._full_at = -math.inf
        self._talkers_when_full = 0
        self._room = math.inf
        metrics.gauge("streams", "Streams open", lambda: len(self._seats))
        metrics.gauge("streams_talking", "Live streams with speech", lambda: len(self._talkers()))
        metrics.gauge("contexts", "Streams that keep their context", self._count_contexts)
        metrics.gauge("load", "From 0 to 1, at which new streams are refused", lambda: self.load)

    @property
    def load(self) -> float:
        measured = min(self._engine_load, len(self._talkers()) / MIN_TALKERS, 1.0)
        return max(measured, len(self._seats) / self._max_streams)

    def admit(self, options: Open, evict: Callable[[Refusal], None]) -> Seat:
        if len(self._seats) >= self._max_streams:
            raise _full(f"holds its limit of {self._max_streams} streams", "raise --max-streams")
        limit = self._max_contexts
        if options.keeps_context and limit is not None and self._count_contexts() >= limit:
            raise _full(
                f"has memory for {limit} streams that keep their context",
                "do without shared_mic, keep_context and vad=None",
            )
        if not options.recorded:
            if self._room < 1 and len(self._talkers()) >= MIN_TALKERS:
                self._full_at = now()
                raise _overloaded()
            self._room -= 1
        seat = Seat(next(self._ranks), options, now())
        self._seats[seat] = evict
        self._prioritize()
        return seat

    def release(self, seat: Seat) -> None:
        self._seats.pop(seat, None)

    def evict_all(self, reason: Callable[[], Refusal]) -> None:
        for evict in self._seats.values():
            evict(reason())

    async def run(self) -> None:
        measured_at = now()
        while True:
            await asyncio.sleep(REVIEW_S)
            if (load := self._scheduler.measure(now() - measured_at)) is not None:
                measured_at = now()
                self._review(load, self._talkers())
            self._prioritize()

    def _prioritize(self) -> None:
        """Order many talkers by admission, and limit a crowd while established streams talk."""
        talkers, since = self._talkers(), now() - TALKING_S
        # A client that reconnects sends its backlog at once, so it counts before it talks.
        arrivals = (s for s in self._seats if s.admitted_at > since and not s.options.recorded)
        newcomers = {seat for seat in (*talkers, *arrivals) if seat.rank >= self._first_newcomer}
        protects = len(newcomers) > MIN_TALKERS and not newcomers.issuperset(talkers)
        self._scheduler.prioritize(
            by_rank=len(talkers) > MIN_TALKERS,
            first_newcomer=self._first_newcomer if protects else math.inf,
        )

    def _review(self, load: float, talkers: list[Seat]) -> None:
        if min(load, self._engine_load) > OVERLOAD:
            self._shed(talkers, min(MAX_SHED_SHARE, 1 - 1 / load))
        self._engine_load = load
        if load >= 1 and len(talkers) >= MIN_TALKERS:
            if now() - self._full_at > WARY_S:
                logger.warning("Full, with %d streams talking: new ones are refused", len(talkers))
                self._talkers_when_full = len(talkers)
            self._full_at = now()
        wary = now() - self._full_at <= WARY_S
        is_near_full = len(talkers) >= NEAR_FULL_SHARE * self._talkers_when_full
        gain = NEAR_FULL_GAIN if is_near_full else WARY_GAIN
        self._room = math.ceil(gain * (1 - load) * len(self._seats)) if wary else math.inf
        since = now() - (ESTABLISHED_WHEN_FULL_S if wary else ESTABLISHED_S)
        ranks = (seat.rank + 1 for seat in talkers if seat.first_final_at <= since)
        self._first_newcomer = max([self._first_newcomer, *ranks])

    def _shed(self, talkers: list[Seat], share: float) -> None:
        newest = talkers[max(MIN_TALKERS, round(len(talkers) * (1 - share))) :]
        if newest:
            logger.warning("Overloaded: sending away %d of %d talkers", len(newest), len(talkers))
        for seat in newest:
            self._metrics.shed.inc()
            self._seats.pop(seat)(_overloaded())

    def _talkers(self) -> list[Seat]:
        """The live streams with recent speech, in order of admission."""
        since = now() - TALKING_S
        return [s for s in self._seats if s.active_at > since and not s.options.recorded]

    def _count_contexts(self) -> int:
        return sum(seat.options.keeps_context for seat in self._seats)


def _full(state: str, remedy: str) -> Refusal:
    return Refusal("at_capacity", f"the server {state}: add a replica, or {remedy}")


def _overloaded() -> Refusal:
    return _full("has as much speech as it can keep up with", "try again later")
