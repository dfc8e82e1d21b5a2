"""The messages between the plugin and the model server. docs/protocol.md describes their order.

Every offset is a count of 24 kHz samples on the client's clock.
"""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from .audio import SAMPLE_RATE, Pcm

VERSION = 1
STREAM_PATH = f"/v{VERSION}/stream"
HEALTH_PATH = "/health"
LIVE_PATH = "/live"
DEFAULT_PORT = 8765

MAX_MESSAGE_BYTES = 128 * 1024
MAX_UNACKED_SAMPLES = 10 * SAMPLE_RATE
MAX_WAITING_MESSAGES = 1000
MESSAGES_PER_S = 100
SAMPLES_PER_MESSAGE = SAMPLE_RATE // 100
"""Audio earns messages too, so that a recording may be sent at any speed."""
MAX_MESSAGE_BURST = 2000
MAX_UTTERANCE_SAMPLES = 60 * SAMPLE_RATE
MAX_KEYTERMS = 100
MAX_KEYTERM_CHARS = 100

UNINTELLIGIBLE = "[unintelligible]"
"""Stands in a segment's text for speech that the model could not make out."""

_Offset = Annotated[int, Field(ge=0, lt=2**64)]
Keyterms = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=MAX_KEYTERM_CHARS)], ...],
    Field(max_length=MAX_KEYTERMS),
]

MAX_SPEECH_RANGES = 500
SpeechRanges = Annotated[tuple[tuple[_Offset, _Offset], ...], Field(max_length=MAX_SPEECH_RANGES)]
"""Where the client's VAD found speech. The server decodes again what gets no words there."""


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)


class Open(Message):
    """The client's first message.

    Attributes:
        recorded: The stream is in no hurry, and gives way to others.
        settle_early: Fix words a few seconds behind the audio, so that a final costs the same
            after any utterance. Otherwise the model takes the longest windows that it can.
    """

    type: Literal["open"] = "open"
    keyterms: Keyterms = ()
    language: str | None = Field(default=None, max_length=35)
    shared_mic: bool = False
    keep_context: bool = False
    cadence: Literal["utterance", "continuous"] = "utterance"
    interims: bool = True
    recorded: bool = False
    settle_early: bool = False

    @property
    def keeps_context(self) -> bool:
        """Whether the model remembers one utterance when it hears the next."""
        return self.keep_context or self.shared_mic or self.cadence == "continuous"


@dataclass(frozen=True)
class Audio:
    """The one binary message: a header, then little-endian 16-bit samples."""

    utterance: int
    offset: int
    pcm: Pcm

    _HEADER = struct.Struct("<IQ")

    def pack(self) -> bytes:
        return self._HEADER.pack(self.utterance, self.offset) + self.pcm.astype("<i2").tobytes()

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        size = cls._HEADER.size
        if len(data) <= size or len(data) % 2:
            raise ValueError(f"audio is a {size}-byte header and at least one 16-bit sample")
        utterance, offset = cls._HEADER.unpack_from(data)
        return cls(utterance, offset, np.frombuffer(data, dtype="<i2", offset=size))


class Preflight(Message):
    """Asks for the utterance's text as if it ended here."""

    type: Literal["preflight"] = "preflight"
    utterance: int
    speech: SpeechRanges = ()


class Commit(Message):
    """Ends the utterance and asks for its final."""

    type: Literal["commit"] = "commit"
    utterance: int
    speech: SpeechRanges = ()


class SetKeyterms(Message):
    """Replaces the keyterms, from the model's next fresh context."""

    type: Literal["keyterms"] = "keyterms"
    keyterms: Keyterms


class ModelInfo(Message):
    """What a model can do.

    Attributes:
        context_samples: It always hears an utterance after this much of the stream's earlier
            speech, which a client should therefore send again on a new connection.
    """

    name: str
    languages: tuple[str, ...]
    labels: bool
    word_times: bool
    keyterms: bool
    context_samples: int = 0


