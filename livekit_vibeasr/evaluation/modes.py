"""The ways to hear a session."""

from enum import StrEnum


class Mode(StrEnum):
    PAPER = "paper"
    """All of the audio in the model's own cadence, with no VAD."""
    FRESH = "fresh"
    """The default: an utterance at a time, each in a new context."""
    KEPT = "kept"
    """An utterance at a time, in one context."""
    OFFLINE = "offline"
    """The pass that a note-taker runs after the meeting."""
