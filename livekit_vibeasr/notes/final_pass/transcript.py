"""The transcript while the pass works on it. It is complete and usable at every moment."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from ...core import coverage
from ...core.text import SENTENCE_END, UNSPACED, word_keys
from ...core.transcript import NO_WORDS, Gap, Span, Spans, Speaker, TimedWord, TrackKey, Utterance
from ...core.voices import Voice
from ..store.erased import erase_in_line
from ..store.folder import MeetingTranscript
from ..store.journal import Journal
from .align import with_words
from .echo_dedup import drop_echoed_words
from .plan import Piece
from .vad_scan import VadScan
from .voices import live_voices

_MAX_DROPPED_WORDS = 3
_NEARBY_S = 2.0
_MAX_UNHEARD_S = 1.0
_SHORTEST_WORD_S = 0.2
_SURELY_SPEECH_S = 3.0
_EDGE_S = 0.5
"""Sound this close to a live line is part of it."""
_SAME_SENTENCE_S = 1.0
_LONGEST_LINE_S = 30.0
_LIVE_TURN_S = 1.0


class WorkingTranscript:
    """The live transcript, with the pass's text put in wherever it has come and is believable.

    Attributes:
        live: Each track's live finals.
        heard: The stretches of each track for which a model's new answer was accepted.
        wordless: Speech in which the live model made out no words, even at its second try.
        protected: Where the live text must be kept: it is exact, or its audio is lost.
    """

    def __init__(self, journal: Journal) -> None:
        self.scans: dict[TrackKey, VadScan] = {}
        self.live: dict[TrackKey, list[Utterance]] = defaultdict(list)
        self.heard: dict[TrackKey, list[Span]] = defaultdict(list)
        self.wordless: dict[TrackKey, list[Span]] = defaultdict(list)
        self.protected: dict[TrackKey, Spans] = {}
        for line in journal.finals:
            self.live[line.track].append(line)
        self._journal = journal
        self._redone: list[Utterance] = []
        self._models: dict[str, None] = {}
        self._replaced: set[str] = set()

    def attribute(self, line: Utterance, voice: Voice | None = None) -> Utterance:
        """Give a model's line its participant's name, or that of a voice on their microphone."""
        identity = line.speaker.identity
        owner = Speaker(identity, self._journal.names.get(identity, identity))
        speaker = owner.with_voice(voice.id, voice.name) if voice else owner
        start_s, end_s = (round(at_s, 3) for at_s in line.span)
        return replace(line, id="", speaker=speaker, start_s=start_s, end_s=end_s)

    def replace_piece(self, piece: Piece, lines: Sequence[Utterance], model: str) -> None:
        """Take a piece's new text, unless the model passed over most of what was heard live."""
        old, new = (sum(len(word_keys(e.text)) for e in side) for side in (piece.live, lines))
        if not old or (new and (2 * new >= old or old - new <= _MAX_DROPPED_WORDS)):
            passed_over = map(self.attribute, _passed_over(piece.live, lines))
            self._take([*lines, *passed_over], piece.live, model)
            self.heard[piece.track].append(Span(piece.start_s, piece.end_s))

    def replace_shared(
        self, track: TrackKey, heard: Spans, lines: Sequence[Utterance], model: str
    ) -> None:
        """Take a shared microphone's new text. A live line with no new text near it stays."""
        protected = self.protected[track]
        lines = [line for line in lines if not _mostly_in(line, protected)]
        near = Spans((line.start_s - _NEARBY_S, line.end_s + _NEARBY_S) for line in lines)
        replaced = [
            line
            for line in self.live[track]
            if not _mostly_in(line, protected)
            and _mostly_in(line, near)
            and sum(span.duration_s for span in heard.outside(*line.span)) < _MAX_UNHEARD_S
        ]
        self._take(lines, replaced, model)
        self.heard[track] += heard

    def attribute_voices(
        self,
        identity: str,
        lines: Sequence[Utterance],
        people: Sequence[Hashable],
        enrolled: Mapping[Hashable, str],
    ) -> list[Utterance]:
        """Give each line to its person, who keeps their live id and name or gets an unused id."""
        live = [line for line in self._journal.finals if line.speaker.identity == identity]
        was = live_voices(people, [line.span for line in lines], live)
        names = {line.speaker.voice: line.speaker.name for line in live}
        ids = (f"S{n}" for n in itertools.count() if f"S{n}" not in names)
        voices = {}
        for person in dict.fromkeys(people):
            key = was.get(person) or next(ids)
            name = names.get(key, "")
            # Only an enrolled name is kept. Others derive from the participant's, which can change.
            kept = None if name.endswith(f"({key})") or name in enrolled.values() else name
            voices[person] = Voice(key, enrolled.get(person) or kept or None)
        spoken = {
            voice: Spans(line.span for line in live if line.speaker.voice == voice.id)
            for voice in voices.values()
        }
        return [
            self.attribute(part, voice)
            for line, person in zip(lines, people, strict=True)
            for part, voice in _split_at_live_changes(line, voices[person], spoken)
        ]

    def reopen_skipped(self, track: TrackKey) -> None:
        """Mark as unheard any long speech, or live gap, for which the model wrote nothing."""
        missed = Spans(gap.span for gap in self._journal.gaps if gap.track == track)
        written = Spans(line.span for line in self._redone if line.track == track)
        skipped = Spans(
            (start_s, end_s)
            for start_s, end_s in Spans(self.scans[track].speech, _SAME_SENTENCE_S)
            if (end_s - start_s >= _SURELY_SPEECH_S or missed.within(start_s, end_s))
            and not written.within(start_s - _EDGE_S, end_s + _EDGE_S)
        )
        self.heard[track] = [span for each in self.heard[track] for span in skipped.outside(*each)]

    def unheard(self, track: TrackKey) -> list[Span]:
        """Return the speech that has no live text, and that no model has heard since."""
        scan = self.scans.get(track)
        missed = [gap.span for gap in self._journal.gaps if gap.track == track]
        lines = ((line.start_s - _EDGE_S, line.end_s + _EDGE_S) for line in self.live[track])
        covered = Spans([*self.heard[track], *lines])
        speech = Spans([*missed, *(scan.speech if scan else ())])
        return [span for each in speech for span in covered.outside(*each)]

    def result(self, reason: str) -> MeetingTranscript:
        """Return the transcript so far. `reason` says why speech that has no text has none."""
        live = self._journal.finals
        kept = [line for line in live if line.id not in self._replaced]
        gaps = [
            Gap(Speaker(track.identity, ""), *span, track.id, reason)
            for track in dict.fromkeys([*self.scans, *(gap.track for gap in self._journal.gaps)])
            for span in Spans(self.unheard(track), _SAME_SENTENCE_S)
            if span.duration_s >= _SHORTEST_WORD_S
        ]
        for track, spans in self.wordless.items():
            written = _word_spans(e for e in (*kept, *self._redone) if e.track == track)
            gaps += (
                Gap(Speaker(track.identity, ""), *hole, track.id, NO_WORDS)
                for span in spans
                for hole in coverage.wordless(Spans([span]), written)
            )
        redone = drop_echoed_words(self._redone, kept, live, self.scans)
        redone = [erase_in_line(self._journal.erased, line) for line in redone]
        model = " and ".join(self._models) or self._journal.model
        return MeetingTranscript(model, kept, gaps, redone)

    def _take(self, lines: Sequence[Utterance], replaced: Iterable[Utterance], model: str) -> None:
        self._redone += lines
        self._replaced.update(line.id for line in replaced)
        if lines:
            self._models[model] = None


