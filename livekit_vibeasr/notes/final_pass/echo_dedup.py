"""Drops words that the model read from what the echo remover left of another track's voice."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import accumulate

from ...core.text import find_phrase, word_keys
from ...core.transcript import Spans, TrackKey, Utterance
from .align import with_punctuation
from .vad_scan import VadScan

_JITTER_S = 1.0
_LAG_S = 0.5
_MIN_RUN = 3
_MIN_ECHO_SHARE = 0.25


class _ByTime:
    """Finds the lines that were spoken at about the same time as another."""

    def __init__(self, lines: Sequence[Utterance]) -> None:
        self._order = sorted(range(len(lines)), key=lambda index: lines[index].start_s)
        self._lines = lines
        self._starts = [lines[index].start_s for index in self._order]
        self._longest_s = max((line.end_s - line.start_s for line in lines), default=0.0)

    def near(self, line: Utterance) -> list[int]:
        start_s, end_s = line.start_s - _JITTER_S, line.end_s + _JITTER_S
        low, high = (bisect_left(self._starts, at_s) for at_s in (start_s - self._longest_s, end_s))
        return [index for index in self._order[low:high] if self._lines[index].end_s > start_s]


def drop_echoed_words(
    lines: Sequence[Utterance],
    others: Sequence[Utterance],
    live: Sequence[Utterance],
    scans: Mapping[TrackKey, VadScan],
) -> list[Utterance]:
    """Return `lines` without the words that they copy from each other or from `others`.

    People do repeat each other, so words are dropped only from a track that had more echo than
    their source while the source said them. Words that the track also had live are kept, unless
    their whole line lies inside the source's, in both words and time.
    """

    def echo_share(track: TrackKey, during: Utterance) -> float:
        return _share(scans[track].echo, during) if track in scans else 0.0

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
        rest = _without_copies(line, sources, own)
        speech = scans[line.track].speech
        if rest.text and not any(_is_echo_of(rest, each, speech) for each in sources):
            kept.append(rest)
    return kept


def _share(spans: Spans, line: Utterance) -> float:
    return spans.covered_s(*line.span) / max(line.end_s - line.start_s, 0.1)


def _is_echo_of(line: Utterance, source: Utterance, speech: Spans) -> bool:
    """A word or two match by chance, so they count only where the VAD found no speech."""
    keys = word_keys(line.text)
    if find_phrase(keys, word_keys(source.text)) is None:
        return False
    is_inside = source.start_s - _LAG_S <= line.start_s and line.end_s <= source.end_s + _LAG_S
    return (is_inside and len(keys) >= _MIN_RUN) or not speech.within(*line.span)


def _without_copies(line: Utterance, sources: list[Utterance], own: list[Utterance]) -> Utterance:
    found = with_punctuation(line.text)
    keys = [key for key, _ in found]
    copied = _runs(keys, sources) - _runs(keys, own)
    text = "".join(each for index, (_, each) in enumerate(found) if index not in copied).strip()
    firsts = accumulate((len(word_keys(word.text)) for word in line.words), initial=0)
    words = tuple(word for word, at in zip(line.words, firsts, strict=False) if at not in copied)
    return replace(line, text=text, words=words)


def _runs(keys: list[str], lines: list[Utterance]) -> set[int]:
    """Return which words are in a run that `lines` have too: a few words, or all of both lines.

    An echo is cut at other places than its source, so a run may go on into a track's next line.
    """
    each_line = [word_keys(line.text) for line in lines]
    each_track: dict[TrackKey, list[str]] = {}
    for line, words in zip(lines, each_line, strict=True):
        each_track.setdefault(line.track, []).extend(words)
    indices: set[int] = set()
    for other in (*each_line, *each_track.values()):
        shortest = min(_MIN_RUN, max(1, len(keys), len(other)))
        for at, _, size in SequenceMatcher(None, keys, other, False).get_matching_blocks():
            indices.update(range(at, at + size) if size >= shortest else ())
    return indices
