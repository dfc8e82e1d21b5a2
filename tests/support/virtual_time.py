"""An event loop whose clock jumps to the next timer, so that waiting takes no real time."""

import asyncio
import selectors
import time


class _SkippingSelector(selectors.DefaultSelector):
    now_s = 0.0
    busy_threads = 0

    def select(self, timeout=None):
        if timeout is None or self.busy_threads:
            return super().select(None if timeout else timeout)
        if not (ready := super().select(0)):
            self.now_s += timeout
        return ready


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Time passes only when no task can run and no executor is at work, however busy the machine.

    It cannot wait for another process, or for a thread that it did not start.
    """

    def __init__(self):
        self._clock = _SkippingSelector()
        super().__init__(self._clock)

    def time(self):
        self._clock.now_s += 1e-6  # Events in a row get distinct times, as on a real clock.
        return self._clock.now_s

    def run_in_executor(self, executor, func, *args):
        future = super().run_in_executor(executor, func, *args)
        self._clock.busy_threads += 1
        future.add_done_callback(self._on_thread_done)
        return future

    def _on_thread_done(self, _):
        self._clock.busy_threads -= 1


def follow_the_loop(monkeypatch):
    """Have the `time` module's clocks follow the running loop's, for code that reads them."""
    loop = asyncio.get_running_loop()
    for name in ("time", "monotonic", "perf_counter"):
        origin = getattr(time, name)() - loop.time()
        monkeypatch.setattr(time, name, lambda origin=origin: origin + loop.time())
