"""What a `Transcriber` reports. Offsets count samples on its clock.

`SpeechStarted` and `SpeechEnded` alternate, and every transcript falls between them.
"""

from dataclasses import dataclass

from ..core.protocol import ModelInfo, Word
from ..core.transcript import UtteranceKind
from ..core.voices import Voice


@dataclass(frozen=True)
class Connected:
    model: ModelInfo


@dataclass(frozen=True)
class SpeechStarted:
    offset: int


@dataclass(frozen=True)
class SpeechEnded:
    offset: int


@dataclass(frozen=True)
class Phrase:
    """A run of words by one person. `voice` is set only on a shared microphone."""

    voice: Voice | None
    text: str
    start: int
    end: int
    words: tuple[Word, ...]


@dataclass(frozen=True)
class Transcript:
    """All the text since the last final. It may have no phrases."""

    kind: UtteranceKind
    phrases: tuple[Phrase, ...]
    ends_turn: bool = False
    replayed: bool = False


@dataclass(frozen=True)
class Flushed:
    """Everything before a flush is final. `resumed`: the flush fell in a mere pause."""

    resumed: bool = False


@dataclass(frozen=True)
class Usage:
    num_samples: int


@dataclass(frozen=True)
class Lost:
    """Speech that will get no text."""

    start: int
    end: int
    reason: str


Event = Connected | SpeechStarted | SpeechEnded | Transcript | Flushed | Usage | Lost
