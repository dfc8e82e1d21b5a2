"""Notices an engine that has died, stalled or begun to fail every request.

One failure proves nothing, since it may be the audio's. The engine is then given a probe, a second
of faint noise, and is at fault only if it fails on that too. A probe that passes ends the fault.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import Literal

import numpy as np

from ..core.audio import SAMPLE_RATE, Waveform
from ..core.protocol import Open
from ..engines.base import Engine, InterimDropped, OfflineEngine, OfflineResult, Priority, Vitals
from .refusal import Rejection

logger = logging.getLogger(__name__)

Fault = Literal["dead", "stalled", "failing"]

TICK_S = 1.0
STALL_TICKS = 30
"""Ticks are counted, not seconds, so that a process that was suspended does not seem stalled."""
OFFLINE_STALL_TICKS = 120
"""Longer, because vLLM reports no step while it reads an hour of audio."""
OFFLINE_FAILURES = 3

PROBE: Waveform = np.random.default_rng(0).normal(0, 1e-3, SAMPLE_RATE).astype(np.float32)


class Watchdog:
    """Watches one engine. `on_fault` is called as each fault begins."""

    def __init__(
        self,
        engine: Engine | OfflineEngine,
        probe: Callable[[], Awaitable[object]],
        stall_ticks: int,
        on_fault: Callable[[], None],
    ) -> None:
        self.fault: Fault | None = None
        self.faulty_ticks = 0
        self._engine = engine
        self._probe = probe
        self._stall_ticks = stall_ticks
        self._on_fault = on_fault
        self._probing: asyncio.Task[None] | None = None
        self._vitals = Vitals()
        self._in_flight = 0
        self._awaits_progress = False
        self._ticks_waited = 0

    @contextlib.contextmanager
    def request(self) -> Iterator[None]:
        """Wrap each call of the engine.

        A cancelled call is no progress, since its client may have given up on a stalled engine.
        """
        self._in_flight += 1
        self._awaits_progress = True
        answered = True
        try:
            yield
        except (asyncio.CancelledError, InterimDropped):
            answered = False
            raise
        finally:
            self._in_flight -= 1
            if answered:
                self._note_progress()

    async def examine(self) -> None:
        """After a failed request, bring `fault` up to date."""
        self._read_vitals()
        if not self.fault:
            await asyncio.wait([self._start_probe()], timeout=self._stall_ticks * TICK_S)

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(TICK_S)
                self._tick()
        finally:
            if self._probing and self._probing.cancel():
                await asyncio.wait([self._probing])

    def _tick(self) -> None:
        self._ticks_waited += self._awaits_progress
        self.faulty_ticks = self.faulty_ticks + 1 if self.fault else 0
        self._read_vitals()
        if self._ticks_waited >= self._stall_ticks:
            self._declare("stalled", f"no progress in {self._stall_ticks * TICK_S:.0f} s")
        abandoned = not self._in_flight and self._ticks_waited >= self._stall_ticks // 2
        if self.fault != "dead" and (self.fault or abandoned):
            self._start_probe()

    def _read_vitals(self) -> None:
        before, self._vitals = self._vitals, self._engine.vitals
        if self._vitals.failure:
            self._declare("dead", self._vitals.failure)
        elif self._vitals.steps != before.steps:
            self._note_progress()

    def _note_progress(self) -> None:
        self._awaits_progress, self._ticks_waited = self._in_flight > 0, 0

    def _start_probe(self) -> asyncio.Task[None]:
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._run_probe())
        return self._probing

    async def _run_probe(self) -> None:
        try:
            with self.request():
                await self._probe()
        except Exception as error:
            self._declare("failing", f"it fails on a probe too, with {type(error).__name__}")
        else:
            if self.fault in ("stalled", "failing"):
                logger.warning("The engine has recovered")
                self.fault = None

    def _declare(self, fault: Fault, cause: str) -> None:
        if self.fault not in (fault, "dead"):
            logger.error("The engine is %s: %s", fault, cause)
            self.fault = fault
            self._on_fault()


def watch_live(engine: Engine, on_fault: Callable[[], None]) -> Watchdog:
    async def probe() -> None:
        with contextlib.closing(engine.open(Open())) as recognizer:
            await recognizer.decode_tail(PROBE, Priority.FINAL)

    return Watchdog(engine, probe, STALL_TICKS, on_fault)


class WatchedOffline:
    """An offline engine whose jobs are sent to another replica when it is at fault."""

    def __init__(self, engine: OfflineEngine) -> None:
        self.name = engine.name
        self.watchdog = Watchdog(
            engine, lambda: engine.transcribe(PROBE, ""), OFFLINE_STALL_TICKS, self._expire_jobs
        )
        self._engine = engine
        self._jobs: set[asyncio.Timeout] = set()
        self._failures = 0

    @property
    def vitals(self) -> Vitals:
        return self._engine.vitals

    async def transcribe(self, audio: Waveform, context: str) -> OfflineResult:
        try:
            if not self.watchdog.fault:
                return await self._attempt(audio, context)
        except Exception:
            # An offline probe is a whole job, so it is run only after several failures in a row.
            self._failures += 1
            if self._failures >= OFFLINE_FAILURES:
                await self.watchdog.examine()
            if not self.watchdog.fault:
                raise
        message = f"the offline engine is {self.watchdog.fault}: send it to another replica"
        raise Rejection(503, "engine_failed", message)

    async def aclose(self) -> None:
        """Does nothing: whoever loaded the engine closes it."""

    async def _attempt(self, audio: Waveform, context: str) -> OfflineResult:
        async with asyncio.timeout(None) as job:
            self._jobs.add(job)
            try:
                with self.watchdog.request():
                    transcript = await self._engine.transcribe(audio, context)
            finally:
                self._jobs.discard(job)
        self._failures = 0
        return transcript

    def _expire_jobs(self) -> None:
        while self._jobs:
            self._jobs.pop().reschedule(0)
