"""The transcript while the pass works on it. It starts as the live one, and is whole throughout."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from ...core.text import SENTENCE_END, UNSPACED, word_keys
from ...core.transcript import Span, Spans, Speaker
from ...core.voices import Voice
from ..folder.journal import Journal
from ..folder.records import Missed, Said, Track, Transcript
from .doubles import drop_doubles
from .plan import Piece
from .survey import Survey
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


class Draft:
    def __init__(self, journal: Journal) -> None:
        self.surveys: dict[Track, Survey] = {}
        self.live: dict[Track, list[Said]] = defaultdict(list)
        for line in journal.said:
            self.live[line.track].append(line)
        self._journal = journal
        self._redone: list[Said] = []
        self._models: dict[str, None] = {}
        self._replaced: set[int] = set()
        self.heard: dict[Track, list[Span]] = defaultdict(list)
        self._voices = {(line.identity, line.voice): line.name for line in journal.said}

    def line(self, track: Track, text: str, span: Span, voice: Voice | None = None) -> Said:
        owner = Speaker(track.identity, self._journal.names.get(track.identity, track.identity))
        return Said(
            identity=track.identity,
            track_id=track.id,
            name=(owner.with_voice(voice.id, voice.name) if voice else owner).name,
            voice=voice.id if voice else None,
            start_s=round(span[0], 3),
            end_s=round(span[1], 3),
            text=text,
        )

    def replace_piece(self, piece: Piece, lines: Sequence[Said], model: str) -> None:
        """Take a piece's new text, unless the model passed over most of what was heard live."""
        old, new = (sum(len(word_keys(e.text)) for e in side) for side in (piece.live, lines))
        if not old or (new and (2 * new >= old or old - new <= _MAX_DROPPED_WORDS)):
            self._take(lines, piece.live, model)
            self.heard[piece.track].append(Span(piece.start_s, piece.end_s))

    def replace_shared(
        self, track: Track, heard: Spans, lines: Sequence[Said], model: str, standing: Spans
    ) -> None:
        """Take a shared microphone's new text. A live line with no new text near it stays."""
        lines = [line for line in lines if not _mostly_in(line, standing)]
        near = Spans((line.start_s - _NEARBY_S, line.end_s + _NEARBY_S) for line in lines)
        replaced = [
            line
            for line in self.live[track]
            if not _mostly_in(line, standing)
            and _mostly_in(line, near)
            and sum(end - start for start, end in heard.outside(*line.span)) < _MAX_UNHEARD_S
        ]
        self._take(lines, replaced, model)
        self.heard[track] += heard

    def name_people(
        self,
        identity: str,
        people: Sequence[Hashable],
        spans: Sequence[Span],
        enrolled: Mapping[Hashable, str],
    ) -> dict[Hashable, Voice]:
        """Each person keeps their live id and name, or gets an id that nobody has had."""
        live = [line for line in self._journal.said if line.identity == identity]
        was = live_voices(people, spans, live)
        ids = (f"S{n}" for n in itertools.count() if (identity, f"S{n}") not in self._voices)
        voices = {}
        for person in dict.fromkeys(people):
            key = was.get(person) or next(ids)
            name = self._voices.get((identity, key), "")
            # Only an enrolled name lasts: any other is the microphone's, which can change.
            kept = None if name.endswith(f"({key})") else name
            voices[person] = Voice(key, enrolled.get(person) or kept or None)
        return voices

    def reopen_skipped(self, track: Track) -> None:
        """Disbelieve a model that wrote nothing for long speech, or for any that was heard live."""
        missed = Spans((e.start_s, e.end_s) for e in self._journal.missed if e.track == track)
        written = Spans(line.span for line in self._redone if line.track == track)
        skipped = Spans(
            (start_s, end_s)
            for start_s, end_s in Spans(self.surveys[track].speech, _SAME_SENTENCE_S)
            if (end_s - start_s >= _SURELY_SPEECH_S or missed.within(start_s, end_s))
            and not written.within(start_s - _EDGE_S, end_s + _EDGE_S)
        )
        self.heard[track] = [span for each in self.heard[track] for span in skipped.outside(*each)]

    def unheard(self, track: Track) -> list[Span]:
        """Return the speech that has no live text, and that no model has heard since."""
        survey = self.surveys.get(track)
        missed = [(e.start_s, e.end_s) for e in self._journal.missed if e.track == track]
        lines = ((line.start_s - _EDGE_S, line.end_s + _EDGE_S) for line in self.live[track])
        covered = Spans([*self.heard[track], *lines])
        speech = Spans([*missed, *(survey.speech if survey else ())])
        return [span for each in speech for span in covered.outside(*each)]

    def transcript(self, reason: str) -> Transcript:
        """`reason` says why speech that still has no text has none."""
        kept = [line for line in self._journal.said if id(line) not in self._replaced]
        tracks = dict.fromkeys([*self.surveys, *(each.track for each in self._journal.missed)])
        return Transcript(
            model=" and ".join(self._models) or self._journal.model,
            redone=tuple(drop_doubles(self._redone, kept, self._journal.said, self.surveys)),
            kept=tuple(kept),
            missed=tuple(
                Missed(identity=t.identity, track_id=t.id, start_s=low, end_s=high, reason=reason)
                for t in tracks
                for low, high in Spans(self.unheard(t), _SAME_SENTENCE_S)
                if high - low >= _SHORTEST_WORD_S
            ),
        )

    def _take(self, lines: Sequence[Said], replaced: Iterable[Said], model: str) -> None:
        self._redone += lines
        self._replaced.update(map(id, replaced))
        if lines:
            self._models[model] = None


def join_sentences(lines: Iterable[Said]) -> list[Said]:
    """Segments can end anywhere. Make one line of one person's sentence."""
    joined: list[Said] = []
    for line in lines:
        last = joined[-1] if joined else None
        if (
            last
            and last.voice == line.voice
            and line.start_s - last.end_s < _SAME_SENTENCE_S
            and line.end_s - last.start_s < _LONGEST_LINE_S
            and not SENTENCE_END.search(last.text[-2:])
        ):
            space = "" if re.match(f"[{UNSPACED}]", line.text) else " "
            text = f"{last.text}{space}{line.text}"
            joined[-1] = last.model_copy(update={"text": text, "end_s": line.end_s})
        else:
            joined.append(line)
    return joined


def _mostly_in(line: Said, spans: Spans) -> bool:
    start_s, end_s = line.start_s, max(line.end_s, line.start_s + 0.01)
    return 2 * spans.covered_s(start_s, end_s) > end_s - start_s
