"""Runs blocking inference off the event loop, most urgent first."""

import asyncio
import heapq
import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .base import InterimDropped, Priority, Vitals

T = TypeVar("T")

STALE_INTERIM_S = 1.0
_CLOSED = "the engine is closed"


@dataclass(order=True)
class _Job:
    """Work for the thread. Jobs sort by priority, and then by arrival."""

    priority: Priority
    number: int
    work: Callable[[], Any] = field(compare=False)
    queued_at: float = field(compare=False, default_factory=time.monotonic)
    result: Future[Any] = field(compare=False, default_factory=Future)
    abandoned: bool = field(compare=False, default=False)


class _Abandoned(Exception):
    """Stops a job whose caller was cancelled."""


class InferenceThread:
    """One thread and a priority queue, to which each stream adds one job at a time."""

    def __init__(self, name: str) -> None:
        self._waiting: list[_Job] = []
        self._running: _Job | None = None
        self._numbers = itertools.count()
        self._changed = threading.Condition()
        self._closed = False
        self._steps = 0
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    @property
    def vitals(self) -> Vitals:
        """A step is a job, or a `check` within one."""
        return Vitals(self._steps, None if self._thread.is_alive() else "its thread has ended")

    async def run(self, work: Callable[[], T], priority: Priority) -> T:
        """Return what `work` returns. A cancelled job stops at its next `check`.

        Raises:
            InterimDropped: An interim went stale in the queue, or gave way in `check`.
        """
        job = _Job(priority, next(self._numbers), work)
        with self._changed:
            if self._closed:
                raise RuntimeError(_CLOSED)
            heapq.heappush(self._waiting, job)
            self._changed.notify()
        try:
            result: T = await asyncio.wrap_future(job.result)
            return result
        finally:
            job.abandoned = True

    def check(self) -> None:
        """Call between the steps of long work: raises if the work is no longer wanted."""
        with self._changed:
            self._steps += 1
            job = self._running
            if job is None:
                return
            if self._closed:
                raise RuntimeError(_CLOSED)
            if job.abandoned:
                raise _Abandoned("the request was cancelled")
            if job.priority is Priority.INTERIM and any(
                other.priority is Priority.FINAL and not other.abandoned for other in self._waiting
            ):
                raise InterimDropped

    async def aclose(self) -> None:
        with self._changed:
            self._closed = True
            for job in self._waiting:
                if job.result.set_running_or_notify_cancel():
                    job.result.set_exception(RuntimeError(_CLOSED))
            self._waiting.clear()
            self._changed.notify()
        await asyncio.to_thread(self._thread.join)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._steps += 1
                self._running = None
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    return
                self._running = heapq.heappop(self._waiting)
            self._execute(self._running)

    @staticmethod
    def _execute(job: _Job) -> None:
        if not job.result.set_running_or_notify_cancel():
            return
        try:
            waited_s = time.monotonic() - job.queued_at
            if job.priority is Priority.INTERIM and waited_s > STALE_INTERIM_S:
                raise InterimDropped
            job.result.set_result(job.work())
        except Exception as error:
            job.result.set_exception(error)
