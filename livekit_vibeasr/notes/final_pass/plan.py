"""Cuts each track into pieces of speech, and lays the pieces end to end in parts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

from ...core.transcript import Span, Spans, TrackKey, Utterance

MARGIN_S = 0.3
SPACE_S = 0.4
"""The silence between two pieces in a part."""
WIDE_SPACE_S = 1.6
"""The same where there is no live text, and the model's times alone must tell pieces apart."""

_SAME_BREATH_S = 0.6
_LONG_PIECE_S = 20.0
"""A piece this long ends at its next pause, since its live text is replaced only as a whole."""
_FRAGMENT_S = 1.5
_SHARED_HOLE_S = 10.0


@dataclass(frozen=True)
class Piece:
    """A stretch of one track, with the speech found in it and its live text, if any."""

    track: TrackKey
    start_s: float
    end_s: float
    speech: tuple[Span, ...]
    live: tuple[Utterance, ...]

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def spoken(self) -> Span:
        spans = self.speech or ((self.start_s, self.end_s),)
        return Span(spans[0][0], spans[-1][1])


@dataclass(frozen=True)
class Part:
    """Pieces laid end to end, with silence between them, for one request to a model."""

    pieces: tuple[Piece, ...]
    shared_mic: bool = False
    space_s: float = SPACE_S

    @cached_property
    def starts_s(self) -> list[float]:
        """Where each piece begins in the part's own recording."""
        return [0.0, *accumulate(piece.length_s + self.space_s for piece in self.pieces[:-1])]

    @property
    def length_s(self) -> float:
        return self.starts_s[-1] + self.pieces[-1].length_s

    @property
    def key(self) -> object:
        return self.shared_mic, self.space_s, [(p.track, p.start_s, p.end_s) for p in self.pieces]

    def to_meeting(self, index: int, at_s: float) -> float:
        return self.pieces[index].start_s + at_s - self.starts_s[index]


def speech_pieces(
    track: TrackKey, speech: Iterable[Span], live: Sequence[Utterance]
) -> list[Piece]:
    """Return a track's speech, cut so that a piece has live text throughout or has none."""
    spans = Spans([*speech, *(line.span for line in live)])
    pieces: list[Piece] = []
    for piece in _with_lines(track, spans, spans, live):
        if pieces and _continues(pieces[-1], piece):
            last = pieces.pop()
            piece = Piece(
                track, last.start_s, piece.end_s, last.speech + piece.speech, last.live + piece.live
            )
        pieces.append(piece)
    return widen(pieces, MARGIN_S, Spans())


def whole_pieces(
    track: TrackKey, recorded: Spans, speech: Iterable[Span], live: Sequence[Utterance]
) -> list[Piece]:
    """Return all of a shared microphone, whose far voices a VAD can miss."""
    spans = Spans([*speech, *(line.span for line in live)])
    return _with_lines(track, Spans([*recorded, *spans], _SHARED_HOLE_S), spans, live)


def widen(pieces: Sequence[Piece], margin_s: float, avoid: Spans) -> list[Piece]:
    """Add a margin to one track's pieces. No moment is given to two of them."""
    middles = [(before.end_s + after.start_s) / 2 for before, after in pairwise(pieces)]
    limits = pairwise([0.0, *middles, float("inf")])
    widened = []
    for piece, (low_s, high_s) in zip(pieces, limits, strict=False):
        low_s, high_s = max(low_s, piece.start_s - margin_s), min(high_s, piece.end_s + margin_s)
        start_s = max([low_s, *(span.end_s for span in avoid.within(low_s, piece.start_s))])
        end_s = min([high_s, *(span.start_s for span in avoid.within(piece.end_s, high_s))])
        widened.append(replace(piece, start_s=start_s, end_s=end_s))
    return widened


def pack(pieces: Sequence[Piece], limit_s: float, *, shared_mic: bool = False) -> list[Part]:
    """Fill parts of at most `limit_s`, in order of start."""
    parts: list[list[Piece]] = []
    room_s = 0.0
    space_s = SPACE_S if any(p.live for p in pieces) and not shared_mic else WIDE_SPACE_S
    fitting = (short for piece in pieces for short in _cut(piece, limit_s))
    for piece in sorted(fitting, key=lambda piece: (piece.start_s, piece.track)):
        if not parts or piece.length_s > room_s:
            parts.append([])
            room_s = limit_s
        parts[-1].append(piece)
        room_s -= piece.length_s + space_s
    return [Part(tuple(part), shared_mic, space_s) for part in parts]


def _with_lines(
    track: TrackKey, extents: Spans, speech: Spans, live: Sequence[Utterance]
) -> list[Piece]:
    waiting = sorted(live, key=lambda line: line.start_s)[::-1]
    pieces = []
    for start_s, end_s in extents:
        lines = []
        while waiting and waiting[-1].start_s <= end_s:
            lines.append(waiting.pop())
        spoken = tuple(speech.within(start_s, end_s))
        pieces.append(Piece(track, start_s, end_s, spoken, tuple(lines)))
    return pieces


def _continues(before: Piece, after: Piece) -> bool:
    """Whether to join two pieces. A word or two with no live text stay with their sentence."""
    if after.start_s - before.end_s >= _SAME_BREATH_S or before.length_s >= _LONG_PIECE_S:
        return False
    unheard = [piece for piece in (before, after) if not piece.live]
    return len(unheard) != 1 or unheard[0].length_s < _FRAGMENT_S


def _cut(piece: Piece, limit_s: float) -> Iterator[Piece]:
    """Cut a piece that is too long at its longest pause in the second half of what fits."""
    while piece.length_s > limit_s:
        latest_s = piece.start_s + limit_s
        speech = Spans(piece.speech)
        pauses = speech.outside(latest_s - limit_s / 2, latest_s) or [Span(latest_s, latest_s)]
        cut_s = sum(max(pauses, key=lambda pause: pause.duration_s)) / 2
        count = sum(sum(line.span) / 2 < cut_s for line in piece.live)
        first, rest = (
            Piece(piece.track, start_s, end_s, tuple(speech.within(start_s, end_s)), live)
            for start_s, end_s, live in (
                (piece.start_s, cut_s, piece.live[:count]),
                (cut_s, piece.end_s, piece.live[count:]),
            )
        )
        yield first
        piece = rest
    yield piece
