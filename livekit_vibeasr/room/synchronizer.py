"""Where a room's tracks meet: one clock, echo removal, and then each track's own transcriber.

Live audio comes in through a `Feed`, and recordings through `play`.
"""

import asyncio
import itertools
import time
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from livekit import rtc
from livekit.agents.utils import aio

from ..client.frames import FrameInput
from ..core.audio import Pcm, to_samples, to_seconds
from ..core.echo import BLOCK_SAMPLES, EchoRemover
from ..core.transcript import Span
from .clock import Aligner, Block, Instant, TrackClock
from .track import TrackTranscriber

STALL = to_samples(0.5)
"""A track that sends nothing for this long has stopped, and its utterance ends."""

_TICK_S = 0.05


class TrackSynchronizer:
    """Lines the tracks up block by block on the meeting clock, and removes their echo."""

    def __init__(self) -> None:
        self.transcribers: dict[str, TrackTranscriber] = {}
        self._keys = itertools.count()
        self._origin = time.monotonic()
        self._echo = EchoRemover()
        self._aligner = Aligner()
        self._clocks: dict[str, TrackClock] = {}
        self._heard_at: dict[str, int] = {}
        self._ticker: asyncio.TimerHandle | None = None

    @property
    def now(self) -> int:
        return to_samples(time.monotonic() - self._origin)

    def set_clock(self, now_s: float) -> None:
        self._origin = time.monotonic() - now_s

    def __contains__(self, key: str) -> bool:
        return key in self._clocks

    def add(self, transcriber: TrackTranscriber | None) -> str:
        """Return a new track's key. One with no transcriber is only a reference for echo."""
        key = str(next(self._keys))
        self._clocks[key] = TrackClock()
        if transcriber:
            self.transcribers[key] = transcriber
        return key

    def push(self, key: str, pcm: Pcm) -> None:
        """Take live audio, which has just arrived."""
        now = self._heard_at[key] = self.now
        self._align(key, self._clocks[key].push(pcm, now))
        self._keep_ticking()

    def hear(self, offset: int, blocks: Mapping[str, Pcm]) -> None:
        """Take one block of each track, already lined up."""
        for key, cleaned in self._echo.process(blocks).items():
            if transcriber := self.transcribers.get(key):
                transcriber.hear(offset, blocks[key], cleaned)

    def flush(self, key: str) -> None:
        self._heard_at.pop(key, None)
        self._align(key, self._clocks[key].flush(self.now))
        self._deliver(self._aligner.withdraw(key))
        if transcriber := self.transcribers.get(key):
            transcriber.client.flush()

    def remove(self, key: str) -> None:
        """End a track. Its transcriber goes on until its last words are final."""
        self.flush(key)
        if transcriber := self.transcribers.pop(key, None):
            transcriber.client.end_input()
        del self._clocks[key]
        self._echo.forget(key)

    def _align(self, key: str, blocks: list[Block]) -> None:
        for block in blocks:
            self._deliver(self._aligner.add(key, block))

    def _deliver(self, instants: list[Instant]) -> None:
        for instant in instants:
            if instant.late:
                for key, pcm in instant.blocks.items():
                    if transcriber := self.transcribers.get(key):
                        transcriber.hear(instant.offset, pcm, pcm)
            else:
                self.hear(instant.offset, instant.blocks)

    def _keep_ticking(self) -> None:
        if self._ticker is None and self._heard_at:
            due = self.now + to_samples(_TICK_S)
            self._ticker = asyncio.get_running_loop().call_later(_TICK_S, self._tick, due)

    def _tick(self, due: int) -> None:
        """Release blocks that have waited too long, and end the tracks that have stalled.

        This goes by when the tick was due, because a blocked event loop leaves frames unread.
        """
        self._ticker = None
        self._deliver(self._aligner.release(due))
        if self.now - due > STALL // 2:
            self._heard_at = dict.fromkeys(self._heard_at, self.now)
        for key, heard_at in list(self._heard_at.items()):
            if due - heard_at > STALL:
                self.flush(key)
        self._keep_ticking()


class Feed:
    """Takes one track's live audio. Audio is ignored once the feed or its listener has closed."""

    def __init__(self, synchronizer: TrackSynchronizer, key: str) -> None:
        self._synchronizer = synchronizer
        self._key = key
        self._frames = FrameInput(self.push)

    def push_frame(self, frame: rtc.AudioFrame) -> None:
        self._frames.push(frame)

    def push(self, pcm: Pcm) -> None:
        if len(pcm) and self._key in self._synchronizer:
            self._synchronizer.push(self._key, pcm)

    def flush(self) -> None:
        """End the utterance now."""
        self._frames.flush()
        if self._key in self._synchronizer:
            self._synchronizer.flush(self._key)

    def report_lost(self, duration_s: float, reason: str) -> None:
        """Report as a gap that the audio of the last `duration_s` will never come."""
        if transcriber := self._synchronizer.transcribers.get(self._key):
            now_s = to_seconds(self._synchronizer.now)
            transcriber.report_lost(Span(max(0.0, now_s - duration_s), now_s), reason)

    def close(self) -> None:
        self._frames.flush()
        if self._key in self._synchronizer:
            self._synchronizer.remove(self._key)


async def play(
    synchronizer: TrackSynchronizer, recordings: Mapping[str, Iterable[Pcm]], *, realtime: bool
) -> None:
    """Return once every track is final. The first failure stops them all."""
    tasks = [synchronizer.transcribers[key].task for key in recordings]
    tasks.append(asyncio.create_task(_feed(synchronizer, recordings, realtime)))
    try:
        await asyncio.gather(*tasks)
    finally:
        await aio.cancel_and_wait(*tasks)


async def _feed(
    synchronizer: TrackSynchronizer, recordings: Mapping[str, Iterable[Pcm]], realtime: bool
) -> None:
    playing = {key: _blocks(pieces) for key, pieces in recordings.items()}
    began = time.monotonic()
    for offset in itertools.count(0, BLOCK_SAMPLES):
        blocks = {}
        for key in list(playing):
            if key not in synchronizer.transcribers:
                del playing[key]
            elif (block := next(playing[key], None)) is None:
                synchronizer.remove(key)
            else:
                blocks[key] = block
        if not blocks:
            return
        synchronizer.hear(offset, blocks)
        for transcriber in [synchronizer.transcribers[key].client for key in blocks]:
            await transcriber.wait_for_room()
        if realtime:
            await asyncio.sleep(began + to_seconds(offset + 2 * BLOCK_SAMPLES) - time.monotonic())


def _blocks(pieces: Iterable[Pcm]) -> Iterator[Pcm]:
    rest: Pcm = np.zeros(0, np.int16)
    for piece in [pieces] if isinstance(pieces, np.ndarray) else pieces:
        audio = np.concatenate([rest, piece])
        whole = len(audio) - len(audio) % BLOCK_SAMPLES
        yield from audio[:whole].reshape(-1, BLOCK_SAMPLES)
        rest = audio[whole:]
    if len(rest):
        yield np.pad(rest, (0, BLOCK_SAMPLES - len(rest)))
