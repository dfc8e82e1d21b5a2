"""Reads the objects out of the model's answer, which is a JSON array only when all goes well.

Whatever surrounds the objects is ignored: a role, markers, a code fence, brackets and commas.
"""

import json
import re
from dataclasses import dataclass
from itertools import pairwise

# Inside a JSON string the quotes are escaped, so speech cannot match any of these.
_OPENING = re.compile(r'\{\s*"(?:Start|End|Speaker|Content)[ A-Za-z]{0,5}"\s*:')
_SECONDS = r'"\s*:\s*"?([0-9]{1,6}(?:\.[0-9]{1,20})?)"?\s*[,}]'
_START = re.compile(r'[{,]\s*"Start(?: time)?' + _SECONDS)
_END = re.compile(r'[{,]\s*"End(?: time)?' + _SECONDS)
_SPEAKER = re.compile(r'[{,]\s*"Speaker(?: ID)?"\s*:\s*"?([0-9]{1,4})"?\s*[,}]')
_JSON = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class Entry:
    """One object. The times come first, so even one that is cut off usually has them.

    Attributes:
        content: None if the object is cut off or malformed.
        source: The object as the model wrote it.
        offset: Where that starts in the text.
    """

    start_s: float | None
    end_s: float | None
    speaker: int | None
    content: str | None
    source: str
    offset: int


def read_entries(text: str) -> list[Entry]:
    offsets = [opening.start() for opening in _OPENING.finditer(text)]
    return [_read(text[first:last], first) for first, last in pairwise([*offsets, len(text)])]


def _read(source: str, offset: int) -> Entry:
    try:
        fields, length = _JSON.raw_decode(source)
        # An escape can spell half of a surrogate pair, which no reply could carry.
        content = str.encode(fields["Content"], errors="ignore").decode()
        source = source[:length]
    except (ValueError, KeyError, TypeError, RecursionError):
        content = None
    start, end, speaker = (field.search(source) for field in (_START, _END, _SPEAKER))
    return Entry(
        float(start[1]) if start else None,
        float(end[1]) if end else None,
        int(speaker[1]) if speaker else None,
        content,
        source,
        offset,
    )
