"""Tells readers what the minutes lack, in the minutes' language."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .labels import labels_in
from .model import Minutes

# Reasons are stored as English sentences, also by earlier releases. The first match gives the kind.
_GAP_KINDS = {
    "gap_ended": "anything said (?:later|after it) is missing",
    "gap_later_part": "a later part of the meeting",
    "gap_paused": "recording was paused",
    "gap_opted_out": "opted out",
    "gap_mid_speech": "in mid-speech|resumed late",
    "gap_erased": "was erased",
    "gap_connection": "to LiveKit",
    "gap_absent": "process was stopped|out of the room",
    "gap_encrypted": "encrypted",
    "gap_unreceived": "could not be received",
    "gap_unsaved": "disk was full",
    "gap_damaged": "is damaged|audio is lost",
    "gap_no_words": "no words",
    "gap_untranscribed": "the model|offline pass",
}


class GapReason(NamedTuple):
    text: str
    language: str


def gap_reason(reason: str, language: str) -> GapReason:
    """Translate a gap's reason. One of an unknown kind stays in English."""
    labels = labels_in(language)
    for kind, pattern in _GAP_KINDS.items():
        if kind in labels and re.search(pattern, reason):
            return GapReason(labels[kind], language)
    return GapReason(_plain(reason), "en")


def notices_of(minutes: Minutes, clock: Callable[[float], str]) -> Iterator[str]:
    """For the people who met. The operator finds the cause of a failure in minutes.json."""
    labels = labels_in(minutes.language)
    if minutes.status != "final":
        yield labels["draft" if minutes.status == "live" else "failed"]
    elif count := sum(line.live for line in minutes.lines):
        yield labels["kept"].format(count=count)
    for part in minutes.failed_parts:
        lines = minutes.lines[part.first_line - 1 : part.last_line]
        start, end = clock(lines[0].start_s), clock(max(line.end_s for line in lines))
        yield labels["no_notes"].format(start=start, end=end, reason=_plain(part.reason))
    if minutes.unreconciled:
        yield labels["unreconciled"].format(reason=minutes.unreconciled)


def credits_of(minutes: Minutes) -> Iterator[str]:
    """Say which models wrote the minutes, and how many notes failed their check."""
    labels = labels_in(minutes.language)
    if minutes.speech_model:
        yield labels["transcribed_by"].format(model=minutes.speech_model)
    if minutes.llm:
        yield labels["notes_by"].format(model=minutes.llm)
    if count := sum(minutes.rejected.values()):
        yield labels["rejected"].format(count=count)


def _plain(reason: str) -> str:
    """Stored reasons can hold our own name for the second transcription, or an exception's."""
    reason = reason.replace("the offline pass", "the transcription after the meeting")
    return re.sub(r" \(\w+(?:Error|Exception)\)", "", reason)