def join_sentences(lines: Iterable[Utterance]) -> list[Utterance]:
    """Segments can end anywhere. Make one line of one person's sentence."""
    joined: list[Utterance] = []
    for line in lines:
        last = joined[-1] if joined else None
        if (
            last
            and last.speaker == line.speaker
            and line.start_s - last.end_s < _SAME_SENTENCE_S
            and line.end_s - last.start_s < _LONGEST_LINE_S
            and not SENTENCE_END.search(last.text[-2:])
        ):
            space = "" if re.match(f"[{UNSPACED}]", line.text) else " "
            text = f"{last.text}{space}{line.text}"
            joined[-1] = replace(last, text=text, end_s=line.end_s, words=last.words + line.words)
        else:
            joined.append(line)
    return joined


def _split_at_live_changes(
    line: Utterance, voice: Voice, spoken: Mapping[Voice, Spans]
) -> list[tuple[Utterance, Voice]]:
    """Divide a line that runs across a live change of speaker.

    A line has one embedding, so the clustering cannot see that it holds two people.
    """
    heard = [each for each, spans in spoken.items() if spans.covered_s(*line.span) >= _LIVE_TURN_S]
    if not line.words or voice not in heard or len(heard) < 2:
        return [(line, voice)]

    def voice_of(word: TimedWord) -> Voice:
        return max([voice, *heard], key=lambda v: spoken[v].covered_s(word.start_s, word.end_s))

    return [(with_words(line, list(run)), v) for v, run in itertools.groupby(line.words, voice_of)]


def _word_spans(lines: Iterable[Utterance]) -> list[Span]:
    return [Span(each.start_s, each.end_s) for line in lines for each in line.words or [line]]


def _passed_over(live: Sequence[Utterance], lines: Sequence[Utterance]) -> list[Utterance]:
    """Return the runs of live words during which the new lines have none."""
    kept = []
    for start_s, end_s in Spans(_word_spans(lines)).outside(-math.inf, math.inf):
        for line in live:
            words = [w for w in line.words if start_s <= (w.start_s + w.end_s) / 2 < end_s]
            # A word right beside a new one may be that word, timed a little differently.
            low_s, high_s = start_s + coverage.REACH_S, end_s - coverage.REACH_S
            if any(low_s <= word.start_s < high_s for word in words):
                kept.append(with_words(line, words))
    return kept


def _mostly_in(line: Utterance, spans: Spans) -> bool:
    start_s, end_s = line.start_s, max(line.end_s, line.start_s + 0.01)
    return 2 * spans.covered_s(start_s, end_s) > end_s - start_s
