"""A whole benchmark. Each row is printed as it is measured, so Ctrl-C loses one at most."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from ..client.transcriber import model_info
from . import report
from .ramp import Bench, Step, search

MAX_TALKERS = 512
REST_S = 12.0
"""A server that was full admits slowly for 10 s, which would spoil the next run."""
NOTABLE_LAG_S = 0.02


class BenchRunner:
    """Runs the given numbers of talkers, or searches for the most, and reports the results."""

    def __init__(
        self, bench: Bench, silent: int, max_delay_s: float, say: Callable[[str], None]
    ) -> None:
        self._bench = bench
        self._silent = silent
        self._max_delay_s = max_delay_s
        self._say = say
        self._model = ""
        self._steps: list[Step] = []

    async def run(self, counts: Sequence[int] | None) -> None:
        self._model = (await model_info(self._bench.options)).name
        self._say(f"Playing {len(self._bench.clips)} utterances to {self._model}")
        print(report.HEADER, flush=True)
        for count in counts or ():
            await self._try(count)
        if not counts:
            await search(self._try, MAX_TALKERS)

    def conclude(self, plot: Path) -> None:
        if self._steps:
            print(f"\n{report.verdict(self._steps, self._max_delay_s)}")
            report.plot(self._steps, self._model, self._max_delay_s, plot)
            self._say(f"The plot is in {plot}")

    async def _try(self, talking: int) -> bool:
        if self._steps and not self._steps[-1].holds(self._max_delay_s):
            await asyncio.sleep(REST_S)
        step = await self._bench.run(talking, self._silent)
        self._steps.append(step)
        print(report.row(step), flush=True)
        if step.failures:
            self._say(f"The first failure: {step.failures[0]}")
        if step.own_lag_s > NOTABLE_LAG_S:
            self._say(
                f"This process sent flushes {step.own_lag_s * 1000:.0f} ms late (p95), which is "
                "part of the delay: give it a core of its own"
            )
        return step.holds(self._max_delay_s)
