"""Audio in, stretches of speech out. The cuts depend on the audio alone, never on timing.

Positions are sample offsets on the stream's clock.
"""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from livekit.agents.utils import aio
from livekit.agents.vad import VAD, VADEvent, VADEventType, VADStream

from ..core import endpointing
from ..core.audio import SAMPLE_RATE, Pcm, Tape, quietest_point, to_samples, to_seconds
from ..core.endpointing import Boundary
from ..core.transcript import Span, Spans
from .frames import to_frame
from .vad import DefaultVAD

PRE_ROLL = to_samples(0.3)
LOOK_BACK = to_samples(3.0)
"""How long a VAD may take to confirm that speech has started."""

MAX_FRAME_SAMPLES = to_samples(0.1)
"""LiveKit's VADs copy all that is left of a frame after each window, so long ones are slow."""

MAX_UNJUDGED = to_samples(2)

QUIET_PEAK = 16
"""-66 dBFS. The VAD need not run below it. A distant speaker can peak at -55."""

CERTAIN = 0.85
"""Silero passes this somewhere in an utterance, and seldom in music that it takes for speech."""

STANDS_OUT = 100
"""20 dB. What Silero half takes for speech in music is within 10 dB of the music before it."""

_PAUSE = to_samples(endpointing.PAUSE_S)


@dataclass(frozen=True)
class SpeechAudio:
    """The next audio of a stretch of speech, which may be empty, and the stretch's state after it.

    Attributes:
        speech_start: Where the stretch's speech begins. Its audio begins a little earlier.
        speech_end: Where its speech ends, so far.
        paused: The speaker has been silent since just before the end of the audio.
        boundary: Why the stretch ends here. It is None until the last of its audio.
        pauses: The silences so far between `speech_start` and `speech_end`.
    """

    offset: int
    pcm: Pcm
    speech_start: int
    speech_end: int
    paused: bool = False
    boundary: Boundary | None = None
    pauses: tuple[Span, ...] = ()

    @property
    def span(self) -> Span:
        return Span(to_seconds(self.speech_start), to_seconds(self.speech_end))

    @property
    def speech(self) -> Spans:
        return Spans(Spans(self.pauses).outside(*self.span))


@dataclass
class _Stretch:
    start: int
    speech_start: int
    speech_end: int
    paused: bool = False
    pauses: tuple[Span, ...] = ()


