"""Decides which piece of a part each of the offline model's words came from.

The model's times are rough, and its segments can span two people. So its words are aligned with
the pieces' live words by edit distance, with a border between pieces as one more thing to skip.
Where there are no live words, a border falls by time and punctuation alone.
"""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from ...core.offline import UNKNOWN_SPEAKER, DiarizedSegment
from ...core.text import SENTENCE_END, tokenize, word_keys
from ...core.transcript import Span, Speaker, TimedWord, Utterance
from .plan import Part

_BAND_S = 60.0
"""How far a word may be from where its segment's times put it. It keeps the work linear."""

# Costs, where a word that only one side has is 1.
_DIFFERENT = 1.5
_SAME_STEM = 0.9
_PER_SECOND_ASTRAY = 0.05
_BORDER_PER_SECOND = 0.15
_LONE_BORDER_PER_SECOND = 1.5  # with no live words to go by
_MAX_ASTRAY_S = 8.0
_BORDER_AFTER_SENTENCE = 0.15
_BORDER_AFTER_CLAUSE = 0.4
_BORDER_MID_CLAUSE = 0.55
_OPENERS = "([“‘«「（¿¡"

_Floats = npt.NDArray[np.float64]


class AlignedUtterance(NamedTuple):
    """The words of one segment that belong to one piece, timed on the meeting clock."""

    piece: int
    segment: DiarizedSegment
    utterance: Utterance


class _Border(NamedTuple):
    """What a border costs between two words, and the times between which it would be."""

    cost: float
    earliest_s: float
    latest_s: float


@dataclass(frozen=True)
class _OfflineWord:
    """`text` runs up to the next word, so a segment's words join into its text."""

    key: str
    text: str
    segment: int
    segment_span: Span
    start_s: float
    end_s: float
    border_after: _Border


def with_punctuation(text: str) -> list[tuple[str, str]]:
    """Return each word's key, and its text up to the next word. The texts join into `text`."""
    found = tokenize(text)
    cuts = [0]
    for before, after in itertools.pairwise(found):
        between = text[before.end : after.start]
        spaced = max(map(between.rfind, " \n\t")) + 1
        cuts.append(before.end + (spaced or len(between.rstrip(_OPENERS))))
    spans = itertools.pairwise([*cuts, len(text)])
    return [(word.key, text[start:end]) for word, (start, end) in zip(found, spans, strict=False)]


def distribute(part: Part, segments: Sequence[DiarizedSegment]) -> list[AlignedUtterance]:
    clock = _SpeechClock(part)
    spans = [Span(clock.at(each.start), clock.at(max(each.start, each.end))) for each in segments]
    heard = list(_words(segments, spans))
    placed = zip(_Lattice(list(_live_items(part, clock)), heard).pieces(), heard, strict=True)
    aligned: list[AlignedUtterance] = []
    for piece, in_piece in itertools.groupby(placed, key=lambda pair: pair[0]):
        by_segment = itertools.groupby((word for _, word in in_piece), lambda word: word.segment)
        runs = [list(run) for _, run in by_segment]
        for run in runs:
            start_s, end_s = (clock.in_meeting(piece, t) for t in (run[0].start_s, run[-1].end_s))
            if not part.shared_mic:  # The VAD knows better when the speech began and ended.
                start_s = part.pieces[piece].spoken.start_s if run is runs[0] else start_s
                end_s = part.pieces[piece].spoken.end_s if run is runs[-1] else end_s
            if run is not runs[0]:
                start_s = max(start_s, aligned[-1].utterance.end_s)
            text = "".join(word.text for word in run).strip()
            identity, track_id = part.pieces[piece].track
            span = Span(start_s, max(start_s, end_s))
            utterance = Utterance("", Speaker(identity, ""), text, *span, track_id=track_id)
            aligned.append(AlignedUtterance(piece, segments[run[0].segment], utterance))
    return aligned


def split_finals(part: Part, finals: Sequence[Utterance]) -> list[list[Utterance]]:
    """Return each piece's share of the live model's finals for a part, on the meeting clock."""
    lines: list[list[Utterance]] = [[] for _ in part.pieces]
    if not all(final.words for final in finals):
        segments = [
            DiarizedSegment(
                id=e.id, speaker=UNKNOWN_SPEAKER, text=e.text, start=e.start_s, end=e.end_s
            )
            for e in finals
        ]
        for each in distribute(part, segments):
            lines[each.piece].append(each.utterance)
        return lines

    def piece_of(word: TimedWord) -> int:
        return max(0, bisect.bisect(part.starts_s, (word.start_s + word.end_s) / 2) - 1)

    def on_meeting_clock(word: TimedWord, index: int) -> TimedWord:
        """The VAD knows better than the model when the speech began and ended."""
        times_s = [part.to_meeting(index, at_s) for at_s in (word.start_s, word.end_s)]
        start_s, end_s = np.clip(times_s, *part.pieces[index].spoken).tolist()
        return replace(word, start_s=start_s, end_s=end_s)

    for final in finals:
        for index, run in itertools.groupby(final.words, key=piece_of):
            lines[index].append(with_words(final, [on_meeting_clock(word, index) for word in run]))
    return lines


def with_words(line: Utterance, words: Sequence[TimedWord]) -> Utterance:
    text = " ".join(word.text for word in words)
    start_s, end_s = words[0].start_s, words[-1].end_s
    return replace(line, text=text, start_s=start_s, end_s=end_s, words=tuple(words))


