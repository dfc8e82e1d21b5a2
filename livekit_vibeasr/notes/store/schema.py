"""What a meeting folder's JSON files hold, and their conversion to `Utterance` and `Gap`.

Every later release must read these as they are. A new field needs a default, and a change that an
older reader would misread needs a new `VERSION`. None is not written, so a field that can be None
needs that default.
"""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, JsonValue

from ...core.audio import SAMPLE_RATE
from ...core.transcript import Gap, Speaker, TimedWord, TrackKey, Utterance

VERSION = 1
MAX_MEETING_S = 366 * 24 * 3600
AGENT_IDENTITY = "(agent)"

Seconds = Annotated[float, Field(ge=0, le=MAX_MEETING_S)]
Cause = Literal["paused", "opted_out", "disk"]
StoredWords = tuple[tuple[str, Seconds, Seconds], ...]


def store_words(words: Iterable[TimedWord]) -> StoredWords:
    return tuple((word.text, _seconds(word.start_s), _seconds(word.end_s)) for word in words)


def load_words(words: StoredWords | None) -> tuple[TimedWord, ...]:
    return tuple(TimedWord(*word) for word in words or ())


def _seconds(at_s: float) -> float:
    return round(max(0.0, at_s), 3)


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class Header(Stored):
    """meeting.json: what it takes to finish the meeting elsewhere, but no address and no key."""

    version: int = VERSION
    title: str
    started_at: AwareDatetime
    metadata: dict[str, JsonValue] = {}
    language: str | None = None
    keyterms: tuple[str, ...] = ()
    replace: dict[str, str] = {}
    numerals: bool = False
    agenda: str = ""
    minutes_language: str | None = None
    minutes_style: str | None = None
    keep_audio_days: Annotated[float, Field(ge=0)] | None = None
    has_webhook: bool = False
    on_minutes: str | None = None
    room_name: str | None = None
    room_sid: str | None = None
    caller_salt: str | None = None
    bot: str | None = None


class HeaderCopy(Stored):
    """The journal's first record, in case meeting.json is lost."""

    type: Literal["meeting"] = "meeting"
    header: Header


class _OnTrack(Stored):
    identity: str
    track_id: str

    @property
    def track(self) -> TrackKey:
        return TrackKey(self.identity, self.track_id)


class Attendance(Stored):
    """A change to the kept `attributes` is journalled as "renamed" too."""

    type: Literal["joined", "renamed", "left"]
    at_s: Seconds
    identity: str
    name: str
    attributes: dict[str, str] | None = None


class Visit(Stored):
    """One stay in the room. `left_s` is None if they were there when the recording ended."""

    joined_s: Seconds
    left_s: Seconds | None = None


class Take(_OnTrack):
    """An audio file: an unbroken stretch of one track, from sample `offset` of the meeting.

    A `cleaned` take is the same sound with the other tracks' echo removed. The file carries a
    copy of this record, in case the journal is lost.
    """

    type: Literal["take"] = "take"
    name: str | None = None
    number: int = Field(ge=0, lt=10**9)
    offset: int = Field(ge=0, le=MAX_MEETING_S * SAMPLE_RATE)
    shared_mic: bool = False
    num_speakers: int | None = Field(default=None, ge=1)
    cleaned: bool = False


class Said(_OnTrack):
    """A final `Utterance` as it is stored."""

    type: Literal["said"] = "said"
    name: str
    voice: str | None = None
    start_s: Seconds
    end_s: Seconds
    text: str
    exact: bool = False
    words: StoredWords | None = None

    @classmethod
    def of(cls, final: Utterance) -> Self:
        return cls(
            identity=final.speaker.identity,
            track_id=final.track_id,
            name=final.speaker.name,
            voice=final.speaker.voice,
            start_s=_seconds(final.start_s),
            end_s=_seconds(final.end_s),
            text=final.text,
            exact=final.exact,
            words=store_words(final.words) or None,
        )

    def to_utterance(self, id: str) -> Utterance:
        return Utterance(
            id,
            Speaker(self.identity, self.name, self.voice),
            self.text,
            self.start_s,
            max(self.start_s, self.end_s),
            words=load_words(self.words),
            track_id=self.track_id,
            exact=self.exact,
        )


