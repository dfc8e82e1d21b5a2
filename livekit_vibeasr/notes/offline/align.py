"""Decides which piece of a part each of the offline model's words came from.

The model's times are rough, and its segments can span two people. So its words are aligned with
the pieces' live words by edit distance, with a border between pieces as one more thing to skip.
Where there are no live words, a border falls by time and punctuation alone.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from ...core.offline import DiarizedSegment
from ..minutes import words
from ..spans import Span
from .plan import SPACE_S, Part

_BAND_S = 60.0
"""How far a word may be from where its segment's times put it. It keeps the work linear."""

# Costs, where a word that only one side has is 1.
_DIFFERENT = 1.5
_SAME_STEM = 0.9
_PER_SECOND_ASTRAY = 0.05
_BORDER_PER_SECOND = 0.15
_MAX_ASTRAY_S = 8.0
_BORDER_AFTER_SENTENCE = 0.15
_BORDER_AFTER_CLAUSE = 0.4
_BORDER_MID_CLAUSE = 0.55
_OPENERS = "([“‘«「（¿¡"

_Floats = npt.NDArray[np.float64]


@dataclass(frozen=True)
class Fragment:
    """What one segment has in one piece, timed on the meeting clock."""

    piece: int
    segment: DiarizedSegment
    text: str
    span: Span


@dataclass(frozen=True)
class _Word:
    """`text` runs up to the next word, so a segment's words join into its text."""

    key: str
    text: str
    segment: int
    start_s: float
    end_s: float
    border_cost: float


def with_punctuation(text: str) -> list[tuple[str, str]]:
    """Return each word's key, and its text up to the next word. The texts join into `text`."""
    found = words.split(text)
    cuts = [0]
    for before, after in itertools.pairwise(found):
        between = text[before.end : after.start]
        spaced = max(map(between.rfind, " \n\t")) + 1
        cuts.append(before.end + (spaced or len(between.rstrip(_OPENERS))))
    spans = itertools.pairwise([*cuts, len(text)])
    return [(word.key, text[start:end]) for word, (start, end) in zip(found, spans, strict=False)]


def distribute(part: Part, segments: Sequence[DiarizedSegment]) -> list[Fragment]:
    heard = [word for index, each in enumerate(segments) for word in _words(index, each)]
    placed = zip(_Lattice(part, heard, segments).pieces(), heard, strict=True)
    fragments: list[Fragment] = []
    for piece, in_piece in itertools.groupby(placed, key=lambda pair: pair[0]):
        runs = [
            list(run)
            for _, run in itertools.groupby((word for _, word in in_piece), lambda w: w.segment)
        ]
        for run in runs:
            start_s = part.to_meeting(piece, run[0].start_s)
            end_s = part.to_meeting(piece, run[-1].end_s)
            if not part.shared_mic:  # The VAD knows better when the speech began and ended.
                start_s = part.pieces[piece].spoken[0] if run is runs[0] else start_s
                end_s = part.pieces[piece].spoken[1] if run is runs[-1] else end_s
            if fragments and fragments[-1].piece == piece:
                start_s = max(start_s, fragments[-1].span[1])
            text = "".join(word.text for word in run).strip()
            segment = segments[run[0].segment]
            fragments.append(Fragment(piece, segment, text, (start_s, max(start_s, end_s))))
    return fragments


def _words(index: int, segment: DiarizedSegment) -> Iterator[_Word]:
    found = with_punctuation(segment.text)
    edges = np.linspace(segment.start, max(segment.start, segment.end), len(found) + 1).tolist()
    for number, (key, text) in enumerate(found):
        if number == len(found) - 1:
            cost = 0.0
        elif words.SENTENCE_END.search(text):
            cost = _BORDER_AFTER_SENTENCE
        else:
            cost = _BORDER_MID_CLAUSE if text.rstrip()[-1].isalnum() else _BORDER_AFTER_CLAUSE
        yield _Word(key, text, index, edges[number], edges[number + 1], cost)


