"""Transcribes a whole recording on the live model.

The recording is played to a `recorded` stream, so it is admitted, scheduled and watched like any
other. Every sample ends up in a result of that stream or in an unfinished stretch.
"""

import asyncio
import contextlib
import itertools
import logging
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator

from ...core.audio import Pcm, quietest_point, to_samples
from ...core.protocol import (
    MAX_KEYTERM_CHARS,
    MAX_KEYTERMS,
    Audio,
    ModelInfo,
    Open,
    Result,
    Segment,
    join_text,
)
from ...core.text import UNSPACED, ends_sentence
from ...engines.base import OfflineResult
from ..live import LiveService
from ..refusal import Refusal, Rejection, check_language
from ..scheduler import now
from .upload import TranscriptionForm

logger = logging.getLogger(__name__)

LONG_PIECE_SAMPLES = to_samples(30)
SHORT_PIECE_SAMPLES = to_samples(12)
"""Long pieces give better words, but other work may have to wait for a whole piece. So short ones
are used while there is other work, and after a failure. docs/openai-api.md measures both."""
PAUSE_SAMPLES = to_samples(0.2)
LONG_RECORDING_SAMPLES = to_samples(60)
"""Longer recordings run one at a time. Shorter ones, such as an agent's turns, run beside them."""

SEGMENT_PAUSE_SAMPLES = to_samples(1)
MAX_SEGMENT_SAMPLES = to_samples(15)
_WORD_BOUNDARY = re.compile(rf"\s.|.\s|.[{UNSPACED}]", re.DOTALL)


class LiveFileDecoder:
    """Runs uploaded recordings on the live model, and makes the long ones take turns.

    Args:
        is_shared: Whether the server has any other stream or job at the moment.
    """

    def __init__(
        self, service: LiveService, info: ModelInfo, is_shared: Callable[[], bool]
    ) -> None:
        self._is_shared = is_shared
        self.info = info
        self._service = service
        self._long_recording_lock = asyncio.Lock()

    async def transcribe(self, pcm: Pcm, form: TranscriptionForm) -> OfflineResult:
        try:
            check_language(self.info, form.spoken_language)
        except Refusal as refusal:
            raise Rejection(400, "unsupported", str(refusal), "language") from None
        # A model that labels speakers can do so only while it keeps its context.
        continuous = self.info.labels and len(pcm) > SHORT_PIECE_SAMPLES
        options = Open(
            keyterms=_keyterms(form.context) if self.info.keyterms else (),
            language=form.spoken_language or None,
            cadence="continuous" if continuous else "utterance",
            interims=False,
            recorded=True,
        )
        playback = _Playback(self._service, options, pcm, self._is_shared)
        is_long = len(pcm) > LONG_RECORDING_SAMPLES
        try:
            async with self._long_recording_lock if is_long else contextlib.nullcontext():
                await playback.run()
        except Refusal as refusal:
            if self._service.watchdog.fault:
                raise Rejection(503, "engine_failed", str(refusal)) from None
            raise Rejection(429, "at_capacity", str(refusal)) from None
        parts = playback.segments
        segments = await asyncio.to_thread(_sentences, parts, word_times=self.info.word_times)
        return OfflineResult(segments, tuple(playback.unfinished))


