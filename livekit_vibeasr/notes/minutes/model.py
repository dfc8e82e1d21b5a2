"""What minutes.json holds. Times are seconds on the meeting clock.

Programs written for version 1 read this file, so fields may be added, but none may go, change its
type or gain a value that its `Literal` lacks.
"""

from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    JsonValue,
    computed_field,
    field_validator,
    model_validator,
)

from ...core.transcript import Speaker, Utterance
from ..store.schema import StoredWords, Visit, load_words

Status = Literal["live", "final", "failed"]
Fault = Literal["malformed", "lines", "quote", "owner", "due"]

SECTIONS = ("summary", "decisions", "action_items", "open_questions", "topics")
"""In the order in which they are shown."""

TYPED_CUE_S = 3.0
"""How long subtitles show a typed message, which takes no time of its own."""

# These change with no correction: audio expires, and minutes stored by 0.1.0 gain or lose the rest
# when they are written again.
_NOT_CONTENT: dict[str, Any] = {
    **dict.fromkeys(("revision", "audio", "language", "highlights", "last_correction"), True),
    "attendees": {"__all__": {"visits"}},
    "lines": {"__all__": {"words"}},
}


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Attendee(_Record):
    """Someone on a shared microphone has that microphone's `visits` and `attributes`."""

    id: str
    name: str
    talk_s: float
    visits: tuple[Visit, ...] = ()
    attributes: dict[str, str] = {}


class Line(_Record):
    """An `Utterance` as it is stored. Numbers count from 1.

    Attributes:
        live: The text was not redone after the meeting.
        typed: It is a message from the chat, and nobody said it.
    """

    number: int
    speaker_id: str
    speaker: str
    start_s: float
    end_s: float
    text: str
    live: bool
    typed: bool = False
    words: StoredWords = ()

    @property
    def utterance(self) -> Utterance:
        """The line for subtitles and SegLST, where only the name can say that it was typed."""
        name = f"{self.speaker} (typed)" if self.typed else self.speaker
        span = self.start_s, self.start_s + TYPED_CUE_S if self.typed else self.end_s
        speaker, words = Speaker(self.speaker_id, name), load_words(self.words)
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


class Owner(_Record):
    """Who has a task. `id` is an attendee's, "" for everyone, or None for anybody else."""

    name: str
    id: str | None = None


class Item(Citation):
    """A note, with the evidence that was checked.

    Attributes:
        due: In the words that were spoken.
        points: A topic's facts.
        replaces: What stood before this, oldest first.
        entered: The speaker of `line` typed this item, and no LLM wrote it.
        revised: Where the meeting later changed an item that is still listed.
    """

    text: str
    owners: tuple[Owner, ...] = ()
    due: str | None = None
    points: tuple["Item", ...] = ()
    replaces: tuple["Item", ...] = ()
    entered: bool = False
    revised: Citation | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def owner(self) -> str | None:
        return ", ".join(each.name for each in self.owners) or None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def owner_id(self) -> str | None:
        """The owner's id, if the task is one attendee's alone."""
        return (self.owners[0].id or None) if len(self.owners) == 1 else None

    @model_validator(mode="before")
    @classmethod
    def _read_single_owner(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("owner") and "owners" not in data:
            return data | {"owners": [{"name": data["owner"], "id": data.get("owner_id")}]}
        return data


class Highlight(Citation):
    """A sentence picked by its wording alone. Only minutes stored by 0.1.0 have any."""

    kind: Literal["decision", "commitment"]


class FailedPart(_Record):
    """Lines that the LLM's notes do not cover."""

    first_line: int
    last_line: int
    reason: str


class Minutes(_Record):
    """A meeting's record. docs/minutes.md describes each field."""

    version: Literal[1] = 1
    revision: int = 1
    status: Status
    failure: str | None = None
    title: str
    room_name: str | None = None
    room_sid: str | None = None
    started_at: AwareDatetime
    duration_s: float
    speech_model: str | None = None
    llm: str | None = None
    language: str = "en"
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
    unreconciled: str | None = None
    last_correction: int = 0
    gaps: tuple[TranscriptGap, ...] = ()
    lines: tuple[Line, ...] = ()

    @property
    def notes_failure(self) -> str | None:
        """Why the LLM's notes are incomplete, if they are."""
        if self.failed_parts:
            return self.failed_parts[0].reason
        if self.rejected and not self.has_llm_notes:
            return "the LLM wrote no note that passed the checks"
        return self.unreconciled

    @property
    def has_llm_notes(self) -> bool:
        return any(not item.entered for name in SECTIONS for item in getattr(self, name))

    def content(self) -> dict[str, Any]:
        """Return what tells one revision from another."""
        return self.model_dump(mode="json", exclude=_NOT_CONTENT)

    @field_validator("audio")
    @classmethod
    def _inside_folder(cls, audio: str | None) -> str | None:
        path = PurePosixPath(audio or "")
        if path.is_absolute() or ".." in path.parts:
            raise ValueError("audio must be a relative path inside the meeting folder")
        return audio
