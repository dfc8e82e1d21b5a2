"""Runs a LiveKit VAD over the input, and drives the segmenter with what it finds."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from livekit.agents.utils import aio
from livekit.agents.vad import VAD, VADEvent, VADEventType, VADStream

from ..core.audio import SAMPLE_RATE, Pcm, to_samples
from .frames import to_frame
from .segmenter import Segmenter
from .vad import DefaultVAD

MAX_FRAME_SAMPLES = to_samples(0.1)
"""LiveKit's VADs copy all that is left of a frame after each window, so long ones are slow."""

QUIET_PEAK = 64
"""-54 dBFS. Most silent tracks in a room stay below it, and then cost no VAD."""

CERTAIN = 0.85
"""Silero passes this somewhere in an utterance, and seldom in music that it takes for speech."""


@dataclass(frozen=True)
class _Boundary:
    """A flush, a jump ahead on the clock, the end of the input, or else a long quiet."""

    flush: bool = False
    jump_to: int | None = None
    last: bool = False


class Detector:
    """Takes input at once, and works through it in order in `run`.

    Args:
        changed: Called when the segmenter may have changed the outbox.
        flushed: Called once all the audio before a flush is in the outbox.
    """

    def __init__(
        self,
        vad: VAD | None,
        segmenter: Segmenter,
        changed: Callable[[], None],
        flushed: Callable[[], None],
    ) -> None:
        self.pushed = 0
        self.judged = 0
        self._vad = vad
        self._segmenter = segmenter
        self._changed = changed
        self._flushed = flushed
        self._is_silero = isinstance(vad, DefaultVAD)
        self._quiet_for = 0
        self._certain_at = -1
        self._doubted: range | None = None
        self._input: asyncio.Queue[Pcm | _Boundary] = asyncio.Queue()

    def push(self, pcm: Pcm) -> None:
        self.pushed += len(pcm)
        for start in range(0, len(pcm), MAX_FRAME_SAMPLES):
            self._input.put_nowait(pcm[start : start + MAX_FRAME_SAMPLES])

    def flush(self) -> None:
        self._input.put_nowait(_Boundary(flush=True))

    def jump(self, offset: int) -> None:
        self.pushed = offset
        self._input.put_nowait(_Boundary(jump_to=offset))

    def end_input(self) -> None:
        self._input.put_nowait(_Boundary(flush=True, last=True))

    async def run(self) -> None:
        while True:
            item = await self._input.get()
            if not isinstance(item, _Boundary):
                if self._stays_quiet(item):
                    self._skip(item)
                    continue
                item = await (self._judge(self._vad, item) if self._vad else self._pass_all(item))
            self._segmenter.flush()
            if item.jump_to is not None:
                self._segmenter.jump(item.jump_to)
            self.judged = self._segmenter.end
            if item.flush:
                self._flushed()
            self._changed()
            if item.last:
                return

    async def _pass_all(self, item: Pcm | _Boundary) -> _Boundary:
        while not isinstance(item, _Boundary):
            self._segmenter.append(item)
            self._segmenter.pass_all()
            self.judged = self._segmenter.end
            self._changed()
            item = await self._input.get()
        return item

    async def _judge(self, vad: VAD, first: Pcm) -> _Boundary:
        """A VAD stream's flush is silent, so only its end shows that it has judged everything."""
        origin = self._segmenter.end
        stream = vad.stream()
        feeder = asyncio.create_task(self._feed(stream, first))
        try:
            async for event in stream:
                self._apply(event, origin)
                self._changed()
            if not feeder.done():
                raise RuntimeError("its stream ended before the audio did")
            return feeder.result()
        finally:
            await aio.cancel_and_wait(feeder)
            await stream.aclose()

    async def _feed(self, stream: VADStream, item: Pcm | _Boundary) -> _Boundary:
        while not isinstance(item, _Boundary):
            self._segmenter.append(item)
            stream.push_frame(to_frame(item))
            item = await self._input.get()
            if not isinstance(item, _Boundary) and self._stays_quiet(item):
                self._segmenter.append(item)
                item = _Boundary()
        stream.end_input()
        return item

    def _stays_quiet(self, pcm: Pcm) -> bool:
        """Whether the quiet has outlasted any utterance, with a second to spare."""
        quiet = self._is_silero and pcm.min() > -QUIET_PEAK and pcm.max() < QUIET_PEAK
        self._quiet_for = self._quiet_for + len(pcm) if quiet else 0
        return self._quiet_for > self._segmenter.endpoint + SAMPLE_RATE

    def _skip(self, pcm: Pcm) -> None:
        self._segmenter.append(pcm)
        self.judged = self._segmenter.end
        self._segmenter.advance(self.judged)
        self._changed()

    def _apply(self, event: VADEvent, origin: int) -> None:
        self.judged = position = min(origin + to_samples(event.timestamp), self._segmenter.end)
        if event.probability >= CERTAIN:
            self._certain_at = position
        if event.type is VADEventType.START_OF_SPEECH:
            self._note_speech(position - to_samples(event.speech_duration), position)
        elif event.type is VADEventType.END_OF_SPEECH:
            self._segmenter.silent_since(position - to_samples(event.silence_duration))
        elif event.speaking and not event.raw_accumulated_silence:
            # The raw counts reveal pauses that are shorter than the VAD's own minimum.
            self._note_speech(position - to_samples(event.raw_accumulated_speech), position)
        self._segmenter.advance(position)

    def _note_speech(self, start: int, end: int) -> None:
        """Over other sound, an utterance opens once the VAD is certain, from its doubtful start.

        A short word can stay doubtful to its end, so one that rises out of quiet opens at once.
        """
        if self._is_silero and self._segmenter.current is None:
            if self._doubted and start - self._doubted.stop < self._segmenter.endpoint:
                start = self._doubted.start
            if self._certain_at < start and not self._segmenter.stands_out(start, end):
                self._doubted = range(start, end)
                return
        self._doubted = None
        self._segmenter.speech(start, end)
