"""Who said what, and when."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

UtteranceKind = Literal["interim", "preflight", "final"]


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


@dataclass(frozen=True)
class TimedWord:
    text: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Utterance:
    """One revision of a stretch of one person's speech, timed on the meeting clock.

    Attributes:
        id: Shared by every revision. The final is the last; an interim with no text
            withdraws the id, and no final follows it.
        kind: A preflight is the text at a pause, and becomes the final unless speech resumes.
        ends_turn: On a final, whether the speaker has stopped. False inside a monologue.
        words: Only from engines that time their words.
        track_id: The track that carried it.
        replayed: The audio waited for the model server to come back, so the words are old.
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

    @property
    def is_final(self) -> bool:
        return self.kind == "final"
