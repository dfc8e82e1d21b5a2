"""One stream: it says a clip in 100 ms packets, flushes, pauses and says another."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from livekit.agents import APIConnectOptions, APIError
from livekit.agents.utils import aio

from ..client.events import Connected, Event, Flushed, Revision
from ..client.options import Options
from ..client.retry import LIVE, Backoff
from ..client.servers import Endpoint
from ..client.transcriber import Transcriber
from ..core.audio import Pcm, to_samples, to_seconds
from ..core.voices import VoiceTracker

PACKET = to_samples(0.1)
PAUSE_S = 0.5
PATIENCE_S = 5.0
"""How long the last finals may take after the end."""

CONNECTING = APIConnectOptions(timeout=10.0, liveness_timeout=30.0)


@dataclass
class Tally:
    """What one stream saw.

    Attributes:
        flushed_at: When each flush was due, on the monotonic clock.
        delays_s: From when each flush was due, so that a late sender cannot hide a delay.
        lags_s: How late this process itself sent each flush.
    """

    flushed_at: list[float] = field(default_factory=list)
    delays_s: list[float] = field(default_factory=list)
    lags_s: list[float] = field(default_factory=list)
    speech_s: float = 0.0
    interims: int = 0
    refused: bool = False
    failure: str | None = None


def stream_options(url: str | None, *, keep_context: bool = False) -> Options:
    """The clips are already cut, so a stream needs no VAD and costs little to play."""
    return Options(Endpoint.resolve(url), None, presegmented=True, keep_context=keep_context)


async def play(
    options: Options, clips: Sequence[Pcm], seed: int, start: float, end: float
) -> Tally:
    """Talk between two times of the monotonic clock, or with no clips only stay connected.

    A stream that is refused tries again, as the plugin does.
    """
    tally, rng, backoff = Tally(), random.Random(seed), Backoff(LIVE)
    await _sleep_until(start)
    while True:
        try:
            await _Talker(options, tally, end).run(clips, rng)
            return tally
        except APIError as error:
            if error.body != {"code": "at_capacity"}:
                tally.failure = error.message
                return tally
            tally.refused, pause_s = True, backoff.next_pause_s(error)
        if time.monotonic() + pause_s >= end:
            return tally
        await asyncio.sleep(pause_s)


class _Talker:
    """Sends speech on one connection in real time, and notes the answers in a `Tally`."""

    def __init__(self, options: Options, tally: Tally, end: float) -> None:
        self._client = Transcriber(options, VoiceTracker(), self._handle)
        self._tally = tally
        self._end = end
        self._flushes: deque[float] = deque()
        self._answered = asyncio.Event()
        self._connected = asyncio.Event()

    async def run(self, clips: Sequence[Pcm], rng: random.Random) -> None:
        work = self._client.run_once(CONNECTING), self._talk(clips, rng)
        tasks = list(map(asyncio.create_task, work))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            await aio.cancel_and_wait(*tasks)
            await self._client.aclose()
            self._tally.delays_s += [time.monotonic() - due for due in self._flushes]

    async def _talk(self, clips: Sequence[Pcm], rng: random.Random) -> None:
        await self._connected.wait()
        due = time.monotonic()
        while clips and due < self._end:
            due = await self._say(rng.choice(clips), due) + PAUSE_S
        await _sleep_until(self._end)
        while self._flushes:
            self._answered.clear()
            try:
                await asyncio.wait_for(self._answered.wait(), PATIENCE_S)
            except TimeoutError:
                raise APIError(f"a final took over {PATIENCE_S:.0f} s") from None

    async def _say(self, clip: Pcm, due: float) -> float:
        """The end cuts a clip off without a flush, since all streams would flush together."""
        for start in range(0, len(clip), PACKET):
            packet = clip[start : start + PACKET]
            due += to_seconds(len(packet))
            if due >= self._end and (self._flushes or self._tally.delays_s):
                return due
            await _sleep_until(due)
            self._client.push(packet)
            self._tally.speech_s += to_seconds(len(packet))
        self._flushes.append(due)
        self._tally.flushed_at.append(due)
        self._client.flush()
        self._tally.lags_s.append(time.monotonic() - due)
        return due

    def _handle(self, event: Event) -> None:
        match event:
            case Connected():
                self._connected.set()
            case Revision("interim"):
                self._tally.interims += 1
            case Flushed():
                self._tally.delays_s.append(time.monotonic() - self._flushes.popleft())
                self._answered.set()


async def _sleep_until(moment: float) -> None:
    await asyncio.sleep(moment - time.monotonic())
