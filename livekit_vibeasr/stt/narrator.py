"""Turns the server's results into an orderly run of events."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from ..core.audio import to_samples
from ..core.protocol import Ready, Result, Segment, Word, join_text
from ..core.transcript import UtteranceKind
from ..core.voices import Voice, VoiceTracker
from .events import Event, Flushed, Lost, Phrase, SpeechEnded, SpeechStarted, Transcript, Usage
from .outbox import Outbox, Pending
from .segmenter import CUT_AT_PAUSE, CUT_AT_QUIETEST

SAME_TURN = to_samples(1.5)
"""Speech that resumes within this, before a slow final has arrived, continues the turn."""

_Spoken = tuple[Voice | None, Segment]
_Timed = TypeVar("_Timed", Segment, Word)
_connections = itertools.count()


class Narrator:
    def __init__(self, outbox: Outbox, emit: Callable[[Event], None], *, continuous: bool):
        self._pending = outbox.pending
        self._emit = emit
        self._continuous = continuous
        self._voices: VoiceTracker | None = None
        self._first_context = 0
        self._chunks: list[_Spoken] = []
        self._speaking = False
        self._shown = False

    def connected(self, ready: Ready, voices: VoiceTracker | None) -> None:
        self._voices = voices
        # Connections can share a tracker, and each numbers its contexts from 0.
        self._first_context = next(_connections) << 32
        if voices:
            voices.connected(ready)

    def notice_speech(self) -> None:
        if self._pending and not self._continuous:
            self._start(self._pending[0].speech_start)

    def flushed(self) -> None:
        if self._pending:
            self._pending[-1].flushes += 1
        else:
            self._emit(Flushed())

    def result(self, result: Result) -> None:
        if not self._pending or result.utterance != self._pending[0].id:
            raise ValueError(f"utterance {result.utterance} was answered out of turn")
        utterance = self._pending[0]
        if not 0 <= result.start <= result.end <= utterance.tape.end:
            raise ValueError(f"the answer to utterance {result.utterance} is for other audio")
        spoken = self._attribute(result, utterance)
        if result.kind == "final":
            self._conclude(spoken)
        elif result.kind == "chunk":
            # A commit must follow some audio, also after a reconnect.
            utterance.tape.forget_before(min(result.end, utterance.tape.end - 1))
            utterance.failures = 0
            self._add_chunk(spoken)
        elif not utterance.closed:
            at_pause = utterance.paused and result.end == utterance.tape.end
            stands = result.kind == "preflight" and at_pause and spoken
            self._revise("preflight" if stands else "interim", spoken, utterance)
        if result.kind in ("chunk", "final"):
            self._emit(Usage(result.end - result.start))

    def give_up(self, reason: str) -> None:
        """Let the oldest utterance go without its text."""
        utterance = self._pending[0]
        self._emit(
            Lost(max(utterance.speech_start, utterance.tape.start), utterance.tape.end, reason)
        )
        self._conclude([])

    def skip(self, num_samples: int, reason: str) -> None:
        """Let only its start go: without a VAD, one utterance holds the whole backlog."""
        utterance = self._pending[0]
        start, utterance.failures = utterance.tape.start, 0
        self._add_chunk([])
        utterance.tape.forget_before(start + num_samples)
        self._emit(Lost(start, utterance.tape.start, reason))

    def _attribute(self, result: Result, utterance: Pending) -> list[_Spoken]:
        segments = [_within(segment, result, utterance) for segment in result.segments]
        if self._voices is None:
            return [(None, segment) for segment in segments]
        segments = [
            segment.model_copy(update={"context": self._first_context + segment.context})
            for segment in segments
        ]
        voices = self._voices.assign(segments, learn=result.kind in ("chunk", "final"))
        return list(zip(voices, segments, strict=True))

    def _revise(self, kind: UtteranceKind, spoken: list[_Spoken], utterance: Pending) -> None:
        phrases = _phrases([*self._chunks, *spoken])
        if phrases:
            self._start(phrases[0].start)
        if phrases or self._shown:
            self._emit(Transcript(kind, phrases, replayed=utterance.replayed))
        self._shown = bool(phrases)

    def _add_chunk(self, spoken: list[_Spoken]) -> None:
        """Without a VAD, the text itself shows where one utterance ends."""
        if not _phrases(spoken):
            end = self._chunks[-1][1].end if self._chunks else self._pending[0].tape.start
            self._finalise(len(self._chunks), ends_turn=True)
            self._end(end)
            return
        self._chunks += spoken
        voice, last = self._chunks[-1]
        changes = [n + 1 for n, (other, _) in enumerate(self._chunks) if other != voice]
        length = last.end - self._chunks[0][1].start
        sentence_ends = last.text.rstrip().endswith(tuple(".?!。？！"))
        if length >= (CUT_AT_PAUSE if sentence_ends else CUT_AT_QUIETEST[0]):
            self._finalise(len(self._chunks), ends_turn=False)
        elif changes:
            self._finalise(changes[-1], ends_turn=False)
        self._revise("interim", [], self._pending[0])

    def _conclude(self, spoken: list[_Spoken]) -> None:
        utterance = self._pending[0]
        resumed = (
            utterance.paused
            and len(self._pending) > 1
            and self._pending[1].speech_start - utterance.speech_end < SAME_TURN
        )
        ends_turn = len(self._pending) == 1 or (utterance.ends_turn and not resumed)
        self._chunks += spoken
        self._finalise(len(self._chunks), ends_turn=ends_turn)
        self._pending.popleft()
        for _ in range(utterance.flushes):
            self._emit(Flushed(resumed))
        if ends_turn:
            self._end(utterance.speech_end)
        self.notice_speech()

    def _finalise(self, count: int, *, ends_turn: bool) -> None:
        phrases = _phrases(self._chunks[:count])
        del self._chunks[:count]
        if phrases:
            self._start(phrases[0].start)
        if phrases or self._shown:
            self._emit(Transcript("final", phrases, ends_turn, self._pending[0].replayed))
        self._shown = False

    def _start(self, offset: int) -> None:
        if not self._speaking:
            self._speaking = True
            self._emit(SpeechStarted(offset))

    def _end(self, offset: int) -> None:
        if self._speaking:
            self._speaking = False
            self._emit(SpeechEnded(offset))


def _within(segment: Segment, result: Result, utterance: Pending) -> Segment:
    """Estimated times spread over the silence around the speech; the VAD knows better."""
    if not segment.words:
        return _clamp(segment, utterance.speech_start, utterance.speech_end)
    words = tuple(_clamp(word, result.start, result.end) for word in segment.words)
    return _clamp(segment, result.start, result.end).model_copy(update={"words": words})


def _clamp(timed: _Timed, first: int, last: int) -> _Timed:
    start = min(max(timed.start, first), last)
    return timed.model_copy(update={"start": start, "end": min(max(timed.end, start), last)})


def _phrases(spoken: Sequence[_Spoken]) -> tuple[Phrase, ...]:
    phrases = []
    for voice, run in itertools.groupby(spoken, key=lambda pair: pair[0]):
        segments = [segment for _, segment in run]
        if text := join_text(segments):
            words = tuple(word for segment in segments for word in segment.words or ())
            phrases.append(Phrase(voice, text, segments[0].start, segments[-1].end, words))
    return tuple(phrases)
