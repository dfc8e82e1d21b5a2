"""Drops words that the model read from what the echo remover left of another track's voice."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

from ..folder.records import Said, Track
from ..minutes import words
from ..spans import Spans
from .align import with_punctuation

_JITTER_S = 1.0
_MIN_RUN = 3
_MIN_ECHO_SHARE = 0.25


class _ByTime:
    def __init__(self, lines: Sequence[Said]) -> None:
        self._order = sorted(range(len(lines)), key=lambda index: lines[index].start_s)
        self._lines = lines
        self._starts = [lines[index].start_s for index in self._order]
        self._longest_s = max((line.end_s - line.start_s for line in lines), default=0.0)

    def near(self, line: Said) -> list[int]:
        start_s, end_s = line.start_s - _JITTER_S, line.end_s + _JITTER_S
        low, high = (bisect_left(self._starts, at_s) for at_s in (start_s - self._longest_s, end_s))
        return [index for index in self._order[low:high] if self._lines[index].end_s > start_s]


def drop_doubles(
    lines: Sequence[Said], others: Sequence[Said], live: Sequence[Said], echo: Mapping[Track, Spans]
) -> list[Said]:
    """Return `lines` without the words that they copy from each other or from `others`.

    People do repeat each other. So words go only from a track that had echo while the other
    said them, more so than the other had, and whose live text lacks them.
    """

    def echo_share(track: Track, during: Said) -> float:
        covered_s = echo.get(track, Spans()).covered_s(*during.span)
        return covered_s / max(during.end_s - during.start_s, 0.1)

    everything = [*lines, *others]
    around, live_around = _ByTime(everything), _ByTime(live)
    kept = []
    for line in lines:
        found = with_punctuation(line.text)
        keys = [key for key, _ in found]
        copied: set[int] = set()
        for source in (everything[index] for index in around.near(line)):
            least = max(_MIN_ECHO_SHARE, echo_share(source.track, source))
            if source.track != line.track and echo_share(line.track, source) > least:
                copied |= _runs(keys, words.keys(source.text))
        for own in (live[index] for index in live_around.near(line) if copied):
            if own.track == line.track:
                copied -= _runs(keys, words.keys(own.text))
        text = "".join(text for index, (_, text) in enumerate(found) if index not in copied).strip()
        if not copied:
            kept.append(line)
        elif text:
            kept.append(line.model_copy(update={"text": text}))
    return kept


def _runs(keys: list[str], other: list[str]) -> set[int]:
    """Return which words are in a run that `other` has too: a few words, or all of both."""
    shortest = min(_MIN_RUN, max(1, len(keys), len(other)))
    blocks = SequenceMatcher(None, keys, other, autojunk=False).get_matching_blocks()
    return {at + step for at, _, size in blocks if size >= shortest for step in range(size)}
