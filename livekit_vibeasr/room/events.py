"""What a `RoomListener` reports besides utterances. Times are on the meeting clock."""

from dataclasses import dataclass
from typing import Literal

from livekit.agents import APIError

from ..core.audio import Pcm
from ..core.transcript import Speaker

EventName = Literal[
    "utterance",
    "speech_started",
    "speech_ended",
    "joined",
    "updated",
    "left",
    "gap",
    "audio",
    "error",
    "connected",
    "metrics_collected",
    "closed",
]


@dataclass(frozen=True)
class Presence:
    """A participant has joined or left, or has a new name or attributes."""

    speaker: Speaker
    at_s: float


@dataclass(frozen=True)
class SpeechEdge:
    """On each track, starts and ends alternate, and utterances fall between them."""

    speaker: Speaker
    at_s: float
    track_id: str


@dataclass(frozen=True)
class TrackAudio:
    """A block of one track, at 24 kHz.

    Attributes:
        offset: The first sample's place on the meeting clock.
        pcm: The audio as it arrived.
        without_echo: The audio that is recognised.
        num_speakers: How many people share the microphone, if that is known.
    """

    speaker: Speaker
    track_id: str
    shared_mic: bool
    offset: int
    pcm: Pcm
    without_echo: Pcm
    num_speakers: int | None = None


@dataclass(frozen=True)
class TrackError:
    """One track's trouble. If it is `recoverable`, its speech waits and nothing is lost yet."""

    speaker: Speaker
    track_id: str
    error: APIError
    recoverable: bool
