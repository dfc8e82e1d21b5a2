"""A transcript as subtitles, or as the SegLST that scorers read.

Where a speaker's name is empty, subtitles show the text alone.
"""

import html
import json
import re
from collections.abc import Iterable, Iterator

from .cues import MAX_CUE_S, Cue, shorten, split_cues, width
from .transcript import Span, Utterance

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MAX_NAME_WIDTH = 28
# SubRip has no escapes, so whatever starts a tag or a style gives way to its look-alike.
_SRT_LOOK_ALIKES = str.maketrans("<>{}\\", "‹›｛｝＼")


def to_srt(lines: Iterable[Utterance]) -> str:
    def shown(line: Utterance) -> Iterator[Cue]:
        name = one_line(line.speaker.name).translate(_SRT_LOOK_ALIKES)
        if width(name) > _MAX_NAME_WIDTH:
            # The end is kept, because it tells apart the people on one microphone.
            name = f"{shorten(name, _MAX_NAME_WIDTH - 7)}…{shorten(name[::-1], 6)[::-1]}"
        return _cues(line, line.text.translate(_SRT_LOOK_ALIKES), f"{name}: " if name else "")

    cues = sorted((cue for line in lines for cue in shown(line)), key=lambda cue: cue.span.start_s)
    return "".join(
        "\n".join([str(number), _span(cue.span, ","), *cue.lines, "\n"])
        for number, cue in enumerate(cues, 1)
    )


def to_vtt(lines: Iterable[Utterance]) -> str:
    cues = [(cue, one_line(line.speaker.name)) for line in lines for cue in _cues(line, line.text)]
    parts = ["WEBVTT\n\n"]
    for cue, name in sorted(cues, key=lambda pair: pair[0].span.start_s):
        voice = f"<v {html.escape(name, quote=False)}>" if name else ""
        text = html.escape("\n".join(cue.lines), quote=False)
        parts.append(f"{_span(cue.span, '.')}\n{voice}{text}\n\n")
    return "".join(parts)


def to_seglst(lines: Iterable[Utterance], session_id: str = "meeting") -> str:
    segments = [
        {
            "session_id": session_id,
            "speaker": line.speaker.name,
            "start_time": round(line.start_s, 3),
            "end_time": round(line.end_s, 3),
            "words": line.text,
        }
        for line in sorted(lines, key=lambda line: line.start_s)
    ]
    return json.dumps(segments, ensure_ascii=False, indent=2) + "\n"


def one_line(text: str) -> str:
    """Return the text without line breaks, terminal escapes or changes of writing direction."""
    return " ".join(_CONTROLS.sub(" ", text).split())


def _cues(line: Utterance, text: str, label: str = "") -> Iterator[Cue]:
    return split_cues(one_line(text), line.span, line.words, label)


def _span(span: Span, decimal_mark: str) -> str:
    """A cue must end after it starts."""
    start_s = max(0.0, round(span.start_s, 3))
    end_s = min(max(span.end_s, start_s + 0.001), start_s + MAX_CUE_S)
    return f"{_timestamp(start_s)} --> {_timestamp(end_s)}".replace(".", decimal_mark)


def _timestamp(time_s: float) -> str:
    seconds, ms = divmod(round(time_s * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{ms:03}"
