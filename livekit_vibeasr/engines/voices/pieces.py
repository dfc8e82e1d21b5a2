"""Cuts text wherever the speaker may change, and finds the speech that goes with each piece."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from ...core.audio import Waveform, to_samples
from ...core.protocol import Segment
from ...core.text import SENTENCE_END, UNSPACED

_WORD = re.compile(rf"\s*(?:[{UNSPACED}][^\w\s]*|[^\s{UNSPACED}]+)\s*|\s+")
_SYLLABLE = re.compile(f"[{UNSPACED}\uac00-\ud7af]")
_CLAUSE_END = re.compile(r"[,;:，、；：]\W*$")

# A pause is matched to the nearest gap between words. A gap at a label or at punctuation counts as
# this much nearer, since people pause there.
_LABEL_BONUS = to_samples(0.5)
_SENTENCE_BONUS = to_samples(0.4)
_CLAUSE_BONUS = to_samples(0.2)

_WORD_MARGIN = to_samples(0.2)
"""A timed word's sound may reach this far beyond its times."""

_WORD_GAP = to_samples(0.5)
"""Sound without words for this long is often two people at once, as one takes over."""

_FRAME = to_samples(0.01)
_MIN_PAUSE_FRAMES = 18
"""Longer than the silence inside a word, and shorter than a quick change of speaker."""
_MIN_RUN_FRAMES = 6
_RANGE_DB = (15.0, 35.0)
"""The least and the most by which a pause is quieter than the loud speech around it."""
_ABOVE_FLOOR_DB = 8.0
_STEP_DB = 4.0
"""The threshold moves in steps, so that earlier pieces mostly stay the same as the audio grows."""


@dataclass(frozen=True)
class SpokenText:
    """A piece of text, and the samples in which it is spoken."""

    segment: Segment
    speech: list[range]


def cut(segments: Sequence[Segment], audio: Waveform) -> list[SpokenText]:
    """Return pieces, in order, whose texts join to that of `segments`."""
    if not segments:
        return []
    if all(_is_timed(segment) for segment in segments):
        runs = _find_speech(audio, 0, len(audio))
        return [piece for segment in segments for piece in _cut_timed(segment, runs)]
    runs = _find_speech(audio, segments[0].start, segments[-1].end)
    if not runs or not all(segment.text for segment in segments):
        return [
            SpokenText(segment, _within(runs, segment.start, segment.end)) for segment in segments
        ]
    return _cut_untimed(segments, runs)


def _is_timed(segment: Segment) -> bool:
    """Whether each word of the text has its times."""
    return bool(segment.words) and len(segment.words or ()) == len(segment.text.split())


def _cut_timed(segment: Segment, runs: list[range]) -> list[SpokenText]:
    """Cut at the ends of sentences, at gaps in the words, and nearest to each pause."""
    words = segment.words or ()
    texts = re.findall(r"\s*\S+\s*", segment.text)
    gaps = np.array([words[0].start, *(word.start for word in words[1:]), words[-1].end])
    cuts = {
        index + 1: words[index + 1].start
        for index, word in enumerate(words[:-1])
        if SENTENCE_END.search(word.text) or words[index + 1].start - word.end >= _WORD_GAP
    }
    for before, after in pairwise(runs):
        # A word is often timed before its sound starts, but seldom after.
        index = int(np.maximum(before.stop - gaps, gaps - after.start).argmin())
        cuts[index] = after.start
    cuts |= {0: segment.start - _WORD_MARGIN, len(words): segment.end + _WORD_MARGIN}
    pieces = []
    for first, last in pairwise(sorted(cuts)):
        start, end = words[first].start, words[last - 1].end
        update = {"text": "".join(texts[first:last]), "words": words[first:last]}
        pieces.append(
            SpokenText(
                segment.model_copy(update=update | {"start": start, "end": end}),
                _within(runs, cuts[first], min(cuts[last], end + _WORD_MARGIN)),
            )
        )
    return pieces


def _cut_untimed(segments: Sequence[Segment], runs: list[range]) -> list[SpokenText]:
    """Spread the letters evenly over the speech, and cut at labels and at the pauses.

    Positions here count samples of speech alone, with the pauses taken out.
    """
    words = [(segment, text) for segment in segments for text in _WORD.findall(segment.text)]
    edges = [0, *accumulate(len(_WORD.findall(segment.text)) for segment in segments)]
    pauses = list(accumulate(map(len, runs)))
    total = pauses.pop()
    letters = np.cumsum([0, *(_length(text) for _, text in words)])
    gaps = letters * total / letters[-1]
    bonuses = np.array([0, *(_bonus(text) for _, text in words)])
    bonuses[edges[1:-1]] = _LABEL_BONUS
    bonuses[-1] = 0

    cuts = {int((abs(gaps - pause) - bonuses).argmin()): pause for pause in pauses}
    cuts = {0: 0} | cuts
    cuts[len(words)] = total
    known = sorted(cuts)
    places = np.interp(letters, letters[known], [cuts[index] for index in known]).astype(int)

    pieces = []
    for first, last in pairwise(sorted({*cuts, *edges})):
        segment = words[first][0]
        speech = _locate_speech(runs, int(places[first]), int(places[last]))
        start, end = (speech[0].start, speech[-1].stop) if speech else (runs[-1].stop,) * 2
        text = "".join(text for _, text in words[first:last])
        update = {"text": text, "start": start, "end": end, "words": None}
        pieces.append(SpokenText(segment.model_copy(update=update), speech))
    return pieces


def _length(word: str) -> int:
    """Return about how long a word takes to say, in letters. A syllable sign is worth three."""
    return 1 + sum(map(str.isalnum, word)) + 2 * len(_SYLLABLE.findall(word))


def _bonus(word: str) -> int:
    if SENTENCE_END.search(word):
        return _SENTENCE_BONUS
    return _CLAUSE_BONUS if _CLAUSE_END.search(word) else 0


def _locate_speech(runs: list[range], first: int, last: int) -> list[range]:
    """Return where the speech from its sample `first` to its sample `last` lies in the audio."""
    spans = []
    for run in runs:
        spans += _within([run], run.start + first, run.start + last)
        first, last = first - len(run), last - len(run)
    return spans


def _find_speech(audio: Waveform, start: int, end: int) -> list[range]:
    """Return the runs of speech in `[start, end)`, which pauses separate."""
    count = len(audio) // _FRAME
    if not count or not audio.any():
        return []
    power = np.square(audio[: count * _FRAME]).reshape(count, _FRAME).mean(axis=1)
    level_db = 10 * np.log10(power + 1e-12)
    floor_db, loud_db = np.percentile(level_db, [5, 95])
    drop_db = np.clip(loud_db - floor_db - _ABOVE_FLOOR_DB, *_RANGE_DB)
    threshold_db = round((loud_db - drop_db) / _STEP_DB) * _STEP_DB
    active = np.flatnonzero(level_db > max(threshold_db, -100))
    active = active[(active >= start // _FRAME) & (active < end // _FRAME)]
    runs = np.split(active, np.flatnonzero(np.diff(active) > _MIN_PAUSE_FRAMES) + 1)
    return [
        range(max(start, int(run[0]) * _FRAME), (int(run[-1]) + 1) * _FRAME)
        for run in runs
        if len(run) >= _MIN_RUN_FRAMES
    ]


def _within(runs: list[range], start: int, end: int) -> list[range]:
    clipped = (range(max(run.start, start), min(run.stop, end)) for run in runs)
    return [run for run in clipped if run]
