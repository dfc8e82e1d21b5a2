"""Cuts text wherever the speaker may change, and finds the speech that goes with each piece."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from ...core.audio import Waveform, to_samples
from ...core.protocol import Segment
from .speech import Span, find_speech, within

_CJK = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"\s*(?:[{_CJK}][^\w\s]*|[^\s{_CJK}]+)\s*|\s+")
_SYLLABLE = re.compile(f"[{_CJK}\uac00-\ud7af]")
_SENTENCE_END = re.compile(r"[.?!。？！]\W*$")
_CLAUSE_END = re.compile(r"[,;:，、；：]\W*$")

# How far a pause may be from where the share of the letters puts a boundary, and still be its.
_LABEL_PULL = to_samples(0.5)
_SENTENCE_PULL = to_samples(0.4)
_CLAUSE_PULL = to_samples(0.2)

_WORD_MARGIN = to_samples(0.2)
"""A timed word's sound may reach this far beyond its times."""


@dataclass(frozen=True)
class Piece:
    segment: Segment
    speech: list[Span]


def cut(segments: Sequence[Segment], audio: Waveform) -> list[Piece]:
    """Return pieces, in order, whose texts join to that of `segments`."""
    if not segments:
        return []
    if all(_is_timed(segment) for segment in segments):
        runs = find_speech(audio, 0, len(audio))
        return [piece for segment in segments for piece in _cut_timed(segment, runs)]
    runs = find_speech(audio, segments[0].start, segments[-1].end)
    if not runs or not all(segment.text for segment in segments):
        return [Piece(segment, within(runs, segment.start, segment.end)) for segment in segments]
    return _cut_untimed(segments, runs)


def _is_timed(segment: Segment) -> bool:
    return bool(segment.words) and len(segment.words or ()) == len(segment.text.split())


def _cut_timed(segment: Segment, runs: list[Span]) -> list[Piece]:
    """Cut at the ends of sentences, and between the words nearest to each pause."""
    words = segment.words or ()
    texts = re.findall(r"\s*\S+\s*", segment.text)
    joints = np.array([words[0].start, *(word.start for word in words[1:]), words[-1].end])
    cuts = {
        index + 1: words[index + 1].start
        for index, word in enumerate(words[:-1])
        if _SENTENCE_END.search(word.text)
    }
    for (_, pause_start), (pause_end, _) in pairwise(runs):
        # A word is often timed before its sound starts, but seldom after.
        index = int(np.maximum(pause_start - joints, joints - pause_end).argmin())
        cuts[index] = pause_end
    cuts |= {0: segment.start - _WORD_MARGIN, len(words): segment.end + _WORD_MARGIN}
    pieces = []
    for first, last in pairwise(sorted(cuts)):
        start, end = words[first].start, words[last - 1].end
        update = {"text": "".join(texts[first:last]), "words": words[first:last]}
        pieces.append(
            Piece(
                segment.model_copy(update=update | {"start": start, "end": end}),
                within(runs, cuts[first], min(cuts[last], end + _WORD_MARGIN)),
            )
        )
    return pieces


def _cut_untimed(segments: Sequence[Segment], runs: list[Span]) -> list[Piece]:
    """Spread the letters evenly over the speech, and cut at labels and at the pauses.

    Positions here count samples of speech alone, with the pauses taken out.
    """
    words = [(segment, text) for segment in segments for text in _WORD.findall(segment.text)]
    edges = [0, *accumulate(len(_WORD.findall(segment.text)) for segment in segments)]
    pauses = list(accumulate(end - start for start, end in runs))
    total = pauses.pop()
    letters = np.cumsum([0, *(_length(text) for _, text in words)])
    joints = letters * total / letters[-1]
    pulls = np.array([0, *(_pull(text) for _, text in words)])
    pulls[edges[1:-1]] = _LABEL_PULL
    pulls[-1] = 0

    cuts = {int((abs(joints - pause) - pulls).argmin()): pause for pause in pauses}
    cuts = {0: 0} | cuts
    cuts[len(words)] = total
    known = sorted(cuts)
    places = np.interp(letters, letters[known], [cuts[index] for index in known]).astype(int)

    pieces = []
    for first, last in pairwise(sorted({*cuts, *edges})):
        segment = words[first][0]
        speech = _on_the_clock(runs, int(places[first]), int(places[last]))
        start, end = (speech[0][0], speech[-1][1]) if speech else (runs[-1][1], runs[-1][1])
        text = "".join(text for _, text in words[first:last])
        update = {"text": text, "start": start, "end": end, "words": None}
        pieces.append(Piece(segment.model_copy(update=update), speech))
    return pieces


def _length(word: str) -> int:
    """Return about how long a word takes to say, in letters. A syllable sign is worth three."""
    return 1 + sum(map(str.isalnum, word)) + 2 * len(_SYLLABLE.findall(word))


def _pull(word: str) -> int:
    if _SENTENCE_END.search(word):
        return _SENTENCE_PULL
    return _CLAUSE_PULL if _CLAUSE_END.search(word) else 0


def _on_the_clock(runs: list[Span], first: int, last: int) -> list[Span]:
    """Return where the speech from its sample `first` to its sample `last` lies in the audio."""
    spans = []
    for start, end in runs:
        spans += within([(start, end)], start + first, start + last)
        first, last = first - (end - start), last - (end - start)
    return spans
