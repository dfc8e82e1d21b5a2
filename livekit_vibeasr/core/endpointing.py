"""The one place that decides where an utterance ends, and whether its turn ends with it.

An utterance is the audio that gets one final. It is cut by the audio alone, so that a replay is
cut in the same places. A turn is all that a person says before they expect an answer. The client
judges it when a final arrives, and whoever answers only waits for as long as that final says.
"""

import math
from dataclasses import dataclass
from typing import Literal

from .languages import leaves_open
from .transcript import Utterance

PAUSE_S = 0.2
"""After this much silence, the text so far is decoded in case the utterance is over."""

MONOLOGUE_S = 20.0
"""An utterance this long is cut at its next pause or, without a VAD, at the end of a sentence."""

FORCED_CUT_S = (28.0, 30.0)
"""A monologue that offers no such place is cut between these two lengths."""

SAME_TURN_S = 1.5
"""Speech that resumes within this, before the final has arrived, continues the turn."""

OPEN_S = 2.5
"""The silence that ends a turn whose sentence is plainly unfinished."""

DOUBT_S = 2.0
"""The silence that ends a turn at the turn detector's greatest doubt. Less doubt needs less.
`benchmarks/turn_ends.py` fits it."""

AFTER_NAME_S = 2.0
"""How long a call of the agent's bare name waits for the request."""

RESUME_S = 3.0
"""Speech that begins within this of a request may be the rest of it, until the answer begins."""

MAX_TURN_CHARS = 8_000
"""About nine minutes of speech. A longer turn is ended."""

MAX_OVERHEARD_S = 15.0
"""A longer turn that is not spoken to the agent ends at its next final, to become context."""

_GOES_ON = (",", "，", "、", "...", "…")
_ASKS = ("?", "？")

Boundary = Literal["pause", "flush", "length", "voice"]
"""Why an utterance ended: the speaker paused, the caller or a fault cut the speech off, it was
too long, or another voice followed on the same microphone."""


@dataclass(frozen=True)
class TurnEvidence:
    """What is known when an utterance's final arrives. Leave out what you do not know.

    Attributes:
        resumed_after_s: The silence before the speech that has followed, if any has.
        silence_s: The silence so far, if no speech has followed.
        doubt: How unfinished the voice sounded to the turn detector, from 0 to 1.
    """

    boundary: Boundary = "pause"
    resumed_after_s: float | None = None
    silence_s: float = 0.0
    text: str = ""
    language: str | None = None
    doubt: float = 0.0


def is_pause(silence_s: float) -> bool:
    return silence_s >= PAUSE_S


def ends_utterance(silence_s: float, endpoint_s: float) -> bool:
    return silence_s >= endpoint_s


def is_too_long(length_s: float, *, at_break: bool) -> bool:
    """Whether to cut an utterance here. `at_break` means at a pause or the end of a sentence."""
    return length_s >= (MONOLOGUE_S if at_break else FORCED_CUT_S[0])


def is_unfinished(text: str, language: str | None = None) -> bool:
    """Whether the text stops on a comma or trails off, or its last word needs another."""
    return text.rstrip().endswith(_GOES_ON) or leaves_open(text, language)


def silence_needed_s(evidence: TurnEvidence, doubt_s: float = DOUBT_S) -> float:
    """Return the silence that ends this turn. The endpoint may have waited longer already."""
    if is_unfinished(evidence.text, evidence.language):
        return OPEN_S
    # The detector often doubts a question, since the voice rises, but a question wants its answer.
    return 0.0 if evidence.text.rstrip().endswith(_ASKS) else evidence.doubt * doubt_s


def turn_ends_in_s(evidence: TurnEvidence) -> float:
    """Return how long to wait for more: 0 if the turn is over, and infinity if it goes on."""
    if evidence.boundary in ("flush", "voice"):
        return 0.0
    needed_s = silence_needed_s(evidence)
    if evidence.resumed_after_s is None:
        return max(0.0, needed_s - evidence.silence_s)
    goes_on = evidence.boundary == "length" or evidence.resumed_after_s < max(SAME_TURN_S, needed_s)
    return math.inf if goes_on else 0.0


def floor_waits_s(final: Utterance, *, num_chars: int, only_name: bool) -> float:
    """Return a final's wait, given what only a floor knows: the whole turn, and the agent."""
    if num_chars > MAX_TURN_CHARS:
        return 0.0
    if not final.ends_turn:
        return math.inf
    return max(final.hold_s, AFTER_NAME_S if only_name else 0.0)


def may_resume(request_end_s: float, start_s: float) -> bool:
    """Whether speech that starts at `start_s` comes soon enough to be the rest of a request."""
    return start_s - request_end_s < RESUME_S
