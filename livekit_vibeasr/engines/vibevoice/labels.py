"""Reads speaker labels, tags and words out of the model's text, wherever its chunks are cut."""

import codecs
import re
from dataclasses import dataclass
from typing import Self

from ...core.protocol import UNINTELLIGIBLE, Segment

# No list of the tags is published, so any short phrase in square brackets is one.
_TAG = r"[A-Za-z][A-Za-z _-]{0,39}"
_MARK = re.compile(rf"\n ?Speaker (?P<label>[0-9]{{1,4}}):|\[(?P<tag>{_TAG})\]")
_OPEN_MARK = re.compile(
    rf"(\n ?(S|Sp|Spe|Spea|Speak|Speake|Speaker|Speaker [0-9]{{0,4}})?|\[({_TAG})?)\Z"
)


@dataclass(frozen=True)
class _SpeakerRun:
    """Text by one speaker, or a pause if it is blank. `size` is its share of the chunk's time."""

    text: str
    label: int | None
    size: int


@dataclass(frozen=True)
class LabelParser:
    """The state between two chunks of one context. It is a value, so callers can keep old ones.

    Attributes:
        label: Who is speaking, if a label has said so.
        held: The start of a character, label or tag that the next chunk may complete.
            A context begins on a new line, so its first label needs none of its own.
        apart: Whether the next text must not touch the last.
    """

    context: int = 0
    label: int | None = None
    held: bytes = b"\n"
    apart: bool = True

    def feed(self, chunk: bytes, samples: range) -> tuple[Self, tuple[Segment, ...]]:
        """Return the next state and the chunk's segments, which share `samples` by their length."""
        text, held = _split_unfinished(self.held + chunk)
        runs, label = _runs(text, self.label)
        total = sum(run.size for run in runs)
        segments, apart, done = [], self.apart, 0
        for run in runs:
            if run.text.strip():
                start, end = (
                    samples.start + len(samples) * size // total for size in (done, done + run.size)
                )
                words = f" {run.text.lstrip()}" if apart else run.text
                segments.append(
                    Segment(text=words, start=start, end=end, label=run.label, context=self.context)
                )
            apart = not run.text.strip()
            done += run.size
        return type(self)(self.context, label, held, apart), tuple(segments)

    def interrupted(self) -> Self:
        """The state once the text has ended. An unfinished character, label or tag is dropped."""
        return type(self)(self.context, self.label)


def without_tags(text: str) -> str:
    """The words of a text that is complete."""
    runs, _ = _runs(" ".join(text.split()), None)
    return " ".join("".join(run.text for run in runs).split())


def _split_unfinished(data: bytes) -> tuple[str, bytes]:
    utf8 = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    text = utf8.decode(data)
    end = found.start() if (found := _OPEN_MARK.search(text)) else len(text)
    return text[:end], text[end:].encode() + utf8.getstate()[0]


def _runs(text: str, label: int | None) -> tuple[list[_SpeakerRun], int | None]:
    runs, position = [], 0
    for mark in _MARK.finditer(text):
        runs += _plain(text[position : mark.start()], label)
        position = mark.end()
        if mark["label"]:
            label = int(mark["label"])
            runs.append(_SpeakerRun(" ", label, 0))
        else:
            is_gap = mark["tag"].lower().startswith("unintelligible")
            runs.append(_SpeakerRun(f" {UNINTELLIGIBLE} " if is_gap else " ", label, len(mark[0])))
    return runs + _plain(text[position:], label), label


def _plain(text: str, label: int | None) -> list[_SpeakerRun]:
    return [_SpeakerRun(text, label, len(text.strip()))] if text else []
