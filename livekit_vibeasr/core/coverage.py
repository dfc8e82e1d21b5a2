"""Compares a model's words with the speech that the VAD found, so that none is lost in silence.

The server decodes wordless speech again, the client reports what is left of it as a gap, and the
final pass keeps live words in it. All three use the one rule in `wordless`.
"""

import math
from collections.abc import Iterable, Sequence

from .audio import to_seconds
from .protocol import Result, Segment, Word, join_text
from .transcript import Span, Spans

MIN_WORDLESS_S = 1.0
"""A shorter sound with no words is taken for a cough, a click or a hesitation."""

REACH_S = 0.5
"""Speech this close to a word may be part of it, since a model times its words only roughly."""


def wordless(speech: Spans, written: Iterable[Span]) -> list[Span]:
    """Return each stretch between words with `MIN_WORDLESS_S` of speech beyond their reach."""
    stretches = []
    for start_s, end_s in Spans(written).outside(-math.inf, math.inf):
        if speech.covered_s(start_s + REACH_S, end_s - REACH_S) >= MIN_WORDLESS_S:
            spoken = speech.within(start_s, end_s)
            stretches.append(Span(spoken[0].start_s, spoken[-1].end_s))
    return stretches


def written_spans(segments: Iterable[Segment]) -> list[Span]:
    """Return when each word was said, or each segment if its words have no times."""
    return [
        _span(timed)
        for segment in segments
        for timed in segment.words or (segment,)
        if timed.text.strip()
    ]


def clip(segments: Iterable[Segment], start_s: float, end_s: float) -> list[Segment]:
    """Return the text whose middle lies between two times, word by word where words have times."""

    def is_inside(timed: Segment | Word) -> bool:
        return start_s <= sum(_span(timed)) / 2 < end_s

    clipped = []
    for segment in segments:
        words = tuple(filter(is_inside, segment.words or ()))
        if words and words != segment.words:
            clipped.append(segment.model_copy(update=Segment.fields_of(words)))
        elif words or (not segment.words and is_inside(segment)):
            clipped.append(segment)
    return clipped


def fill(segments: Sequence[Segment], hole: Span, others: Iterable[Segment]) -> list[Segment]:
    """Put into a wordless stretch of `segments` whatever another reading has there."""
    if not (found := clip(others, *hole)):
        return list(segments)
    middle_s = sum(hole) / 2
    found[0] = found[0].model_copy(update={"text": f" {found[0].text.lstrip()}"})
    found[-1] = found[-1].model_copy(update={"text": f"{found[-1].text.rstrip()} "})
    return [*clip(segments, -math.inf, middle_s), *found, *clip(segments, middle_s, math.inf)]


class EarlierWords:
    """Remembers one utterance's latest text, so that a later result cannot lose its words."""

    def __init__(self) -> None:
        self._text: list[Segment] = []
        self._had_words = False

    def complete(self, result: Result, speech: Spans | None) -> Result:
        """Return a result with the earlier words for any speech in which it has none.

        Args:
            speech: With None, it is taken to be wherever the earlier words are.
        """
        start_s, end_s = to_seconds(result.start), to_seconds(result.end)
        if speech is None:
            speech = Spans(written_spans(self._text), REACH_S)
        segments = list(result.segments)
        for hole in wordless(Spans(speech.within(start_s, end_s)), written_spans(segments)):
            segments = fill(segments, hole, self._text)
        # After a reconnect or a chunk, a result can end before the text that was heard.
        self._text = [*segments, *clip(self._text, end_s, math.inf)]
        self._had_words |= bool(join_text(segments))
        return result.model_copy(update={"segments": tuple(segments)})

    def lost(self, speech: Spans, final: Iterable[Segment]) -> list[Span]:
        """Return the speech that has no words. If all were withdrawn, however short it is."""
        written = written_spans(final)
        return speech.extent if self._had_words and not written else wordless(speech, written)


def _span(timed: Segment | Word) -> Span:
    return Span(to_seconds(timed.start), to_seconds(max(timed.start, timed.end)))