class Segmenter:
    """Cuts a stream into stretches of speech by what a VAD says, and leaves the silence out."""

    def __init__(self, endpoint_s: float, emit: Callable[[SpeechAudio], None]) -> None:
        self.endpoint_s = endpoint_s
        self._emit = emit
        self._stretch: _Stretch | None = None
        self._unsent = Tape()

    @property
    def end(self) -> int:
        return self._unsent.end

    @property
    def sent(self) -> int:
        """All audio before this has been emitted, or left out as silence."""
        return self._unsent.start

    @property
    def in_speech(self) -> bool:
        return self._stretch is not None

    def append(self, pcm: Pcm) -> None:
        self._unsent.append(pcm)

    def jump(self, offset: int) -> None:
        """Go on from a later offset, after a flush."""
        self._unsent = Tape(offset)

    def stands_out(self, start: int, end: int) -> bool:
        """Whether a sound is far louder than the second before its pre-roll."""
        before = self._unsent.read(start - PRE_ROLL - SAMPLE_RATE, start - PRE_ROLL)
        return _power(self._unsent.read(start, end)) > STANDS_OUT * _power(before)

    def speech(self, start: int, end: int) -> None:
        """Note that `[start, end)` is speech."""
        if (stretch := self._stretch) and stretch.paused:
            length_s = to_seconds(self._unsent.start - stretch.start)
            if endpointing.is_too_long(length_s, at_break=True):
                self._send(stretch, 0, "length")
            elif start > stretch.speech_end:
                stretch.pauses += (Span(to_seconds(stretch.speech_end), to_seconds(start)),)
        if self._stretch:
            self._stretch.paused, self._stretch.speech_end = False, end
        elif end > self._unsent.start:  # The server refuses an utterance without audio.
            self._open(start - PRE_ROLL, start, end)

    def silent_since(self, offset: int) -> None:
        if self._stretch:
            self._stretch.speech_end = max(offset, self._stretch.speech_start)

    def advance(self, position: int) -> None:
        """Act on everything before `position`, which the VAD has judged."""
        if (stretch := self._stretch) is None:
            self._unsent.forget_before(position - LOOK_BACK)
            return
        silence_s = to_seconds(position - stretch.speech_end)
        if not endpointing.is_pause(silence_s):
            self._follow_speech(stretch, position)
        elif not stretch.paused:
            stretch.paused = True
            self._send(stretch, position)
        if endpointing.ends_utterance(silence_s, self.endpoint_s):
            self._send(stretch, 0, "pause")

    def pass_all(self) -> None:
        """Take all the audio for speech, when there is no VAD. Only a flush ends the stretch."""
        stretch = self._stretch or self._open(0, 0, self.end)
        stretch.speech_end = self.end
        self._send(stretch, self.end)

    def flush(self) -> None:
        if (stretch := self._stretch) and stretch.paused:
            self._send(stretch, 0, "pause")
        elif stretch:
            self._send(stretch, self.end, "flush")

    def _follow_speech(self, stretch: _Stretch, position: int) -> None:
        """In a monologue without pauses, hold the last seconds back to choose a cut in them."""
        earliest, latest = (stretch.start + to_samples(s) for s in endpointing.FORCED_CUT_S)
        self._send(stretch, min(position, earliest))
        if position >= latest:
            # The margin leaves the next stretch some speech, even if this is the last word.
            held = self._unsent.read(earliest, latest - 2 * _PAUSE)
            cut = earliest + quietest_point(held, _PAUSE // 2)
            self._send(replace(stretch, speech_end=cut), cut, "length")
            self._send(self._open(cut, cut, stretch.speech_end), position)

    def _open(self, start: int, speech_start: int, speech_end: int) -> _Stretch:
        self._unsent.forget_before(start)
        start = self._unsent.start
        self._stretch = _Stretch(start, max(start, speech_start), max(start, speech_end))
        return self._stretch

    def _send(self, stretch: _Stretch, end: int, boundary: Boundary | None = None) -> None:
        """Emit whatever audio before `end` has not been emitted. A `boundary` ends the stretch."""
        offset, pcm = self._unsent.start, self._unsent.read(self._unsent.start, end)
        self._unsent.forget_before(end)
        if boundary:
            self._stretch = None
        speech = stretch.speech_start, stretch.speech_end
        self._emit(SpeechAudio(offset, pcm, *speech, stretch.paused, boundary, stretch.pauses))


@dataclass(frozen=True)
class _Break:
    """Ends a run of the VAD: a flush, a jump on the clock, the end of input, or a long quiet."""

    flush: bool = False
    jump_to: int | None = None
    last: bool = False


class SpeechDetector:
    """Queues a stream's audio, and in `run` puts it through a LiveKit VAD and a `Segmenter`.

    Args:
        emit: Takes the speech.
        flushed: Called once for each flush, after all the speech before it.
    """

    def __init__(
        self,
        vad: VAD | None,
        endpoint_s: float,
        emit: Callable[[SpeechAudio], None],
        flushed: Callable[[], None] | None = None,
    ) -> None:
        self.pushed = 0
        self.judged = 0
        self._vad = vad
        self._endpoint = to_samples(endpoint_s)
        self._segmenter = Segmenter(endpoint_s, emit)
        self._flushed = flushed
        self._is_silero = isinstance(vad, DefaultVAD)
        self._quiet_for = 0
        self._sound_until = 0
        self._certain_at = -1
        self._doubted: range | None = None
        self._input: asyncio.Queue[Pcm | _Break] = asyncio.Queue()
        self._advanced = asyncio.Event()
        self._stopped = False

    def set_endpoint(self, endpoint_s: float) -> None:
        self._endpoint, self._segmenter.endpoint_s = to_samples(endpoint_s), endpoint_s

    def push(self, pcm: Pcm) -> None:
        self.pushed += len(pcm)
        if not _is_quiet(pcm):
            self._sound_until = self.pushed
        if not self._stopped:
            for start in range(0, len(pcm), MAX_FRAME_SAMPLES):
                self._input.put_nowait(pcm[start : start + MAX_FRAME_SAMPLES])

    def flush(self) -> None:
        self._input.put_nowait(_Break(flush=True))

    def jump(self, offset: int) -> None:
        """End any stretch, and take the next audio to start at `offset`."""
        self.pushed = offset
        if not self._stopped:
            self._input.put_nowait(_Break(jump_to=offset))

    def end_input(self) -> None:
        self._input.put_nowait(_Break(flush=True, last=True))

    def take_unjudged(self) -> range:
        """Once `run` has ended, return the sound that it never got to, if a word fits in it."""
        unjudged = range(max(self.judged, self._segmenter.sent), self._sound_until)
        self.judged = self.pushed
        return unjudged if len(unjudged) >= _PAUSE else range(0)

    async def wait_for_room(self) -> None:
        while not self._stopped and self.pushed - self.judged > MAX_UNJUDGED:
            self._advanced.clear()
            await self._advanced.wait()

    async def run(self) -> None:
        """Return at the end of the input. However it ends, the last stretch is ended too."""
        try:
            while not (await self._run_to_break()).last:
                pass
        finally:
            self._stopped = True
            self._segmenter.flush()
            self._advanced.set()

    async def _run_to_break(self) -> _Break:
        while not isinstance(item := await self._input.get(), _Break):
            if self._vad and not self._stays_quiet(item):
                item = await self._judge(self._vad, item)
                break
            self._segmenter.append(item)
            if self._vad:
                self._segmenter.advance(self._segmenter.end)
            else:
                self._segmenter.pass_all()
            self._advance(self._segmenter.end)
        self._segmenter.flush()
        if item.jump_to is not None:
            self._segmenter.jump(item.jump_to)
        self._advance(self._segmenter.end)
        if item.flush and self._flushed:
            self._flushed()
        return item

    def _advance(self, position: int) -> None:
        self.judged = position
        self._advanced.set()

    async def _judge(self, vad: VAD, first: Pcm) -> _Break:
        """Run one VAD stream up to a break. Only its end shows that it has judged everything."""
        origin = self._segmenter.end
        stream = vad.stream()
        feeder = asyncio.create_task(self._feed(stream, first))
        try:
            async for event in stream:
                self._apply(event, origin)
            if not feeder.done():
                raise RuntimeError("its stream ended before the audio did")
            return feeder.result()
        finally:
            await aio.cancel_and_wait(feeder)
            await stream.aclose()

    async def _feed(self, stream: VADStream, item: Pcm | _Break) -> _Break:
        while not isinstance(item, _Break):
            self._segmenter.append(item)
            stream.push_frame(to_frame(item))
            item = await self._input.get()
            if not isinstance(item, _Break) and self._stays_quiet(item):
                self._segmenter.append(item)
                item = _Break()
        stream.end_input()
        return item

    def _stays_quiet(self, pcm: Pcm) -> bool:
        """Whether the quiet has outlasted any utterance, with a second to spare."""
        quiet = self._is_silero and _is_quiet(pcm)
        self._quiet_for = self._quiet_for + len(pcm) if quiet else 0
        return self._quiet_for > self._endpoint + SAMPLE_RATE

    def _apply(self, event: VADEvent, origin: int) -> None:
        position = min(origin + to_samples(event.timestamp), self._segmenter.end)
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
        self._advance(position)

    def _note_speech(self, start: int, end: int) -> None:
        """Against background sound, wait until Silero is certain, then open from its first doubt.

        A short word can stay doubtful to its end, so one that rises out of quiet opens at once.
        """
        if self._is_silero and not self._segmenter.in_speech:
            if self._doubted and start - self._doubted.stop < self._endpoint:
                start = self._doubted.start
            if self._certain_at < start and not self._segmenter.stands_out(start, end):
                self._doubted = range(start, end)
                return
        self._doubted = None
        self._segmenter.speech(start, end)


async def find_speech(
    recording: Iterable[tuple[int, Pcm]], vad: VAD, endpoint_s: float
) -> list[SpeechAudio]:
    """Return each whole stretch that a `Transcriber` would send of some audio at its offsets."""
    stretches: list[SpeechAudio] = []
    parts: list[SpeechAudio] = []

    def collect(audio: SpeechAudio) -> None:
        parts.append(audio)
        if audio.boundary:
            pcm = np.concatenate([part.pcm for part in parts])
            stretches.append(replace(audio, offset=parts[0].offset, pcm=pcm))
            parts.clear()

    detector = SpeechDetector(vad, endpoint_s, collect)
    for offset, pcm in recording:
        if offset != detector.pushed:
            detector.jump(offset)
        detector.push(pcm)
    detector.end_input()
    await detector.run()
    return stretches


def _is_quiet(pcm: Pcm) -> bool:
    return bool(pcm.min(initial=0) > -QUIET_PEAK and pcm.max(initial=0) < QUIET_PEAK)


def _power(pcm: Pcm) -> float:
    return float(np.square(pcm, dtype=np.float64).sum()) / max(1, len(pcm))
