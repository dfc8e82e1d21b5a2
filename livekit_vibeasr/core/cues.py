"""Cuts an utterance into subtitle cues that can be read as they are spoken."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .text import SENTENCE_END, UNSPACED
from .transcript import Span, TimedWord

MAX_LINE_WIDTH = 42
"""In columns: a Chinese character takes two."""
MAX_CUE_S = 7.0
_MAX_PAUSE_S = 1.5
_SHORT_CUE_WIDTH = 16

# A line may break at a space or beside a Chinese character. It never breaks inside a tag such as
# "[not transcribed]", after an opening mark, or before a closing mark or a Thai vowel sign.
_OPENING = "（「『《“"
_CLOSING = "，。、！？；：）」』》”…,.!?;:)\u0e31\u0e33-\u0e3a\u0e47-\u0e4e"
_UNIT = re.compile(
    rf"\[[^\[\]]{{1,18}}\][{_CLOSING}]{{0,2}}"
    rf"|[{_OPENING}]?[{UNSPACED}][{_CLOSING}]{{0,4}}"
    rf"|[^\s{UNSPACED}]+"
)


class Cue(NamedTuple):
    lines: tuple[str, ...]
    span: Span


def width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(char) in ("W", "F")) for char in text)


def shorten(text: str, max_width: int) -> str:
    """Return as much of the text's start as fits."""
    text = text[:max_width]
    while width(text) > max_width:
        text = text[:-1]
    return text


def split_cues(text: str, span: Span, words: Sequence[TimedWord], label: str = "") -> Iterator[Cue]:
    """Yield cues of one or two lines. Without matching `words`, the pace is taken to be even.

    Args:
        text: One line, with single spaces.
        label: Starts each cue. It must leave room for words on its line.
    """
    units = list(_units(text))
    positions, times_s = _anchors(text, span, words)
    starts_s = np.interp([unit.start for unit in units], positions, times_s).tolist()
    ends_s = np.interp([unit.stop - 0.5 for unit in units], positions, times_s).tolist()
    first = 0
    while first < len(units):
        stop = first + 1
        while (
            stop < len(units)
            and ends_s[stop] - starts_s[first] <= MAX_CUE_S
            and (len(positions) == 2 or starts_s[stop] - ends_s[stop - 1] <= _MAX_PAUSE_S)
            and _wrap(text, units[first : stop + 1], label)
        ):
            stop += 1
        if stop < len(units) and starts_s[stop] - ends_s[stop - 1] <= _MAX_PAUSE_S:
            stop = first + _best_break(text, units[first:stop])
        end_s = min(ends_s[stop - 1], starts_s[first] + MAX_CUE_S)
        yield Cue(_wrap(text, units[first:stop], label), Span(starts_s[first], end_s))
        first = stop


def _units(text: str) -> Iterator[range]:
    """Yield the pieces that stay together. A word too long for a line is cut."""
    for match in _UNIT.finditer(text):
        start = match.start()
        while start < match.end():
            length = len(shorten(text[start : match.end()], MAX_LINE_WIDTH))
            yield range(start, start + length)
            start += length


def _anchors(text: str, span: Span, words: Sequence[TimedWord]) -> tuple[list[float], list[float]]:
    """Return rising positions in the text, and when each was said."""
    even = [0.0, len(text) - 0.5], list(span)
    positions: list[float] = []
    end = 0
    for word in words:
        if not word.text or (start := text.find(word.text, end)) < 0:
            return even
        end = start + len(word.text)
        positions += start, end - 0.5
    if not words or positions[0] > 1 or end < len(text) - 1:
        return even
    times_s = [at_s for word in words for at_s in (word.start_s, word.end_s)]
    return positions, np.maximum.accumulate(np.clip(times_s, *span)).tolist()


def _wrap(text: str, units: Sequence[range], label: str) -> tuple[str, ...]:
    """Return one line, or the two most equal ones, or none if the units do not fit."""
    start, stop = units[0].start, units[-1].stop
    if width(whole := label + text[start:stop]) <= MAX_LINE_WIDTH:
        return (whole,)
    pairs = [((label + text[start : u.start]).rstrip(), text[u.start : stop]) for u in units]
    best = min(pairs, key=lambda lines: max(map(width, lines)))
    return best if max(map(width, best)) <= MAX_LINE_WIDTH else ()


def _best_break(text: str, units: Sequence[range]) -> int:
    """Return how many of the units that fit to keep. A sentence's end is best, then a comma."""

    def merit(count: int) -> tuple[bool, bool, bool, int]:
        kept, rest = text[units[0].start : units[count - 1].stop], text[units[count - 1].stop :]
        is_readable = min(width(kept), width(rest[:MAX_LINE_WIDTH])) >= _SHORT_CUE_WIDTH
        ends = any(mark.end() == len(kept) for mark in SENTENCE_END.finditer(kept))
        return is_readable, is_readable and ends, is_readable and kept[-1] in ",;:，、；：", count

    return max(range(1, len(units) + 1), key=merit)
