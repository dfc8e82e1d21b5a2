"""Who said what and when: the one record, from the client to the minutes.

Times are seconds on the clock of the stream or the meeting that the record belongs to.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

UtteranceKind = Literal["interim", "preflight", "final"]


class Span(NamedTuple):
    """A stretch of time."""

    start_s: float
    end_s: float

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


class Spans:
    """A set of times, as spans in order. Those within `bridge_s` of each other become one."""

    def __init__(self, spans: Iterable[tuple[float, float]] = (), bridge_s: float = 0.0) -> None:
        self._spans: list[Span] = []
        for start_s, end_s in sorted(spans):
            if self._spans and start_s <= self._spans[-1].end_s + bridge_s:
                earlier = self._spans.pop()
                start_s, end_s = earlier.start_s, max(earlier.end_s, end_s)
            self._spans.append(Span(start_s, end_s))

    def __iter__(self) -> Iterator[Span]:
        return iter(self._spans)

    @property
    def extent(self) -> list[Span]:
        """One span from the first time to the last, or none."""
        return [Span(self._spans[0].start_s, self._spans[-1].end_s)] if self._spans else []

    def within(self, start_s: float, end_s: float) -> list[Span]:
        """Return the parts that lie between two times."""
        parts = []
        at = bisect_right(self._spans, start_s, key=lambda span: span.end_s)
        while at < len(self._spans) and (span := self._spans[at]).start_s < end_s:
            parts.append(Span(max(start_s, span.start_s), min(end_s, span.end_s)))
            at += 1
        return parts

    def outside(self, start_s: float, end_s: float) -> list[Span]:
        """Return what is not covered between two times."""
        edges = [start_s, *(edge for span in self.within(start_s, end_s) for edge in span), end_s]
        return [span for span in map(Span, edges[::2], edges[1::2]) if span.duration_s > 0]

    def covered_s(self, start_s: float, end_s: float) -> float:
        return sum(span.duration_s for span in self.within(start_s, end_s))


@dataclass(frozen=True)
class Speaker:
    """A participant, or one voice on a participant's shared microphone.

    Attributes:
        identity: The LiveKit identity that published the audio.
        name: What to show. It can change, and two people can have the same one.
        voice: Tells people on a shared microphone apart. It is inferred, never verified.
        attributes: The participant's attributes when they spoke.
    """

    identity: str
    name: str
    voice: str | None = None
    attributes: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def id(self) -> str:
        """The same for all of a person's utterances in a meeting."""
        return self.identity if self.voice is None else f"{self.identity}#{self.voice}"

    def with_voice(self, voice: str, name: str | None = None) -> "Speaker":
        """Return one of the people on this participant's microphone. `name` is an enrolled one."""
        unnamed = f"{self.name} ({voice})" if self.name else voice
        return replace(self, voice=voice, name=name or unnamed)


EVERYONE = Speaker("", "Everyone")
"""The speaker of a `Gap` in the whole meeting, such as a pause in its recording."""


class TrackKey(NamedTuple):
    """Names a track. Its id alone does not, since a played file or a session has no LiveKit id."""

    identity: str
    id: str


@dataclass(frozen=True)
class TimedWord:
    """`confidence` is the model's probability for the word, if it gives one."""

    text: str
    start_s: float
    end_s: float
    confidence: float | None = None


def mean_confidence(words: Iterable[TimedWord]) -> float | None:
    known = [word.confidence for word in words if word.confidence is not None]
    return sum(known) / len(known) if known else None


@dataclass(frozen=True)
class Utterance:
    """One revision of a stretch of one person's speech.

    Attributes:
        id: Shared by every revision. The final is the last; an interim with no text
            withdraws the id, and no final follows it.
        kind: A preflight is the text at a pause, and becomes the final unless speech resumes.
        ends_turn: On a final, whether the speaker has stopped. False inside a monologue.
        words: Only from engines that time their words.
        track_id: The track that carried it.
        replayed: The audio waited for the model server to come back, so the words are old.
        exact: The text is what an agent was given to say, so no model can improve it.
        hold_s: On a final that ends its turn but sounds unfinished, how long to wait for more.
    """

    id: str
    speaker: Speaker
    text: str
    start_s: float
    end_s: float
    kind: UtteranceKind = "final"
    ends_turn: bool = True
    words: tuple[TimedWord, ...] = ()
    track_id: str = ""
    replayed: bool = False
    exact: bool = False
    hold_s: float = field(default=0.0, compare=False)

    @property
    def is_final(self) -> bool:
        return self.kind == "final"

    @property
    def confidence(self) -> float | None:
        """The mean of its words' confidence, from 0 to 1, if the model gives any."""
        return mean_confidence(self.words)

    @property
    def span(self) -> Span:
        return Span(self.start_s, max(self.start_s, self.end_s))

    @property
    def track(self) -> TrackKey:
        return TrackKey(self.speaker.identity, self.track_id)


NO_WORDS = "the model made out no words in it"
"""The reason for a `Gap` in which nothing failed, so that trying again later would not help."""


@dataclass(frozen=True)
class Gap:
    """A stretch in which any speech has no text, and why.

    Attributes:
        audio_lost: The sound itself is missing, so no later pass can fill the gap.
    """

    speaker: Speaker
    start_s: float
    end_s: float
    track_id: str
    reason: str
    audio_lost: bool = False

    @property
    def span(self) -> Span:
        return Span(self.start_s, max(self.start_s, self.end_s))

    @property
    def track(self) -> TrackKey:
        return TrackKey(self.speaker.identity, self.track_id)