def _live_items(part: Part) -> Iterator[tuple[str, float]]:
    """Yield each live word with its time in the part. An empty word is a border."""
    for index, (piece, start_s) in enumerate(zip(part.pieces, part.starts_s, strict=True)):
        if index:
            yield "", start_s - SPACE_S / 2
        for line in () if part.shared_mic else piece.live:
            keys = words.keys(line.text)
            times = np.linspace(*line.span, 2 * len(keys) + 1)[1::2] - piece.start_s
            yield from zip(keys, (start_s + times.clip(0, piece.length_s)).tolist(), strict=True)


class _Lattice:
    """Row n is the cost of having placed n offline words; column m, of passing m live items."""

    def __init__(self, part: Part, heard: list[_Word], segments: Sequence[DiarizedSegment]) -> None:
        items = list(_live_items(part))
        self._heard = heard
        self._segments = segments
        self._keys = np.array([hash(key) for key, _ in items], np.int64)
        self._stems = np.array([hash(key[:3]) for key, _ in items], np.int64)
        self._is_border = np.array([not key for key, _ in items], bool)
        self._times: _Floats = np.maximum.accumulate(np.array([at_s for _, at_s in items], float))

    def pieces(self) -> list[int]:
        """Return the index of each word's piece."""
        rows = list(self._rows())
        borders_before = np.concatenate([[0], np.cumsum(self._is_border)])
        column, pieces = len(self._times), []
        for low, skipped, paired in reversed(rows):
            while skipped[column - low]:
                column -= 1
            pieces.append(int(borders_before[column]))
            column -= int(paired[column - low])
        return pieces[::-1]

    def _rows(self) -> Iterator[tuple[int, npt.NDArray[np.bool_], npt.NDArray[np.bool_]]]:
        """Yield each row's first column, and how each of its cells was reached."""
        if not self._heard:
            return
        times = np.maximum.accumulate([word.end_s for word in self._heard])
        lows = np.searchsorted(self._times, times - _BAND_S).tolist()
        highs = np.searchsorted(self._times, times + _BAND_S).tolist()
        highs[-1] = len(self._times)
        skips = self._skip_costs(0, highs[0], 0.0, self._heard[0].start_s)
        low, costs = 0, np.concatenate([[0.0], np.cumsum(skips)])
        for word, first, high in zip(self._heard, lows, highs, strict=True):
            first = min(first, low + len(costs) - 1)
            above = np.full(high + 1 - first, np.inf)
            above[: low + len(costs) - first] = costs[first - low :]
            pairing = np.concatenate([[np.inf], above[:-1] + self._pair_costs(first, high, word)])
            arriving = np.minimum(above + 1, pairing)
            skips = self._skip_costs(first, high, word.border_cost, word.end_s)
            passed = np.concatenate([[0.0], np.cumsum(skips)])
            best = np.minimum.accumulate(arriving - passed)
            yield first, best < arriving - passed, pairing <= above + 1
            low, costs = first, best + passed

    def _pair_costs(self, low: int, high: int, word: _Word) -> _Floats:
        segment, times = self._segments[word.segment], self._times[low:high]
        astray_s = np.maximum(segment.start - times, times - segment.end).clip(0, _MAX_ASTRAY_S)
        costs = np.where(self._stems[low:high] == hash(word.key[:3]), _SAME_STEM, _DIFFERENT)
        costs[self._keys[low:high] == hash(word.key)] = 0
        costs[self._is_border[low:high]] = np.inf
        total: _Floats = costs + _PER_SECOND_ASTRAY * astray_s
        return total

    def _skip_costs(self, low: int, high: int, border_cost: float, at_s: float) -> _Floats:
        astray_s = np.abs(self._times[low:high] - at_s).clip(0, _MAX_ASTRAY_S)
        return np.where(self._is_border[low:high], border_cost + _BORDER_PER_SECOND * astray_s, 1.0)
