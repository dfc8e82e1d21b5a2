"""Decodes speech again, in other ways, when the engine has written nothing for it.

Whether a model passes over some speech depends on where its audio was cut, on what it heard before
and on the loudness. So each new try changes all three.
"""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import numpy as np

from ..core import coverage
from ..core.audio import (
    Tape,
    Waveform,
    levelled,
    quietest_point,
    to_samples,
    to_seconds,
    to_waveform,
)
from ..core.protocol import Segment
from ..core.transcript import Span, Spans
from ..engines.base import Decoded, Priority, Recognizer

_MARGIN_S = 0.15
_LEAD_IN = np.random.default_rng(0).normal(0, 1e-3, to_samples(0.4)).astype(np.float32)
"""Faint noise. Parakeet often writes nothing for audio that begins in the middle of a sentence."""
_CUT_SAMPLES = to_samples(0.1)
MIN_CONFIDENCE = 0.5
"""Noise makes a model write something in the end, but seldom with this mean confidence."""

Run = Callable[[Callable[[], Awaitable[Decoded]]], Awaitable[Decoded]]
Place = Callable[[Decoded, Waveform, int], Awaitable[list[Segment]]]


class WordRecovery:
    """Holds one utterance's audio, and what has been found in each of its wordless stretches.

    Args:
        open_recognizer: Gives a recognizer that has heard nothing.
        run: Does some work in its turn on the engine.
        place: Turns what was decoded of some audio, at an offset, into the stream's segments.
    """

    def __init__(
        self, start: int, open_recognizer: Callable[[], Recognizer], run: Run, place: Place
    ) -> None:
        self.audio = Tape(start)
        self._open_recognizer = open_recognizer
        self._run = run
        self._place = place
        self._found: dict[Span, list[Segment]] = {}

    async def complete(self, segments: list[Segment], speech: Spans) -> list[Segment]:
        """Return the segments, with what can be made out in the speech that they leave out."""
        written = coverage.written_spans(segments)
        # An utterance with no words at all is tried again however short it is: it may be a "no".
        for hole in coverage.wordless(speech, written) if written else speech.extent:
            segments = await self._fill(segments, hole)
        for start_s, end_s in coverage.wordless(speech, coverage.written_spans(segments)):
            third_s = (end_s - start_s) / 3
            first = to_samples(start_s + third_s)
            middle = self.audio.read(first, to_samples(end_s - third_s))
            cut_s = to_seconds(first + quietest_point(middle, _CUT_SAMPLES))
            for half in Span(start_s, cut_s), Span(cut_s, end_s):
                segments = await self._fill(segments, half)
        return segments

    async def _fill(self, segments: list[Segment], hole: Span) -> list[Segment]:
        if hole not in self._found:
            start = max(self.audio.start, to_samples(hole.start_s - _MARGIN_S))
            pcm = self.audio.read(start, to_samples(hole.end_s + _MARGIN_S))
            audio = np.concatenate([_LEAD_IN, levelled(to_waveform(pcm))])
            found = await self._decode(audio, start - len(_LEAD_IN))
            self._found[hole] = found if _is_credible(found) else []
        # A word may be timed just outside its speech, so take all the room up to the next words.
        written, reach_s = Spans(coverage.written_spans(segments)), coverage.REACH_S
        rooms = written.outside(hole.start_s - reach_s, hole.end_s + reach_s)
        room = max(rooms, key=lambda span: span.duration_s, default=hole)
        return coverage.fill(segments, room, self._found[hole])

    async def _decode(self, audio: Waveform, start: int) -> list[Segment]:
        segments: list[Segment] = []
        with contextlib.closing(self._open_recognizer()) as recognizer:
            while len(audio):
                window = audio[: recognizer.window_samples]
                if len(window) < recognizer.window_samples:
                    decoded = await self._run(
                        partial(recognizer.decode_tail, window, Priority.FINAL)
                    )
                    done = len(window)
                else:
                    decoded = await self._run(partial(recognizer.commit_window, window))
                    done = decoded.checked_length(window)
                segments += await self._place(decoded, window, start)
                audio, start = audio[done:], start + done
        # The labels of a new context say nothing about who spoke in the stream's own.
        return [segment.model_copy(update={"label": None}) for segment in segments]


def _is_credible(segments: Sequence[Segment]) -> bool:
    words = (word for segment in segments for word in segment.words or ())
    known = [word.confidence for word in words if word.confidence is not None]
    return sum(known) >= MIN_CONFIDENCE * len(known)
