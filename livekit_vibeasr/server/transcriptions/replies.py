"""A job's result in each response format."""

import json
import string
from collections.abc import Iterable

from aiohttp import web

from ...core.audio import to_seconds
from ...core.exports import to_srt, to_vtt
from ...core.offline import (
    UNKNOWN_SPEAKER,
    DiarizedSegment,
    Stretch,
    Transcription,
    VerboseSegment,
    VerboseTranscription,
    VerboseWord,
)
from ...core.protocol import Segment
from ...core.transcript import Speaker, TimedWord, Utterance
from ...engines.base import OfflineResult, SpeakerEmbedder
from .upload import TranscriptionForm

NOT_TRANSCRIBED = "[not transcribed]"
"""Stands for an unfinished stretch in text and subtitles, so that no gap goes unseen."""


class TranscriptionReply:
    """Holds one job's result, and writes it in the format that the request asked for."""

    def __init__(
        self, form: TranscriptionForm, model: str, num_samples: int, result: OfflineResult
    ) -> None:
        self._form = form
        self._model = model
        self._duration_s = _seconds(num_samples)
        self._segments = _spoken(result.segments)
        self._unfinished = tuple(
            Stretch(start=_seconds(samples.start), end=_seconds(samples.stop))
            for samples in result.unfinished
        )
        self._text = " ".join(line.text for line in self._lines())
        self._embedder: SpeakerEmbedder | None = None

    def add_voices(self, embedder: SpeakerEmbedder, pieces: Iterable[Segment]) -> None:
        """Replace the segments with their embedded pieces. The whole text stays as it was."""
        self._embedder, self._segments = embedder, _spoken(pieces)

    def response(self) -> web.Response:
        if self._form.stream:
            return web.Response(text=self._events(), content_type="text/event-stream")
        match self._form.response_format:
            case "json":
                return web.json_response({"text": self._text})
            case "verbose_json":
                return web.json_response(text=self._verbose().model_dump_json(exclude_none=True))
            case "diarized_json":
                return web.json_response(text=self._diarized().model_dump_json(exclude_none=True))
            case "text":
                return web.Response(text=f"{self._text}\n")
            case "srt":
                return web.Response(text=to_srt(self._lines()))
            case "vtt":
                return web.Response(text=to_vtt(self._lines()), content_type="text/vtt")

    def _lines(self) -> list[Utterance]:
        """The segments and the unfinished stretches, in order of start."""
        lines = [_utterance(segment) for segment in self._segments]
        lines += (
            Utterance("", Speaker("", ""), NOT_TRANSCRIBED, gap.start, gap.end)
            for gap in self._unfinished
        )
        return sorted(lines, key=lambda line: line.start_s)

    def _verbose(self) -> VerboseTranscription:
        lines = self._lines()
        words = tuple(
            VerboseWord(word=word.text, start=word.start_s, end=word.end_s)
            for line in lines
            for word in line.words
        )
        return VerboseTranscription(
            language=self._form.spoken_language,
            duration=self._duration_s,
            text=self._text,
            segments=tuple(
                VerboseSegment(id=index, start=line.start_s, end=line.end_s, text=line.text)
                for index, line in enumerate(lines)
            ),
            words=words if self._form.wants_word_times else None,
            model=self._model,
            unfinished=self._unfinished,
        )

    def _diarized(self) -> Transcription:
        segments = tuple(
            DiarizedSegment(
                id=f"seg_{index}",
                start=_seconds(segment.start),
                end=_seconds(segment.end),
                speaker=_speaker_letter(segment.label) or UNKNOWN_SPEAKER,
                text=segment.text.strip(),
                embedding=segment.embedding,
            )
            for index, segment in enumerate(self._segments)
        )
        return Transcription(
            duration=self._duration_s,
            text=self._text,
            segments=segments,
            model=self._model,
            unfinished=self._unfinished,
            voice_encoder=self._embedder.name if self._embedder else None,
            voice_calibration=self._embedder.calibration if self._embedder else None,
        )

    def _events(self) -> str:
        """OpenAI's server-sent events. They are sent together, once the job is done."""
        if self._form.response_format == "diarized_json":
            events = [part.model_dump(exclude_none=True) for part in self._diarized().segments]
        else:
            events = [{"type": "transcript.text.delta", "delta": self._text}]
        events.append({"type": "transcript.text.done", "text": self._text})
        return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def _spoken(segments: Iterable[Segment]) -> list[Segment]:
    return sorted((s for s in segments if s.text.strip()), key=lambda segment: segment.start)


def _utterance(segment: Segment) -> Utterance:
    letter = _speaker_letter(segment.label)
    words = tuple(
        TimedWord(word.text, _seconds(word.start), _seconds(word.end))
        for word in segment.words or ()
    )
    start_s, end_s = _seconds(segment.start), _seconds(segment.end)
    return Utterance("", Speaker(letter, letter), segment.text.strip(), start_s, end_s, words=words)


def _speaker_letter(label: int | None) -> str:
    """A to Z, then A1 to Z1, and so on. It is empty where the model named nobody."""
    if label is None:
        return ""
    lap, letter = divmod(label, len(string.ascii_uppercase))
    return f"{string.ascii_uppercase[letter]}{lap or ''}"


def _seconds(num_samples: int) -> float:
    return round(to_seconds(num_samples), 3)
