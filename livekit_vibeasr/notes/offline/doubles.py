"""Drops words that the model read from what the echo remover left of another track's voice."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

from ...core.text import find_phrase, word_keys
from ...core.transcript import Spans
from ..folder.records import Said, Track
from .align import with_punctuation
from .survey import Survey

_JITTER_S = 1.0
_LAG_S = 0.5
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
    lines: Sequence[Said],
    others: Sequence[Said],
    live: Sequence[Said],
    surveys: Mapping[Track, Survey],
) -> list[Said]:
    """Return `lines` without the words that they copy from each other or from `others`.

    People do repeat each other. So words go only from a track that had echo while the other
    said them, more so than the other had. Even then they stay if they were heard live too,
    unless they are a whole line said at the very same time.
    """

    def echo_share(track: Track, during: Said) -> float:
        return _share(surveys[track].echo, during) if track in surveys else 0.0

    everything = [*lines, *others]
    around, live_around = _ByTime(everything), _ByTime(live)
    kept = []
    for line in lines:
        sources = [
            source
            for source in (everything[index] for index in around.near(line))
            if source.track != line.track
            and echo_share(line.track, source)
            > max(_MIN_ECHO_SHARE, echo_share(source.track, source))
        ]
        if not sources:
            kept.append(line)
            continue
        own = [live[index] for index in live_around.near(line) if live[index].track == line.track]
        rest = line.model_copy(update={"text": _without_copies(line.text, sources, own)})
        speech = surveys[line.track].speech
        if rest.text and not any(_is_piece_of(rest, each, speech) for each in sources):
            kept.append(rest)
    return kept


def _share(spans: Spans, line: Said) -> float:
    return spans.covered_s(*line.span) / max(line.end_s - line.start_s, 0.1)


def _is_piece_of(line: Said, source: Said, speech: Spans) -> bool:
    """A word or two match by chance, so they count only where the VAD found no speech."""
    keys = word_keys(line.text)
    if find_phrase(keys, word_keys(source.text)) is None:
        return False
    is_inside = source.start_s - _LAG_S <= line.start_s and line.end_s <= source.end_s + _LAG_S
    return (is_inside and len(keys) >= _MIN_RUN) or not speech.within(*line.span)


def _without_copies(text: str, sources: list[Said], own: list[Said]) -> str:
    found = with_punctuation(text)
    keys = [key for key, _ in found]
    copied = _runs(keys, sources) - _runs(keys, own)
    return "".join(each for index, (_, each) in enumerate(found) if index not in copied).strip()


def _runs(keys: list[str], lines: list[Said]) -> set[int]:
    """Return which words are in a run that one of `lines` has too: a few words, or all of both."""
    indices: set[int] = set()
    for other in (word_keys(line.text) for line in lines):
        shortest = min(_MIN_RUN, max(1, len(keys), len(other)))
        for at, _, size in SequenceMatcher(None, keys, other, False).get_matching_blocks():
            indices.update(range(at, at + size) if size >= shortest else ())
    return indices
