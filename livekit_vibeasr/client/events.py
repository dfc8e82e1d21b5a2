"""What a `Transcriber` reports. Times are seconds on its clock.

`SpeechStarted` and `SpeechEnded` alternate, and every `Revision` falls between them.
"""

from dataclasses import dataclass

from ..core.protocol import ModelInfo
from ..core.transcript import Gap, Utterance, UtteranceKind


@dataclass(frozen=True)
class Connected:
    model: ModelInfo


@dataclass(frozen=True)
class SpeechStarted:
    at_s: float


@dataclass(frozen=True)
class SpeechEnded:
    at_s: float


@dataclass(frozen=True)
class Revision:
    """All the text since the last final, as one utterance for each run of words by one person.

    Attributes:
        utterances: There may be none, when text that was shown has turned out to be nothing.
        withdrawn: An interim without text for each id that was shown and is now gone.
    """

    kind: UtteranceKind
    utterances: tuple[Utterance, ...]
    withdrawn: tuple[Utterance, ...] = ()


@dataclass(frozen=True)
class Flushed:
    """Everything before a flush is final. If `resumed`, the speaker has gone on since."""

    resumed: bool = False


@dataclass(frozen=True)
class Usage:
    """The model has heard this much more audio for good."""

    duration_s: float


Event = Connected | SpeechStarted | SpeechEnded | Revision | Flushed | Usage | Gap
