"""A transcript in each response format."""

import string
from collections.abc import Iterable

from aiohttp import web

from ...core.audio import to_seconds
from ...core.exports import to_srt, to_vtt
from ...core.offline import (
    UNKNOWN_SPEAKER,
    DiarizedSegment,
    ResponseFormat,
    Stretch,
    Transcription,
)
from ...core.transcript import Speaker, Utterance
from ...engines.base import OfflineResult

NOT_TRANSCRIBED = "[not transcribed]"
"""Stands for an unfinished stretch in text and subtitles, so that no gap goes unseen."""


def describe(transcript: OfflineResult, num_samples: int, model: str) -> Transcription:
    spoken = (segment for segment in transcript.segments if segment.text.strip())
    segments = tuple(
        DiarizedSegment(
            id=f"seg_{index}",
            start=_seconds(segment.start),
            end=_seconds(segment.end),
            speaker=_speaker(segment.label),
            text=segment.text.strip(),
            embedding=segment.embedding,
        )
        for index, segment in enumerate(sorted(spoken, key=lambda segment: segment.start))
    )
    unfinished = tuple(
        Stretch(start=_seconds(samples.start), end=_seconds(samples.stop))
        for samples in transcript.unfinished
    )
    return Transcription(
        duration=_seconds(num_samples),
        text=" ".join(line.text for line in _lines(segments, unfinished)),
        segments=segments,
        model=model,
        unfinished=unfinished,
    )


def respond(result: Transcription, form: ResponseFormat) -> web.Response:
    lines = _lines(result.segments, result.unfinished)
    match form:
        case "json":
            return web.json_response(text=result.model_dump_json(include={"text"}))
        case "diarized_json":
            return web.json_response(text=result.model_dump_json(exclude_none=True))
        case "text":
            return web.Response(text=f"{result.text}\n")
        case "srt":
            return web.Response(text=to_srt(lines))
        case "vtt":
            return web.Response(text=to_vtt(lines), content_type="text/vtt")


def _lines(segments: Iterable[DiarizedSegment], unfinished: Iterable[Stretch]) -> list[Utterance]:
    lines = [
        Utterance(
            s.id,
            Speaker(s.speaker, "" if s.speaker == UNKNOWN_SPEAKER else s.speaker),
            s.text,
            s.start,
            s.end,
        )
        for s in segments
    ]
    lines += (
        Utterance("", Speaker("", ""), NOT_TRANSCRIBED, gap.start, gap.end) for gap in unfinished
    )
    return sorted(lines, key=lambda line: line.start_s)


def _speaker(label: int | None) -> str:
    """A to Z, then A1 to Z1, and so on."""
    if label is None:
        return UNKNOWN_SPEAKER
    lap, letter = divmod(label, len(string.ascii_uppercase))
    return f"{string.ascii_uppercase[letter]}{lap or ''}"


def _seconds(num_samples: int) -> float:
    return round(to_seconds(num_samples), 3)
