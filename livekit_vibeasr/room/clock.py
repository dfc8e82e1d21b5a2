"""Puts live audio on the meeting clock, and lines the tracks up block by block.

Frames carry no capture time. A track is anchored by arrival and then advances by sample count.
Times and offsets are both in samples, and the time is always an argument.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ..core.audio import Pcm, to_samples
from ..core.echo import BLOCK_SAMPLES

TOLERANCE = to_samples(0.1)
"""How far a track may stray from the clock, and how long others wait for it."""

_QUIET = (32, 328)
"""Peaks below -60 dBFS are silence. Up to -40 dBFS, so are those near the track's noise floor."""
_FLOOR_RISE = 1.001


@dataclass(frozen=True)
class Block:
    offset: int
    pcm: Pcm
    arrived: int = 0


class TrackClock:
    """Cuts one track's frames into blocks on the meeting's grid."""

    def __init__(self) -> None:
        self._offset: int | None = None
        self._audio: Pcm = np.zeros(0, np.int16)
        self._late: list[Pcm] = []
        self._late_since = 0
        self._lag_then = 0
        self._floor = math.inf

    def push(self, pcm: Pcm, now: int) -> list[Block]:
        self._late.append(pcm)
        lag, is_silence = self._lag(now), self._is_silence(pcm)
        if len(self._late) == 1 or (lag is not None and lag < self._lag_then - TOLERANCE):
            self._late_since, self._lag_then = now, lag or 0
        if lag is None or lag > TOLERANCE:
            # A delayed burst keeps catching up. Audio that stays as late follows a real gap.
            return self._anchor(now) if now - self._late_since >= TOLERANCE else []
        if lag < -TOLERANCE and len(self._late) == 1 and is_silence:
            self._late.clear()  # A track that runs ahead gives up silence.
        return self._cut(now)

    def flush(self, now: int) -> list[Block]:
        """Return all that is held, filled up to a whole block."""
        blocks = self._anchor(self._late_since) if self._late else []
        return blocks + self._fill(now)

    def _is_silence(self, pcm: Pcm) -> bool:
        peak = int(np.abs(pcm, dtype=np.int32).max())
        self._floor = min(self._floor * _FLOOR_RISE + 0.01, peak)
        return peak < min(max(2 * self._floor, _QUIET[0]), _QUIET[1])

    def _lag(self, now: int) -> int | None:
        if self._offset is None:
            return None
        return now - self._offset - len(self._audio) - sum(map(len, self._late))

    def _anchor(self, now: int) -> list[Block]:
        late, self._late = self._late, []
        blocks = self._fill(now)
        start = max(now - sum(map(len, late)), self._offset or 0)
        self._offset = start - start % BLOCK_SAMPLES
        self._late = [np.zeros(start % BLOCK_SAMPLES, np.int16), *late]
        return blocks + self._cut(now)

    def _fill(self, now: int) -> list[Block]:
        self._late.append(np.zeros(-len(self._audio) % BLOCK_SAMPLES, np.int16))
        return self._cut(now)

    def _cut(self, now: int) -> list[Block]:
        audio = np.concatenate([self._audio, *self._late])
        self._late = []
        whole = len(audio) - len(audio) % BLOCK_SAMPLES
        self._audio = audio[whole:]
        if self._offset is None:
            return []
        first, self._offset = self._offset, self._offset + whole
        return [
            Block(first + start, audio[start : start + BLOCK_SAMPLES], now)
            for start in range(0, whole, BLOCK_SAMPLES)
        ]


@dataclass
class Instant:
    """The tracks' blocks at one offset. A `late` block came after the others had gone on."""

    offset: int
    deadline: int
    blocks: dict[str, Pcm] = field(default_factory=dict)
    late: bool = False


class Aligner:
    """Holds a block until the other flowing tracks have theirs, or for `TOLERANCE` at most."""

    def __init__(self) -> None:
        self._cursor = 0
        self._waiting: dict[int, Instant] = {}
        self._ends: dict[str, int] = {}

    def add(self, track: str, block: Block) -> list[Instant]:
        end = self._ends[track] = block.offset + BLOCK_SAMPLES
        if block.offset < self._cursor:
            return [Instant(block.offset, 0, {track: block.pcm}, late=True)]
        if block.offset not in self._waiting:
            self._waiting[block.offset] = Instant(block.offset, max(block.arrived, end) + TOLERANCE)
        self._waiting[block.offset].blocks[track] = block.pcm
        return self.release(block.arrived)

    def release(self, now: int) -> list[Instant]:
        released = []
        while self._waiting:
            instant = self._waiting[min(self._waiting)]
            behind = range(instant.offset - TOLERANCE, instant.offset + 1)
            if now < instant.deadline and any(end in behind for end in self._ends.values()):
                break
            released.append(self._waiting.pop(instant.offset))
            self._cursor = instant.offset + BLOCK_SAMPLES
        return released

    def withdraw(self, track: str) -> list[Instant]:
        """Stop waiting for a track, and give back its blocks that wait for others."""
        self._ends.pop(track, None)
        return [
            Instant(offset, 0, {track: instant.blocks.pop(track)}, late=True)
            for offset, instant in sorted(self._waiting.items())
            if track in instant.blocks
        ]
