"""Runs a number of streams at once, and searches for the most that a server holds."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..client.options import Options
from ..core.audio import Pcm
from .talker import Tally, play

PRECISION = 0.1


@dataclass(frozen=True)
class Step:
    """One run. Its delays and interims are those of the streams that were never refused."""

    talking: int
    silent: int
    refused: int
    failures: tuple[str, ...]
    finals: int
    p50_s: float
    p95_s: float
    interim_every_s: float
    own_lag_s: float

    def holds(self, max_delay_s: float) -> bool:
        return not self.refused and not self.failures and self.p95_s <= max_delay_s


@dataclass(frozen=True)
class Bench:
    """Plays a run: the streams start over `stagger_s`, and then all stay for `seconds`."""

    options: Options
    clips: Sequence[Pcm]
    seconds: float
    stagger_s: float = 3.0

    async def run(self, talking: int, silent: int = 0) -> Step:
        began = time.monotonic()
        end = began + self.stagger_s + self.seconds
        streams = [
            play(self.options, clips, n, began + self.stagger_s * n / count, end)
            for clips, count in ((self.clips, talking), ((), silent))
            for n in range(count)
        ]
        return _summarise(await asyncio.gather(*streams), talking, silent)


async def search(holds: Callable[[int], Awaitable[bool]], limit: int) -> None:
    """Double the streams until a run fails, then close in on the limit."""
    held, failed = 0, None
    while held < limit and (failed is None or failed - held > max(1, PRECISION * held)):
        count = min(limit, max(1, 2 * held)) if failed is None else (held + failed) // 2
        if await holds(count):
            held = count
        else:
            failed = count


def _summarise(tallies: Sequence[Tally], talking: int, silent: int) -> Step:
    admitted = [tally for tally in tallies if not tally.refused]
    delays_s = [delay_s for tally in admitted for delay_s in tally.delays_s]
    interims = sum(tally.interims for tally in admitted)
    return Step(
        talking=talking,
        silent=silent,
        refused=len(tallies) - len(admitted),
        failures=tuple(tally.failure for tally in tallies if tally.failure),
        finals=len(delays_s),
        p50_s=_percentile(delays_s, 50),
        p95_s=_percentile(delays_s, 95),
        interim_every_s=sum(t.speech_s for t in admitted) / interims if interims else math.nan,
        own_lag_s=_percentile([lag_s for tally in admitted for lag_s in tally.lags_s], 95),
    )


def _percentile(values: Sequence[float], rank: int) -> float:
    return float(np.percentile(values, rank)) if values else math.nan
