"""Crowds of streams on the real admission and scheduler, without sockets and in virtual time."""

import asyncio
import random
import selectors

import numpy as np

from livekit_vibeasr.client.retry import LIVE
from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.protocol import Audio, Open
from livekit_vibeasr.server.live import LiveService
from livekit_vibeasr.server.metrics import Metrics
from livekit_vibeasr.server.refusal import Refusal
from livekit_vibeasr.server.scheduler import now

PACKET_S = 0.4
PACKET = np.zeros(to_samples(PACKET_S), np.int16)
REQUESTS_PER_S = 0.4
"""A talker says 2 s on average, within one window, and pauses for 0.5."""


class _Clock(selectors.SelectSelector):
    def __init__(self, turn_s):
        super().__init__()
        self.time, self._turn_s = 0.0, turn_s

    def select(self, timeout=None):
        self.time += max(timeout, self._turn_s)
        return []


def _virtual_loop(turn_s):
    loop = asyncio.SelectorEventLoop(clock := _Clock(turn_s))
    loop.time = lambda: clock.time
    return loop


def simulate(engine, seconds, *people, max_streams=500, max_delay_s=1.0, turn_s=0.0):
    """Run everyone for a while, and return the metrics. A turn of the loop takes `turn_s`."""

    async def main():
        service = LiveService(engine, metrics, max_streams, max_delay_s)
        everyone = [person for group in people for person in group]
        runs = [service.run(), *(p.run(service, random.Random(n)) for n, p in enumerate(everyone))]
        done, _ = await asyncio.wait(map(asyncio.create_task, runs), timeout=seconds)
        for task in done:
            task.result()

    metrics = Metrics(engine.counters)
    with asyncio.Runner(loop_factory=lambda: _virtual_loop(turn_s)) as runner:
        runner.run(main())
    return metrics.registry


class Person:
    """Connects at `joins_s`, and talks during `talks`. A refused one retries with back-off."""

    def __init__(self, joins_s=0.0, talks=(0.0, float("inf")), **options):
        self.joins_s, self.talks, self.options = joins_s, talks, Open(**options)
        self.delays_s, self.refused_at, self.interims, self.connected = [], [], 0, False
        self.flushed_at = []

    async def run(self, service, rng):
        await asyncio.sleep(self.joins_s)
        # A refusal in the instant of the final cancellation would swallow it.
        while not asyncio.current_task().cancelling():
            try:
                await self._stay(service, rng)
            except* Refusal as refusals:
                error = refusals.exceptions[0].error
                assert (error.code, error.retry) == ("at_capacity", True)
                self.connected = False
                self.refused_at.append(now())
            pause_s = LIVE.first_pause_s * 2 ** (len(self.refused_at) - 1)
            await asyncio.sleep(rng.uniform(0.5, 1) * min(pause_s, LIVE.longest_pause_s))

    async def _stay(self, service, rng):
        evicted = asyncio.Queue()
        async with (
            service.stream(self.options, None, self._hear, evicted.put_nowait) as stream,
            asyncio.TaskGroup() as tasks,
        ):
            self.connected = True
            tasks.create_task(self._talk(stream, rng))
            raise await evicted.get()

    async def _talk(self, stream, rng):
        pace = 0 if self.options.recorded else 1
        await asyncio.sleep(self.talks[0] - now())
        utterance = 0
        while now() < self.talks[1]:
            for packet in range(rng.randint(3, 7)):
                stream.offer_interim()
                await asyncio.sleep(pace * PACKET_S * rng.uniform(0.9, 1.1))
                await stream.hear(Audio(utterance, packet * len(PACKET), PACKET))
            flushed_at = now()
            await stream.commit(utterance, flushed_at)
            self.delays_s.append(now() - flushed_at)
            self.flushed_at.append(flushed_at)
            await asyncio.sleep(flushed_at + pace * 0.5 - now())
            utterance += 1

    async def _hear(self, result):
        self.interims += result.kind == "interim"


def crowd(count, *, over_s=0.0, joins_s=0.0, **options):
    return [Person(joins_s + over_s * n / count, **options) for n in range(count)]


def admitted(people):
    return [person for person in people if not person.refused_at]


def p95(people, since_s=0.0, until_s=float("inf")):
    finals = (final for p in people for final in zip(p.flushed_at, p.delays_s, strict=True))
    return np.percentile([delay_s for at, delay_s in finals if since_s <= at < until_s], 95)
