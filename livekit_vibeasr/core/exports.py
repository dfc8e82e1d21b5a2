"""A transcript as subtitles, or as the SegLST that scorers read.

Where a speaker's name is empty, subtitles show the text alone.
"""

import html
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from .transcript import Utterance

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# SubRip has no escapes, so whatever starts a tag or a style gives way to its look-alike.
_SRT_LOOK_ALIKES = str.maketrans("<>{}\\", "‹›｛｝＼")


def to_srt(lines: Iterable[Utterance]) -> str:
    cues = []
    for number, line in enumerate(_cues(lines), 1):
        name = one_line(line.speaker.name)
        text = f"{name}: {line.text}" if name else line.text
        cues.append(f"{number}\n{_span(line, ',')}\n{text.translate(_SRT_LOOK_ALIKES)}\n\n")
    return "".join(cues)


def to_vtt(lines: Iterable[Utterance]) -> str:
    cues = ["WEBVTT\n\n"]
    for line in _cues(lines):
        name = one_line(line.speaker.name)
        voice = f"<v {html.escape(name, quote=False)}>" if name else ""
        cues.append(f"{_span(line, '.')}\n{voice}{html.escape(line.text, quote=False)}\n\n")
    return "".join(cues)


def to_seglst(lines: Iterable[Utterance], session_id: str = "meeting") -> str:
    segments = [
        {
            "session_id": session_id,
            "speaker": line.speaker.name,
            "start_time": round(line.start_s, 3),
            "end_time": round(line.end_s, 3),
            "words": line.text,
        }
        for line in _in_order(lines)
    ]
    return json.dumps(segments, ensure_ascii=False, indent=2) + "\n"


def one_line(text: str) -> str:
    """Return the text without line breaks, terminal escapes or changes of writing direction."""
    return " ".join(_CONTROLS.sub(" ", text).split())


def _in_order(lines: Iterable[Utterance]) -> list[Utterance]:
    return sorted(lines, key=lambda line: line.start_s)


def _cues(lines: Iterable[Utterance]) -> Iterator[Utterance]:
    """A cue has some text and no blank line, and ends after it starts."""
    for line in _in_order(lines):
        if text := one_line(line.text):
            start_s = max(0.0, round(line.start_s, 3))
            yield replace(line, text=text, start_s=start_s, end_s=max(line.end_s, start_s + 0.001))


def _span(line: Utterance, decimal_mark: str) -> str:
    return f"{_timestamp(line.start_s)} --> {_timestamp(line.end_s)}".replace(".", decimal_mark)


def _timestamp(time_s: float) -> str:
    seconds, ms = divmod(round(time_s * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{ms:03}"
