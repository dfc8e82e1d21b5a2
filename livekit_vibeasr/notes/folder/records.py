"""What a meeting folder's JSON files hold.

Every later release must read these as they are. A new field needs a default, and a change that an
older reader would misread needs a new `VERSION`. None is not written, so a field that can be None
needs that default.
"""

from typing import Annotated, Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, JsonValue

from ...core.audio import SAMPLE_RATE
from ...core.transcript import Span

VERSION = 1
MAX_MEETING_S = 366 * 24 * 3600

Seconds = Annotated[float, Field(ge=0, le=MAX_MEETING_S)]
Cause = Literal["paused", "opted_out", "disk"]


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
    agenda: str = ""
    minutes_language: str | None = None
    minutes_style: str | None = None
    keep_audio_days: Annotated[float, Field(ge=0)] | None = None


class Track(NamedTuple):
    identity: str
    id: str


class _OnTrack(Stored):
    identity: str
    track_id: str

    @property
    def track(self) -> Track:
        return Track(self.identity, self.track_id)


class Presence(Stored):
    type: Literal["joined", "renamed", "left"]
    at_s: Seconds
    identity: str
    name: str


class Take(_OnTrack):
    """An audio file: an unbroken stretch of one track, from sample `offset` of the meeting.

    A `cleaned` take is the same sound less the other tracks' echo, where there was any.
    """

    type: Literal["take"] = "take"
    number: int = Field(ge=0, lt=10**9)
    offset: int = Field(ge=0, le=MAX_MEETING_S * SAMPLE_RATE)
    shared_mic: bool = False
    cleaned: bool = False


class Said(_OnTrack):
    """A final utterance. An `exact` one is an agent's own text, which no model improves."""

    type: Literal["said"] = "said"
    name: str
    voice: str | None = None
    start_s: Seconds
    end_s: Seconds
    text: str
    exact: bool = False

    @property
    def span(self) -> Span:
        return Span(self.start_s, max(self.start_s, self.end_s))


class Missed(_OnTrack):
    """Speech that has no text."""

    type: Literal["missed"] = "missed"
    start_s: Seconds
    end_s: Seconds
    reason: str


class Switch(Stored):
    """Recording stops or resumes, for one person or for all. The disk stops only the audio."""

    type: Literal["stopped", "resumed"]
    at_s: Seconds
    cause: Cause
    identity: str | None = None


class LiveModel(Stored):
    type: Literal["model"] = "model"
    name: str


class Ended(Stored):
    type: Literal["ended"] = "ended"
    at_s: Seconds


Record = Presence | Take | Said | Missed | Switch | LiveModel | Ended


class Transcript(Stored):
    """final.json. `kept` are the live lines that stand where the pass made none."""

    model: str | None = None
    redone: tuple[Said, ...] = ()
    kept: tuple[Said, ...] = ()
    missed: tuple[Missed, ...] = ()


class State(Stored):
    """state.json: what has been done since the recording ended."""

    # The one file that is rewritten, so it must keep a later release's fields.
    model_config = ConfigDict(extra="allow")

    finished_at: AwareDatetime | None = None
    undelivered: bool = False
    names: dict[str, str] = {}