class Missed(_OnTrack):
    """A `Gap` as it is stored."""

    type: Literal["missed", "lost"] = "missed"
    start_s: Seconds
    end_s: Seconds
    reason: str

    @classmethod
    def of(cls, gap: Gap) -> Self:
        start_s, end_s = map(_seconds, gap.span)
        identity, id = gap.track
        return cls(
            type="lost" if gap.audio_lost else "missed",
            identity=identity,
            track_id=id,
            start_s=start_s,
            end_s=end_s,
            reason=gap.reason,
        )

    def to_gap(self) -> Gap:
        speaker, is_lost = Speaker(self.identity, ""), self.type == "lost"
        return Gap(speaker, self.start_s, self.end_s, self.track_id, self.reason, is_lost)


class Switch(Stored):
    """Recording stops or resumes, for one person or for all. The disk stops only the audio.

    A pause is journalled again whenever `by`, the identities that hold it, changes.
    """

    type: Literal["stopped", "resumed"]
    at_s: Seconds
    cause: Cause
    identity: str | None = None
    by: tuple[str, ...] | None = None


class Typed(Stored):
    """A message in the room's chat."""

    type: Literal["typed"] = "typed"
    at_s: Seconds
    identity: str
    text: str


class LiveModel(Stored):
    type: Literal["model"] = "model"
    name: str


class Ended(Stored):
    """The recording was closed, or another bot has `returned` to it."""

    type: Literal["ended", "returned"] = "ended"
    at_s: Seconds


class Erased(Stored):
    """A person was erased. The digests are of their names, which have up to `max_words` words.

    `also_words` repeats the digests of those names that are ordinary words too.
    """

    type: Literal["erased"] = "erased"
    salt: str
    digests: tuple[str, ...] = ()
    also_words: tuple[str, ...] = ()
    max_words: int = Field(default=0, ge=0)


Record = (
    HeaderCopy | Attendance | Take | Said | Missed | Switch | Typed | LiveModel | Ended | Erased
)


class FinalFile(Stored):
    """final.json: a `MeetingTranscript` as it is stored."""

    model: str | None = None
    redone: tuple[Said, ...] = ()
    kept: tuple[Said, ...] = ()
    missed: tuple[Missed, ...] = ()


class CorrectedLine(Stored):
    """A line of the minutes, known by what a new pass does not change: who spoke, and when."""

    speaker_id: str
    start_s: Seconds
    end_s: Seconds


class Correction(Stored):
    """`old` is written as `new`, in `passages` or everywhere.

    With a `speaker_id`, `passages` are given to that speaker instead, whose name is `new`.
    """

    number: int
    old: str = ""
    new: str
    speaker_id: str | None = None
    passages: tuple[CorrectedLine, ...] = ()


class State(Stored):
    """state.json: what has been done since the recording ended."""

    # This file is rewritten, so it must keep any fields that a later release added.
    model_config = ConfigDict(extra="allow")

    finished_at: AwareDatetime | None = None
    undelivered: bool = False
    on_minutes_owed: bool = False
    notes_owed: bool = False
    revision: int = 0
    posted_revision: int | None = None
    only_corrections_owed: bool = False
    attempts: int = 0
    retry_at: AwareDatetime | None = None
    names: dict[str, str] = {}
    corrections: tuple[Correction, ...] = ()

    @classmethod
    def initial(cls, header: Header | None) -> Self:
        """Return the state of a meeting that has no state.json: it owes everything."""
        if header is None:
            return cls()
        return cls(undelivered=header.has_webhook, on_minutes_owed=bool(header.on_minutes))

    @property
    def debt(self) -> str | None:
        """What a finished meeting still owes, for which its audio is kept.

        A receiver that has had final minutes has had its chance to fetch the audio.
        """
        if self.undelivered and not self.only_corrections_owed:
            return "a webhook is still owed the minutes"
        if self.on_minutes_owed and not self.only_corrections_owed:
            return "on_minutes is still owed the minutes"
        return "the LLM's notes are still owed" if self.notes_owed else None
