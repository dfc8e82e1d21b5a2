"""The ways to print a transcript."""

import json
from collections.abc import Iterable
from enum import StrEnum

from ..core.exports import one_line, to_seglst, to_srt, to_vtt
from ..core.transcript import Utterance


class Format(StrEnum):
    """The values of `--format`."""

    TEXT = "text"
    JSONL = "jsonl"
    SEGLST = "seglst"
    SRT = "srt"
    VTT = "vtt"

    @property
    def is_by_line(self) -> bool:
        """Whether a transcript can be printed an utterance at a time."""
        return self in (Format.TEXT, Format.JSONL)

    def render(self, finals: Iterable[Utterance], session_id: str = "") -> str:
        finals = sorted(finals, key=lambda each: each.start_s)
        match self:
            case Format.TEXT:
                return "".join("".join(text_columns(each)) + "\n" for each in finals)
            case Format.JSONL:
                return "".join(_json(each) + "\n" for each in finals)
            case Format.SEGLST:
                return to_seglst(finals, session_id)
            case Format.SRT:
                return to_srt(finals)
            case Format.VTT:
                return to_vtt(finals)


def text_columns(utterance: Utterance) -> tuple[str, str, str]:
    """Return the time, the name and the words, each safe to show in a terminal."""
    return (
        f"[{clock(utterance.start_s)}] ",
        f"{one_line(utterance.speaker.name)}: ",
        one_line(utterance.text),
    )


def clock(time_s: float) -> str:
    minutes, seconds = divmod(int(time_s), 60)
    hours = f"{minutes // 60}:" if minutes >= 60 else ""
    return f"{hours}{minutes % 60:02}:{seconds:02}"


def _json(utterance: Utterance) -> str:
    record = {
        "speaker": utterance.speaker.name,
        "speaker_id": utterance.speaker.id,
        **_timed(utterance.text, utterance.start_s, utterance.end_s),
        "words": [_timed(word.text, word.start_s, word.end_s) for word in utterance.words],
    }
    return json.dumps(record, ensure_ascii=False)


def _timed(text: str, start_s: float, end_s: float) -> dict[str, str | float]:
    return {"text": text, "start_s": round(start_s, 3), "end_s": round(end_s, 3)}