class VoiceCalibration(Message):
    """What a client needs to compare one voice encoder's embeddings.

    Attributes:
        noise_s: With `noise`, how noisy the embedding of `d` seconds is: `noise_s / d + noise`.
            Two such embeddings of one person have a cosine of 1 over 1 plus that.
        same_voice: The similarity above which speech on one microphone is one person's. A
            similarity is a cosine divided by what the noise alone would leave of it.
        same_name: The similarity that a voice needs to take the name of a voiceprint.
    """

    noise_s: float = Field(ge=0.01, le=100)
    noise: float = Field(ge=0, le=100)
    same_voice: float = Field(gt=0, lt=1)
    same_name: float = Field(gt=0, lt=1)


class Ready(Message):
    """The reply to `Open`. `voice_encoder` names the model behind segments' embeddings."""

    type: Literal["ready"] = "ready"
    version: int = VERSION
    model: ModelInfo
    voice_encoder: str | None = None
    voice_calibration: VoiceCalibration | None = None


class Ack(Message):
    """The total of samples that the server has taken up on this connection."""

    type: Literal["ack"] = "ack"
    samples: int


class Word(Message):
    text: str
    start: int
    end: int
    confidence: float | None = Field(default=None, ge=0, le=1)


class Segment(Message):
    """A run of text by one voice.

    `text` keeps the white space at its edges, so segments join with nothing between them.
    A `label` means something only within its `context`, on one connection.
    `embedded_samples` is how much speech the `embedding` came from.
    """

    text: str
    start: int
    end: int
    label: int | None = None
    context: int = 0
    words: tuple[Word, ...] | None = None
    embedding: tuple[float, ...] | None = None
    embedded_samples: int | None = Field(default=None, gt=0, lt=2**40)

    @staticmethod
    def fields_of(words: Sequence[Word]) -> dict[str, Any]:
        """Return the fields of a segment that holds just these words."""
        text = "".join(f"{word.text} " for word in words)
        return {"text": text, "start": words[0].start, "end": words[-1].end, "words": tuple(words)}

    def shifted(self, by: int) -> Self:
        words = self.words and tuple(
            word.model_copy(update={"start": word.start + by, "end": word.end + by})
            for word in self.words
        )
        return self.model_copy(
            update={"start": self.start + by, "end": self.end + by, "words": words}
        )


def join_text(segments: Iterable[Segment]) -> str:
    return " ".join("".join(segment.text for segment in segments).split())


ResultKind = Literal["interim", "preflight", "chunk", "final"]


class Result(Message):
    """The text of samples `[start, end)`. Only a chunk and a final are never revised."""

    type: Literal["result"] = "result"
    utterance: int
    kind: ResultKind
    start: int
    end: int
    segments: tuple[Segment, ...]


ErrorCode = Literal["bad_message", "unsupported", "too_fast", "at_capacity", "engine_failed"]


class Error(Message):
    """The server's last message on a connection."""

    type: Literal["error"] = "error"
    code: ErrorCode
    message: str
    retry: bool


class Drain(Message):
    """The server is stopping: finish the open utterance and connect again."""

    type: Literal["drain"] = "drain"


class Health(Message):
    """The body at `HEALTH_PATH` and `LIVE_PATH`. At a `load` of 1, new streams are refused."""

    status: Literal["loading", "ready", "draining", "stalled", "failing", "dead"]
    load: float = 1.0


ClientMessage = Open | Preflight | Commit | SetKeyterms
ServerMessage = Ready | Ack | Result | Error | Drain

client_messages: TypeAdapter[ClientMessage] = TypeAdapter(
    Annotated[ClientMessage, Field(discriminator="type")]
)
server_messages: TypeAdapter[ServerMessage] = TypeAdapter(
    Annotated[ServerMessage, Field(discriminator="type")]
)
