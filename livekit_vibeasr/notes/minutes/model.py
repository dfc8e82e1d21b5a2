"""What minutes.json holds. Times are seconds on the meeting clock."""

from pathlib import PurePosixPath
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, JsonValue, field_validator

from ...core.transcript import Speaker, Utterance
from ..store.schema import StoredWords, load_words

Status = Literal["live", "final", "failed"]
Fault = Literal["malformed", "lines", "quote", "owner", "due"]

SECTIONS = ("summary", "topics", "decisions", "action_items", "open_questions")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Attendee(_Record):
    id: str
    name: str
    talk_s: float


class Line(_Record):
    """An `Utterance` as it is stored. Numbers count from 1. `live` text was not redone."""

    number: int
    speaker_id: str
    speaker: str
    start_s: float
    end_s: float
    text: str
    live: bool
    words: StoredWords = ()

    @property
    def utterance(self) -> Utterance:
        speaker = Speaker(self.speaker_id, self.speaker)
        span, words = (self.start_s, self.end_s), load_words(self.words)
        return Utterance(str(self.number), speaker, self.text, *span, words=words)


class TranscriptGap(_Record):
    """A `Gap` as it is stored. With no `speaker_id`, it is everyone's."""

    start_s: float
    end_s: float
    reason: str
    speaker_id: str | None = None


class Citation(_Record):
    """Words copied from the transcript. They begin in `line`, which is one of `lines`."""

    quote: str
    line: int
    lines: tuple[int, ...]


class Item(Citation):
    """Something the LLM wrote, with the evidence that was checked.

    Attributes:
        owner_id: The attendee whom `owner` names, if it is one.
        due: As it was spoken.
        revised: Where a later part of the meeting changed or answered this.
    """

    text: str
    owner: str | None = None
    owner_id: str | None = None
    due: str | None = None
    revised: Citation | None = None


class Highlight(Citation):
    """A sentence that sounds like a decision or a commitment, by its wording alone."""

    kind: Literal["decision", "commitment"]


class FailedPart(_Record):
    """Lines that the LLM's notes do not cover."""

    first_line: int
    last_line: int
    reason: str


class Minutes(_Record):
    """A meeting's record. docs/minutes.md describes each field."""

    version: Literal[1] = 1
    status: Status
    failure: str | None = None
    title: str
    started_at: AwareDatetime
    duration_s: float
    speech_model: str | None = None
    llm: str | None = None
    metadata: dict[str, JsonValue] = {}
    audio: str | None = None
    attendees: tuple[Attendee, ...] = ()
    summary: tuple[Item, ...] = ()
    topics: tuple[Item, ...] = ()
    decisions: tuple[Item, ...] = ()
    action_items: tuple[Item, ...] = ()
    open_questions: tuple[Item, ...] = ()
    highlights: tuple[Highlight, ...] = ()
    rejected: dict[Fault, int] = {}
    failed_parts: tuple[FailedPart, ...] = ()
    gaps: tuple[TranscriptGap, ...] = ()
    lines: tuple[Line, ...] = ()

    @field_validator("audio")
    @classmethod
    def _inside_folder(cls, audio: str | None) -> str | None:
        path = PurePosixPath(audio or "")
        if path.is_absolute() or ".." in path.parts:
            raise ValueError("audio must be a relative path inside the meeting folder")
        return audio
