"""Minutes: built from a transcript, given notes by an LLM, and saved as files.

`endpoint.openai_llm` is imported from its own module, because it loads a LiveKit plugin, which
only the main thread may do.
"""

from .build import build_minutes
from .corrections import rename_speakers
from .files import load_minutes, save_minutes
from .model import (
    Attendee,
    Citation,
    FailedPart,
    Highlight,
    Item,
    Line,
    Minutes,
    Owner,
    TranscriptGap,
)
from .summary import summarize

__all__ = [
    "Attendee",
    "Citation",
    "FailedPart",
    "Highlight",
    "Item",
    "Line",
    "Minutes",
    "Owner",
    "TranscriptGap",
    "build_minutes",
    "load_minutes",
    "rename_speakers",
    "save_minutes",
    "summarize",
]