class _SpeechClock:
    """A part's time without the silence between its pieces, where no word can be."""

    def __init__(self, part: Part) -> None:
        self.spans = [(p.start_s, p.end_s) if part.shared_mic else p.spoken for p in part.pieces]
        self.starts_s = [0.0, *itertools.accumulate(end - start for start, end in self.spans)]
        shifts = [at_s - p.start_s for at_s, p in zip(part.starts_s, part.pieces, strict=True)]
        self._in_part = (np.array(self.spans) + np.array(shifts)[:, None]).ravel()
        self._in_speech = np.repeat(self.starts_s, 2)[1:-1]

    def at(self, part_s: float) -> float:
        return float(np.interp(part_s, self._in_part, self._in_speech))

    def in_meeting(self, piece: int, at_s: float) -> float:
        start_s, end_s = self.spans[piece]
        return min(max(start_s + at_s - self.starts_s[piece], start_s), end_s)


def _words(segments: Sequence[DiarizedSegment], spans: list[Span]) -> Iterator[_OfflineWord]:
    next_starts = [start_s for start_s, _ in spans[1:]] + [math.inf]
    for index, (segment, span) in enumerate(zip(segments, spans, strict=True)):
        found = with_punctuation(segment.text)
        edges = itertools.pairwise(np.linspace(*span, len(found) + 1).tolist())
        for number, ((key, text), (start_s, end_s)) in enumerate(zip(found, edges, strict=True), 1):
            if number == len(found):
                border = _Border(0.0, *sorted((end_s, next_starts[index])))
            elif SENTENCE_END.search(text):
                border = _Border(_BORDER_AFTER_SENTENCE, end_s, end_s)
            else:
                cost = _BORDER_MID_CLAUSE if text.rstrip()[-1].isalnum() else _BORDER_AFTER_CLAUSE
                border = _Border(cost, end_s, end_s)
            yield _OfflineWord(key, text, index, span, start_s, end_s, border)


def _live_items(part: Part, clock: _SpeechClock) -> Iterator[tuple[str, float]]:
    """Yield each live word with its time. An empty word is a border."""
    for index, piece in enumerate(part.pieces):
        start_s, end_s = clock.starts_s[index : index + 2]
        if index:
            yield "", start_s
        for line in () if part.shared_mic else piece.live:
            # Without word times, a line's words are spread evenly over it.
            for timed in line.words or [TimedWord(line.text, *line.span)]:
                keys = word_keys(timed.text)
                times = np.linspace(timed.start_s, timed.end_s, 2 * len(keys) + 1)[1::2]
                times += start_s - clock.spans[index][0]
                yield from zip(keys, times.clip(start_s, end_s).tolist(), strict=True)


class _Lattice:
    """The edit-distance table. Cell (n, m) aligns n offline words with m live words and borders."""

    def __init__(self, items: list[tuple[str, float]], heard: list[_OfflineWord]) -> None:
        self._heard = heard
        self._keys = np.array([hash(key) for key, _ in items], np.int64)
        self._stems = np.array([hash(key[:3]) for key, _ in items], np.int64)
        self._is_border = np.array([not key for key, _ in items], bool)
        self._times: _Floats = np.maximum.accumulate(np.array([at_s for _, at_s in items], float))
        self._border_per_s = (
            _LONE_BORDER_PER_SECOND if self._is_border.all() else _BORDER_PER_SECOND
        )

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
        skips = self._skip_costs(0, highs[0], _Border(0.0, 0.0, self._heard[0].start_s))
        low, costs = 0, np.concatenate([[0.0], np.cumsum(skips)])
        for word, first, high in zip(self._heard, lows, highs, strict=True):
            first = min(first, low + len(costs) - 1)
            above = np.full(high + 1 - first, np.inf)
            above[: low + len(costs) - first] = costs[first - low :]
            pairing = np.concatenate([[np.inf], above[:-1] + self._pair_costs(first, high, word)])
            arriving = np.minimum(above + 1, pairing)
            skips = self._skip_costs(first, high, word.border_after)
            passed = np.concatenate([[0.0], np.cumsum(skips)])
            best = np.minimum.accumulate(arriving - passed)
            yield first, best < arriving - passed, pairing <= above + 1
            low, costs = first, best + passed

    def _pair_costs(self, low: int, high: int, word: _OfflineWord) -> _Floats:
        astray_s = self._astray_s(low, high, *word.segment_span)
        costs = np.where(self._stems[low:high] == hash(word.key[:3]), _SAME_STEM, _DIFFERENT)
        costs[self._keys[low:high] == hash(word.key)] = 0
        costs[self._is_border[low:high]] = np.inf
        total: _Floats = costs + _PER_SECOND_ASTRAY * astray_s
        return total

    def _skip_costs(self, low: int, high: int, border: _Border) -> _Floats:
        astray_s = self._astray_s(low, high, border.earliest_s, border.latest_s)
        return np.where(self._is_border[low:high], border.cost + self._border_per_s * astray_s, 1.0)

    def _astray_s(self, low: int, high: int, start_s: float, end_s: float) -> _Floats:
        times = self._times[low:high]
        astray_s: _Floats = np.maximum(start_s - times, times - end_s).clip(0, _MAX_ASTRAY_S)
        return astray_s