class _Playback:
    """One recording's way through the live model, on a new stream after each failure.

    Attributes:
        segments: The text so far. Labels count the speakers of all streams and contexts together.
    """

    def __init__(
        self, service: LiveService, options: Open, pcm: Pcm, is_shared: Callable[[], bool]
    ) -> None:
        self.segments: list[Segment] = []
        self.unfinished: list[range] = []
        self._service = service
        self._options = options
        self._pcm = pcm
        self._is_shared = is_shared
        self._done = 0
        self._failed_at: int | None = None
        self._speakers: dict[tuple[int, int, int], int] = {}

    async def run(self) -> None:
        """Try each piece twice, and then skip it. Raises if that leaves nothing."""
        while self._done < len(self._pcm):
            try:
                await self._play_rest()
            except Refusal:
                raise
            except Exception:
                if self._failed_at == self._done:
                    self._skip_piece()
                else:
                    self._failed_at = self._done
                if self.unfinished == [range(len(self._pcm))]:
                    raise
                logger.exception("The engine failed on a piece of a recording")

    async def _play_rest(self) -> None:
        start = first = self._done
        continuous = self._options.cadence == "continuous"
        evictions: list[Refusal] = []

        def evict(refusal: Refusal) -> None:
            if not evictions:
                evictions.append(refusal)
                interruption.reschedule(0)

        async def receive(result: Result) -> None:
            self.segments += (self._relabel(segment, first) for segment in result.segments)
            self._done = result.end

        try:
            async with (
                asyncio.timeout(None) as interruption,
                self._service.stream(self._options, None, receive, evict) as stream,
            ):
                while start < len(self._pcm):
                    end = self._piece_end(start)
                    utterance_id = first if continuous else start
                    await stream.hear(Audio(utterance_id, start, self._pcm[start:end]))
                    if not continuous or end == len(self._pcm):
                        await stream.commit(utterance_id, now())
                    start = end
        except TimeoutError as error:
            raise (evictions[0] if evictions else error) from None

    def _relabel(self, segment: Segment, stream_start: int) -> Segment:
        """The model's labels start again with each context, so each context gets new ones."""
        if segment.label is None:
            return segment
        speaker = (stream_start, segment.context, segment.label)
        label = self._speakers.setdefault(speaker, len(self._speakers))
        return segment.model_copy(update={"label": label})

    def _skip_piece(self) -> None:
        start, self._done = self._done, self._piece_end(self._done)
        if self.unfinished and self.unfinished[-1].stop == start:
            start = self.unfinished.pop().start
        self.unfinished.append(range(start, self._done))

    def _piece_end(self, start: int) -> int:
        """Cut at the quietest point of a full piece's second half, since a cut word is lost."""
        is_short = start == self._failed_at or self._is_shared()
        length = SHORT_PIECE_SAMPLES if is_short else LONG_PIECE_SAMPLES
        earliest, latest = start + length // 2, start + length
        if latest >= len(self._pcm):
            return len(self._pcm)
        return earliest + quietest_point(self._pcm[earliest:latest], PAUSE_SAMPLES)


def _keyterms(context: str) -> tuple[str, ...]:
    phrases = (phrase.strip() for phrase in re.split(r"[,，、\n]", context))
    terms = tuple(term for phrase in phrases for term in textwrap.wrap(phrase, MAX_KEYTERM_CHARS))
    if len(terms) > MAX_KEYTERMS:
        message = f"prompt: the live model takes {MAX_KEYTERMS} terms, and this has {len(terms)}"
        raise Rejection(400, "bad_value", message, "prompt")
    return terms


def _sentences(segments: Iterable[Segment], *, word_times: bool) -> tuple[Segment, ...]:
    """Regroup the stream's text, which is cut wherever a piece or a window happened to end."""
    groups: list[list[Segment]] = []
    for part in _single_words(segments) if word_times else segments:
        if not groups or _starts_segment(groups[-1], part):
            groups.append([])
        groups[-1].append(part)
    return tuple(
        Segment(
            text=join_text(group),
            start=group[0].start,
            end=group[-1].end,
            label=group[0].label,
            words=tuple(itertools.chain(*(p.words or () for p in group))) if word_times else None,
        )
        for group in groups
    )


def _single_words(segments: Iterable[Segment]) -> Iterator[Segment]:
    for segment in segments:
        for word in segment.words or ():
            timing = {"start": word.start, "end": word.end, "words": (word,)}
            yield segment.model_copy(update={"text": f"{word.text} ", **timing})


def _starts_segment(group: list[Segment], part: Segment) -> bool:
    """A new speaker always does. A pause, a sentence's end or length does so between words."""
    last = group[-1]
    if part.label != last.label:
        return True
    return bool(_WORD_BOUNDARY.fullmatch(last.text[-1:] + part.text[:1])) and (
        ends_sentence(last.text)
        or part.start - last.end >= SEGMENT_PAUSE_SAMPLES
        or part.end - group[0].start > MAX_SEGMENT_SAMPLES
    )
