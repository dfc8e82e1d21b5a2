"""Follows the model's answer as it grows, and steers it past the places where it goes wrong.

After a failure the answer is written again up to its last good object, the failed stretch is
called unintelligible, and the next object is opened at the time after it. The model continues in
the same context, so its speakers keep their numbers.
"""

import codecs
import json
import re
from dataclasses import dataclass
from itertools import pairwise

from ....core.audio import to_samples, to_seconds
from ....core.protocol import Segment
from ...base import OfflineResult
from ..labels import without_tags

LOOP_CHARS = 100
"""A phrase that is written five times running, and for this long, is a loop."""
LOOP_SEGMENTS = 8
"""This many successive segments with the same words are a loop too."""
MAX_CHARS_PER_S = 40
"""Twice as fast as fast speech. An open object that outgrows it is a loop of some other kind."""
SPARE_CHARS = 2000
SKIP_S = 15.0
"""How much audio is given up after a failed object that has no usable times."""
MAX_SKIP_S = 60.0
"""The most that is given up when a failed object has times, which may be wrong."""
MAX_FAILURES = 5
"""After this many with no good object between them, the rest is given up."""
CLOSED_SLACK_S = 5.0
"""A closed array that ends this near the end of the audio is whole."""
OPEN_SLACK_S = 0.5

_REPEATS = re.compile(r"(.{1,200}?)\1{4,}", re.DOTALL)
_CLOSED = re.compile(r"[\[}]\s*\][\s`]*\Z")
# Inside a JSON string the quotes are escaped, so speech cannot match any of these.
_OPENING = re.compile(r'\{\s*"(?:Start|End|Speaker|Content)[ A-Za-z]{0,5}"\s*:')
_SECONDS = r'"\s*:\s*"?([0-9]{1,6}(?:\.[0-9]{1,20})?)"?\s*[,}]'
_START = re.compile(r'[{,]\s*"Start(?: time)?' + _SECONDS)
_END = re.compile(r'[{,]\s*"End(?: time)?' + _SECONDS)
_SPEAKER = re.compile(r'[{,]\s*"Speaker(?: ID)?"\s*:\s*"?([0-9]{1,4})"?\s*[,}]')
_JSON = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class AnswerEntry:
    """One object. The times come first, so even one that is cut off usually has them.

    Attributes:
        content: None if the object is cut off or malformed.
        source: The object as the model wrote it.
        offset: Where that starts in the text.
    """

    start_s: float | None
    end_s: float | None
    speaker: int | None
    content: str | None
    source: str
    offset: int


def read_entries(text: str) -> list[AnswerEntry]:
    """Find the objects in an answer, which is a valid JSON array only when all goes well.

    Whatever surrounds them is ignored: a role, markers, a code fence, brackets and commas.
    """
    offsets = [opening.start() for opening in _OPENING.finditer(text)]
    return [_read_entry(text[first:last], first) for first, last in pairwise([*offsets, len(text)])]


def _read_entry(source: str, offset: int) -> AnswerEntry:
    try:
        fields, length = _JSON.raw_decode(source)
        # An escape can spell half of a surrogate pair, which no reply could carry.
        content = str.encode(fields["Content"], errors="ignore").decode()
        source = source[:length]
    except (ValueError, KeyError, TypeError, RecursionError):
        content = None
    start, end, speaker = (field.search(source) for field in (_START, _END, _SPEAKER))
    return AnswerEntry(
        float(start[1]) if start else None,
        float(end[1]) if end else None,
        int(speaker[1]) if speaker else None,
        content,
        source,
        offset,
    )


@dataclass(frozen=True)
class NextStep:
    """What to do after a step: go on, go on from `rewrite` as the answer so far, or stop."""

    rewrite: str | None = None
    done: bool = False


