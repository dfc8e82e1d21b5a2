"""One stream's utterances: what to decode, when, and what to send back."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from ..core.audio import Tape, Waveform, to_samples, to_seconds, to_waveform
from ..core.protocol import (
    MAX_UTTERANCE_SAMPLES,
    Audio,
    Open,
    Result,
    ResultKind,
    Segment,
    SpeechRanges,
)
from ..core.transcript import Spans
from ..engines.base import Decoded, Engine, InterimDropped, Priority, Recognizer, SpeakerEmbedder
from .metrics import Metrics
from .recovery import WordRecovery
from .refusal import Refusal
from .scheduler import Scheduler, Seat, now

logger = logging.getLogger(__name__)

INTERIM_SAMPLES = to_samples(0.4)


@dataclass
class _OpenUtterance:
    """The open utterance.

    Attributes:
        tail: The audio that is not committed yet.
        previewed_to: Where the latest interim or preflight ended.
        dropped_at: Where an interim was last counted as dropped.
        committed: The text from `start` up to the tail.
    """

    id: int
    start: int
    tail: Tape
    recovery: WordRecovery
    previewed_to: int
    dropped_at: int = -INTERIM_SAMPLES
    committed: list[Segment] = field(default_factory=list)


class Stream:
    """Handles one client's messages in order.

    Beside them runs at most one preview, which is an interim or a preflight.
    """

    def __init__(
        self,
        engine: Engine,
        scheduler: Scheduler,
        seat: Seat,
        embedder: SpeakerEmbedder | None,
        send: Callable[[Result], Awaitable[None]],
        metrics: Metrics,
    ) -> None:
        self.recognizer = engine.open(seat.options)
        self._engine = engine
        self._keyterms = seat.options.keyterms
        self._interim_rest = engine.interim_rest
        self._scheduler = scheduler
        self._seat = seat
        self._metrics = metrics
        self._options = seat.options
        self._embedder = embedder
        self._send = send
        self._utterance: _OpenUtterance | None = None
        self._last_id = -1
        self._preview: asyncio.Task[list[Segment] | None] | None = None
        self._preflighting = False
        self._next_interim_at = 0.0

    def set_keyterms(self, keyterms: Sequence[str]) -> None:
        self._keyterms = tuple(keyterms)
        self.recognizer.set_keyterms(keyterms)

    async def hear(self, audio: Audio) -> None:
        utterance = self._accept(audio)
        self._seat.active_at = now()
        if self._preflighting:
            await self._cancel_preview()
        utterance.tail.append(audio.pcm)
        if self._options.cadence == "utterance":
            utterance.recovery.audio.append(audio.pcm)
        while len(utterance.tail) >= self.recognizer.window_samples:
            await self._cancel_preview()
            await self._commit_window(utterance)

    def offer_interim(self) -> None:
        """Start an interim if one is due. Call this only while no request is waiting."""
        utterance = self._utterance
        if (
            self._options.interims
            and utterance
            and len(utterance.tail)
            and utterance.tail.end - utterance.previewed_to >= INTERIM_SAMPLES
            and (self._preview is None or self._preview.done())
            and now() >= self._next_interim_at
        ):
            self._preview = asyncio.create_task(self._run_interim(utterance))

    async def preflight(self, utterance_id: int, speech: SpeechRanges = ()) -> None:
        utterance = self._current(utterance_id)
        if not self._preflighting:
            await self._cancel_preview()
            self._preview = asyncio.create_task(self._run_preview(utterance, "preflight", speech))
            self._preflighting = True

    async def commit(
        self, utterance_id: int, received_at: float, speech: SpeechRanges = ()
    ) -> None:
        utterance = self._current(utterance_id)
        segments = await self._preview if self._preview and self._preflighting else None
        await self._cancel_preview()
        if segments is None:
            segments = await self._decode(utterance, Priority.FINAL, speech)
        self.recognizer.finish()
        self._utterance = None
        await self._report(utterance, "final", utterance.tail.end, segments)
        if not self._options.recorded:
            self._metrics.final_delay.observe(now() - received_at)

    async def aclose(self) -> None:
        try:
            await self._cancel_preview()
        finally:
            self.recognizer.close()

    def _accept(self, audio: Audio) -> _OpenUtterance:
        if self._utterance is None and audio.utterance > self._last_id:
            offset = audio.offset
            run = partial(self._scheduler.run, self._seat, Priority.FINAL)
            place = partial(self._to_segments, priority=Priority.FINAL)
            recovery = WordRecovery(offset, self._open_afresh, run, place)
            self._utterance = _OpenUtterance(
                audio.utterance, offset, Tape(offset), recovery, offset
            )
            self._last_id = audio.utterance
        utterance = self._current(audio.utterance)
        if audio.offset != utterance.tail.end:
            raise Refusal(
                "bad_message", f"audio starts at {audio.offset}, but {utterance.tail.end} is next"
            )
        length = audio.offset + len(audio.pcm) - utterance.start
        if self._options.cadence == "utterance" and length > MAX_UTTERANCE_SAMPLES:
            limit_s = to_seconds(MAX_UTTERANCE_SAMPLES)
            raise Refusal("bad_message", f"commit an utterance within {limit_s:.0f} s of audio")
        return utterance

    def _open_afresh(self) -> Recognizer:
        return self._engine.open(Open(keyterms=self._keyterms, language=self._options.language))

    def _current(self, utterance_id: int) -> _OpenUtterance:
        if self._utterance is None or self._utterance.id != utterance_id:
            raise Refusal(
                "bad_message",
                f"utterance {utterance_id} is not open: each opens with audio under a higher id, "
                "after the commit of the one before",
            )
        return self._utterance

    async def _commit_window(self, utterance: _OpenUtterance) -> None:
        start = utterance.tail.start
        window = to_waveform(utterance.tail.read(start, start + self.recognizer.window_samples))
        commit = partial(self.recognizer.commit_window, window)
        decoded = await self._scheduler.run(self._seat, Priority.FINAL, commit)
        num_samples = decoded.checked_length(window)
        segments = await self._to_segments(decoded, window, start, Priority.FINAL)
        utterance.tail.forget_before(start + num_samples)
        if self._options.cadence == "continuous":
            await self._report(utterance, "chunk", utterance.tail.start, segments)
            utterance.start = utterance.tail.start
        else:
            utterance.committed += segments

    async def _run_interim(self, utterance: _OpenUtterance) -> None:
        """An interim without room is tried again at each packet, but counts as dropped once."""
        if self._scheduler.allows_interim(self._seat):
            began = now()
            try:
                await self._run_preview(utterance, "interim")
            finally:
                self._next_interim_at = now() + (now() - began) * self._interim_rest
        elif utterance.tail.end - utterance.dropped_at >= INTERIM_SAMPLES:
            utterance.dropped_at = utterance.tail.end
            self._metrics.interims_dropped.inc()

    async def _run_preview(
        self, utterance: _OpenUtterance, kind: ResultKind, speech: SpeechRanges = ()
    ) -> list[Segment] | None:
        """Return None if it fails. No text is lost, since the commit decodes the tail again."""
        end = utterance.previewed_to = utterance.tail.end
        priority = Priority.INTERIM if kind == "interim" else Priority.FINAL
        try:
            segments = await self._decode(utterance, priority, speech)
            await self._report(utterance, kind, end, segments)
            return segments
        except InterimDropped:
            self._metrics.interims_dropped.inc()
        except ConnectionError:
            pass
        except Exception:
            logger.exception("The engine failed on an interim or a preflight")
        return None

    async def _cancel_preview(self) -> None:
        preview, self._preview, self._preflighting = self._preview, None, False
        if preview and preview.cancel():
            await asyncio.wait([preview])

    async def _decode(
        self, utterance: _OpenUtterance, priority: Priority, speech: SpeechRanges
    ) -> list[Segment]:
        """Return all the utterance's text, with a second try at any `speech` that has none."""
        segments = [*utterance.committed, *await self._decode_tail(utterance, priority)]
        held = utterance.recovery.audio
        spans = Spans((to_seconds(start), to_seconds(end)) for start, end in speech if start < end)
        spans = Spans(spans.within(to_seconds(held.start), to_seconds(held.end)))
        return await utterance.recovery.complete(segments, spans)

    async def _decode_tail(self, utterance: _OpenUtterance, priority: Priority) -> list[Segment]:
        start = utterance.tail.start
        tail = to_waveform(utterance.tail.read(start, utterance.tail.end))
        if not len(tail):
            return []
        decode = partial(self.recognizer.decode_tail, tail, priority)
        decoded = await self._scheduler.run(self._seat, priority, decode)
        return await self._to_segments(decoded, tail, start, priority)

    async def _to_segments(
        self, decoded: Decoded, audio: Waveform, start: int, priority: Priority
    ) -> list[Segment]:
        """Add the speaker embeddings, and move the times to the client's clock."""
        segments = list(decoded.segments)
        if self._embedder and segments:
            segments = list(await self._embedder.annotate(segments, audio, priority))
        return [segment.shifted(start) for segment in segments]

    async def _report(
        self, utterance: _OpenUtterance, kind: ResultKind, end: int, segments: list[Segment]
    ) -> None:
        self._metrics.results[kind].inc()
        if kind in ("chunk", "final"):
            self._metrics.audio.inc(to_seconds(end - utterance.start))
        text = tuple(segments)
        await self._send(
            Result(utterance=utterance.id, kind=kind, start=utterance.start, end=end, segments=text)
        )
