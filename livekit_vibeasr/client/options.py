"""A stream's settings, checked once."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from livekit.agents.inference import TurnDetector
from livekit.agents.vad import VAD

from ..core.endpointing import PAUSE_S
from ..core.protocol import MAX_KEYTERM_CHARS, MAX_KEYTERMS, Open
from ..core.rewrite import Replacements, Rewriter
from .servers import Endpoint
from .turn_detector import check_local

MAX_SPEAKERS = 32

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Options:
    """The settings that `STT` documents, and those that a room or a recording adds.

    Attributes:
        language_given: Otherwise `language` only names the text, and the model may choose any.
        hints: Keyterms from a session or a room. They come after the user's own `keyterms`.
        recorded: The audio is not live, so the server may put other streams first.
        presegmented: With no VAD, the audio is all speech, and a flush ends each utterance.
        whole_utterances: The model is to read each utterance in one go, however long that takes.
    """

    endpoint: Endpoint
    vad: VAD | None
    language: str | None = None
    language_given: bool = True
    keyterms: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    shared_mic: bool = False
    num_speakers: int | None = None
    keep_context: bool = False
    interims: bool = True
    recorded: bool = False
    presegmented: bool = False
    whole_utterances: bool = False
    endpoint_s: float = 0.5
    replacements: Replacements = ()
    numerals: bool = False
    turn_detector: TurnDetector | None = None

    def __post_init__(self) -> None:
        if not PAUSE_S <= self.endpoint_s <= 10:
            raise ValueError(f"endpoint_s must be between {PAUSE_S} and 10 seconds")
        if len(self.keyterms) > MAX_KEYTERMS or not all(map(_fits, self.keyterms)):
            raise ValueError(
                f"give at most {MAX_KEYTERMS} keyterms, of {MAX_KEYTERM_CHARS} characters each, "
                "in valid Unicode"
            )
        if self.num_speakers is not None and not is_speaker_count(self.num_speakers):
            raise ValueError(f"the number of speakers is a whole number from 1 to {MAX_SPEAKERS}")
        if self.turn_detector is not None:
            check_local(self.turn_detector)
        # Building these refuses a bad language now, and not on connecting.
        Open(language=self.language)
        _ = self.rewriter

    @property
    def rewriter(self) -> Rewriter:
        return Rewriter(self.replacements, self.numerals, self.language)

    @property
    def is_continuous(self) -> bool:
        """Whether all audio is sent, and the model's own chunks take the place of utterances."""
        return self.vad is None and not self.presegmented

    @property
    def opening(self) -> Open:
        return Open(
            keyterms=tidy_keyterms([*self.keyterms, *filter(_fits, self.hints)])[:MAX_KEYTERMS],
            language=self.language if self.language_given else None,
            shared_mic=self.shared_mic,
            keep_context=self.keep_context,
            cadence="continuous" if self.is_continuous else "utterance",
            interims=self.interims,
            recorded=self.recorded,
            # Voices are told apart within what the model has read in one go.
            settle_early=not (self.whole_utterances or self.is_continuous or self.shared_mic),
        )


def is_speaker_count(value: object) -> bool:
    return type(value) is int and 1 <= value <= MAX_SPEAKERS


def tidy_keyterms(keyterms: Iterable[str]) -> tuple[str, ...]:
    """Drop blank terms and stray white space, and keep the first spelling of each term."""
    if isinstance(keyterms, str):
        raise TypeError('keyterms is a list of terms, such as ["Kubernetes", "LiveKit"]')
    terms: dict[str, str] = {}
    for term in keyterms:
        if term := " ".join(term.split()):
            terms.setdefault(term.casefold(), term)
    return tuple(terms.values())


def _fits(term: str) -> bool:
    return len(term) <= MAX_KEYTERM_CHARS and not _SURROGATE.search(term)