class Answer:
    """Collects the segments of one recording's answer, and decides how decoding continues."""

    def __init__(self, duration_s: float) -> None:
        self._duration_s = duration_s
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._unread = ""
        self._sources: list[str] = []
        self._segments: list[Segment] = []
        self._unfinished: list[range] = []
        self._seen: set[tuple[float, float, str]] = set()
        self._position_s = 0.0
        self._failures = 0

    def feed(self, data: bytes, *, stopped: bool) -> NextStep:
        """Take the next piece of the answer. `stopped` says that the model ended it there."""
        text = self._unread + self._utf8.decode(data)
        entries = read_entries(text)
        last = entries.pop() if entries and entries[-1].content is None else None
        if not all(map(self._accept, entries)):
            return self._recover(None)
        if last:
            self._unread = last.source
        else:
            self._unread = text[entries[-1].offset + len(entries[-1].source) :] if entries else text
        if stopped:
            is_closed = last is None and _CLOSED.search(f"}}{self._unread}")
            is_whole = is_closed and self._duration_s - self._position_s <= CLOSED_SLACK_S
            return NextStep(done=True) if is_whole else self._recover(last)
        return self._recover(last) if self._is_runaway(last) else NextStep()

    def give_up(self) -> None:
        """Leave the rest of the audio unfinished."""
        self._skip(self._position_s, self._duration_s)

    def transcript(self) -> OfflineResult:
        return OfflineResult(
            tuple(sorted(self._segments, key=lambda segment: segment.start)),
            _uncovered(self._unfinished, self._segments),
        )

    def _accept(self, entry: AnswerEntry) -> bool:
        """Keep a finished object, unless it shows that the model has lost its place."""
        start_s, end_s = self._times(entry)
        if entry.end_s is None:
            return False
        if entry.content is None:
            self._skip(start_s, end_s)
            return end_s > start_s
        words = without_tags(_cut_loops(entry.content))
        if start_s >= self._duration_s or (start_s, end_s, words) in self._seen:
            return False
        if self._withdraw_repeats(words):
            return False
        self._seen.add((start_s, end_s, words))
        self._sources.append(_cut_loops(entry.source))
        self._position_s, self._failures = end_s, 0
        if words:
            start, end = to_samples(start_s), to_samples(end_s)
            self._segments.append(Segment(text=words, start=start, end=end, label=entry.speaker))
        return True

    def _withdraw_repeats(self, words: str) -> bool:
        """If these words make a loop of segments, keep the first and give up the others' time."""
        run = self._segments[1 - LOOP_SEGMENTS :]
        if len(run) < LOOP_SEGMENTS - 1 or any(segment.text != words for segment in run):
            return False
        del self._segments[2 - LOOP_SEGMENTS :], self._sources[2 - LOOP_SEGMENTS :]
        self._skip(to_seconds(run[0].end), self._position_s)
        return True

    def _times(self, entry: AnswerEntry) -> tuple[float, float]:
        start_s = min(
            self._position_s if entry.start_s is None else entry.start_s, self._duration_s
        )
        return start_s, min(max(start_s, entry.end_s or 0.0), self._duration_s)

    def _is_runaway(self, last: AnswerEntry | None) -> bool:
        start_s, end_s = self._times(last) if last else (0.0, 0.0)
        too_long = len(self._unread) > SPARE_CHARS + MAX_CHARS_PER_S * (end_s - start_s)
        recent = self._unread[-SPARE_CHARS:]
        return too_long or _cut_loops(recent) != recent

    def _recover(self, failed: AnswerEntry | None) -> NextStep:
        if self._duration_s - self._position_s <= OPEN_SLACK_S:
            return NextStep(done=True)
        self._failures += 1
        end_s = self._times(failed)[1] if failed else 0.0
        if self._failures >= MAX_FAILURES:
            self.give_up()
        elif end_s > self._position_s:
            self._skip(self._position_s, min(end_s, self._position_s + MAX_SKIP_S))
        elif self._failures > 1:
            self._skip(self._position_s, self._position_s + SKIP_S)
        if self._duration_s - self._position_s <= OPEN_SLACK_S:
            return NextStep(done=True)
        self._utf8.reset()
        self._unread = f'{{"Start":{self._position_s:.2f},"End":'
        return NextStep(rewrite="[" + ",".join([*self._sources, self._unread]))

    def _skip(self, start_s: float, end_s: float) -> None:
        end_s = min(end_s, self._duration_s)
        if end_s <= start_s:
            return
        self._unfinished.append(range(to_samples(start_s), to_samples(end_s)))
        self._sources.append(
            f'{{"Start":{start_s:.2f},"End":{end_s:.2f},"Content":"[Unintelligible Speech]"}}'
        )
        self._position_s = end_s


def _uncovered(failed: list[range], segments: list[Segment]) -> tuple[range, ...]:
    """Merge the failed stretches, and remove the parts that a segment covers after all."""
    joined: list[range] = []
    for stretch in sorted(failed, key=lambda stretch: stretch.start):
        if joined and stretch.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, stretch.stop))
        else:
            joined.append(stretch)
    for segment in segments:
        halves = (
            (
                range(gap.start, min(gap.stop, segment.start)),
                range(max(gap.start, segment.end), gap.stop),
            )
            for gap in joined
        )
        joined = [half for pair in halves for half in pair if half]
    return tuple(filter(None, joined))


def _cut_loops(text: str) -> str:
    return _REPEATS.sub(lambda run: run[1] if len(run[0]) >= LOOP_CHARS else run[0], text)
