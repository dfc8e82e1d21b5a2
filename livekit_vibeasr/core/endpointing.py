"""The one place that decides where an utterance ends, and whether its turn ends with it.

An utterance is the audio that gets one final. It is cut by the audio alone, so that a replay is
cut in the same places. A turn is all that a person says before they expect an answer. It is judged
when a final arrives, from whatever evidence the caller has by then.
"""

import math
from dataclasses import dataclass
from typing import Literal

PAUSE_S = 0.2
"""After this much silence, the text so far is decoded in case the utterance is over."""

MONOLOGUE_S = 20.0
"""An utterance this long is cut at its next pause or, without a VAD, at the end of a sentence."""

FORCED_CUT_S = (28.0, 30.0)
"""A monologue that offers no such place is cut between these two lengths."""

SAME_TURN_S = 1.5
"""Speech that resumes within this, before the final has arrived, continues the turn."""

HOLD_S = 2.0
"""How long after its final an unfinished sentence waits for the rest."""

MAX_TURN_CHARS = 8_000
"""About nine minutes of speech. A longer turn is ended."""

MAX_OVERHEARD_S = 15.0
"""A longer turn that is not spoken to the agent ends at its next final, to become context."""

Boundary = Literal["pause", "flush", "length", "voice"]
"""Why an utterance ended: the speaker paused, the caller or a fault cut the speech off, it was
too long, or another voice followed on the same microphone."""


@dataclass(frozen=True)
class TurnEvidence:
    """What is known when an utterance's final arrives. Leave out what you do not know.

    Attributes:
        resumed_after_s: The silence before the speech that has followed, if any has.
        unfinished: The words sound as if more will follow.
        num_chars: The length of the turn's text so far.
    """

    boundary: Boundary = "pause"
    resumed_after_s: float | None = None
    unfinished: bool = False
    num_chars: int = 0


def is_pause(silence_s: float) -> bool:
    return silence_s >= PAUSE_S


def ends_utterance(silence_s: float, endpoint_s: float) -> bool:
    return silence_s >= endpoint_s


def is_too_long(length_s: float, *, at_break: bool) -> bool:
    """Whether to cut an utterance here. `at_break` means at a pause or the end of a sentence."""
    return length_s >= (MONOLOGUE_S if at_break else FORCED_CUT_S[0])


def turn_ends_in_s(evidence: TurnEvidence) -> float:
    """Return how long to wait for more: 0 if the turn is over, and infinity if it goes on."""
    if evidence.num_chars > MAX_TURN_CHARS or evidence.boundary in ("flush", "voice"):
        return 0.0
    if evidence.resumed_after_s is None:
        return HOLD_S if evidence.unfinished else 0.0
    goes_on = evidence.boundary == "length" or evidence.resumed_after_s < SAME_TURN_S
    return math.inf if goes_on else 0.0
