"""Turns the server's segments into utterances. Every live `Utterance` is made here."""

import itertools
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from ..core.audio import to_seconds
from ..core.endpointing import TurnEvidence, is_too_long, turn_ends_in_s
from ..core.protocol import Ready, Result, Segment, Word, join_text
from ..core.text import ends_sentence
from ..core.transcript import Gap, Speaker, TimedWord, Utterance, UtteranceKind
from ..core.voices import Voice, VoiceTracker
from .events import Event, Revision, SpeechEnded, SpeechStarted

Attributed = tuple[Voice | None, Segment]
"""A segment, with its voice if the microphone is shared."""

_Timed = TypeVar("_Timed", Segment, Word)
_GOES_ON = TurnEvidence("length", resumed_after_s=0.0)
_connections = itertools.count()


class TranscriptAssembler:
    """Holds one microphone's text that is not final yet, and what has been shown of it.

    Its `StreamSession` tells it what happened. Positions are sample offsets.
    """

    def __init__(self, speaker: Speaker, track_id: str, emit: Callable[[Event], None]) -> None:
        self.speaker = speaker
        self._track_id = track_id
        self._emit = emit
        self._voices: VoiceTracker | None = None
        self._word_times = False
        self._first_context = 0
        self._settled: list[Attributed] = []
        self._shown: list[Utterance] = []
        self._speaking = False

    @property
    def settled_text(self) -> str:
        return join_text(segment for _, segment in self._settled)

    def connected(self, ready: Ready, voices: VoiceTracker | None) -> None:
        self._voices, self._word_times = voices, ready.model.word_times
        # Connections can share a tracker, and each numbers its contexts from 0.
        self._first_context = next(_connections) << 32
        if voices:
            voices.connected(ready)

    def attribute(self, result: Result, speech_start: int, speech_end: int) -> list[Attributed]:
        """Return a result's segments with their voices, and with times inside their audio."""
        # A model without word times spreads its estimates over the silence around the speech.
        bounds = (result.start, result.end) if self._word_times else (speech_start, speech_end)
        segments = [self._place(segment, *bounds) for segment in result.segments]
        if self._voices is None:
            return [(None, segment) for segment in segments]
        voices = self._voices.assign(segments, learn=result.kind in ("chunk", "final"))
        return list(zip(voices, segments, strict=True))

    def revise(self, kind: UtteranceKind, guess: Sequence[Attributed], replayed: bool) -> None:
        """Show the settled text, and a guess at the rest."""
        self._publish(kind, list(self._utterances([*self._settled, *guess], kind, replayed)))

    def extend(self, spoken: Sequence[Attributed]) -> None:
        """Add text that will not be revised."""
        self._settled += spoken

    def add_chunk(self, spoken: Sequence[Attributed], offset: int, *, replayed: bool) -> None:
        """Add a stream's text when there is no VAD, so that the text must show where finals go."""
        if not join_text(segment for _, segment in spoken):
            end = self._settled[-1][1].end if self._settled else offset
            self.finalise(TurnEvidence(), replayed=replayed)
            self.end_speech(end)
            return
        self.extend(spoken)
        voice, last = self._settled[-1]
        changes = [n + 1 for n, (other, _) in enumerate(self._settled) if other != voice]
        length_s = to_seconds(last.end - self._settled[0][1].start)
        if is_too_long(length_s, at_break=ends_sentence(last.text)):
            self.finalise(_GOES_ON, replayed=replayed)
        elif changes:
            self.finalise(_GOES_ON, replayed=replayed, count=changes[-1])
        self.revise("interim", [], replayed)

    def finalise(self, evidence: TurnEvidence, *, replayed: bool, count: int | None = None) -> None:
        """Make finals of the first `count` settled segments, or of them all."""
        finals = list(self._utterances(self._settled[:count], "final", replayed))
        del self._settled[:count]
        for index, final in enumerate(finals):
            wait_s = turn_ends_in_s(evidence if index == len(finals) - 1 else TurnEvidence("voice"))
            ends_turn = wait_s < math.inf
            finals[index] = replace(final, ends_turn=ends_turn, hold_s=wait_s if ends_turn else 0.0)
        self._publish("final", finals)

    def gap(self, start: int, end: int, reason: str) -> None:
        self._emit(Gap(self.speaker, to_seconds(start), to_seconds(end), self._track_id, reason))

    def start_speech(self, offset: int) -> None:
        self._start_speech_at(to_seconds(offset))

    def end_speech(self, offset: int) -> None:
        if self._speaking:
            self._speaking = False
            self._emit(SpeechEnded(to_seconds(offset)))

    def _start_speech_at(self, at_s: float) -> None:
        if not self._speaking:
            self._speaking = True
            self._emit(SpeechStarted(at_s))

    def _publish(self, kind: UtteranceKind, utterances: list[Utterance]) -> None:
        """An id stays with one speaker, because front ends never move a caption to another."""
        withdrawn = []
        for index, shown in enumerate(self._shown):
            if index < len(utterances) and utterances[index].speaker.id == shown.speaker.id:
                utterances[index] = replace(utterances[index], id=shown.id)
            else:
                withdrawn.append(replace(shown, text="", words=(), kind="interim"))
        self._shown = [] if kind == "final" else utterances
        if utterances:
            self._start_speech_at(utterances[0].start_s)
        if utterances or withdrawn:
            self._emit(Revision(kind, tuple(utterances), tuple(withdrawn)))

    def _utterances(
        self, spoken: Sequence[Attributed], kind: UtteranceKind, replayed: bool
    ) -> Iterator[Utterance]:
        for voice, run in itertools.groupby(spoken, key=lambda pair: pair[0]):
            segments = [segment for _, segment in run]
            if not (text := join_text(segments)):
                continue
            yield Utterance(
                id=f"UT_{uuid.uuid4().hex[:12]}",
                speaker=self.speaker.with_voice(voice.id, voice.name) if voice else self.speaker,
                text=text,
                start_s=to_seconds(segments[0].start),
                end_s=to_seconds(segments[-1].end),
                kind=kind,
                ends_turn=False,
                words=tuple(
                    TimedWord(
                        word.text, to_seconds(word.start), to_seconds(word.end), word.confidence
                    )
                    for segment in segments
                    for word in segment.words or ()
                ),
                track_id=self._track_id,
                replayed=replayed,
            )

    def _place(self, segment: Segment, first: int, last: int) -> Segment:
        words = segment.words and tuple(_clamp(word, first, last) for word in segment.words)
        context = self._first_context + segment.context
        return _clamp(segment, first, last).model_copy(update={"words": words, "context": context})


def _clamp(timed: _Timed, first: int, last: int) -> _Timed:
    start = min(max(timed.start, first), last)
    return timed.model_copy(update={"start": start, "end": min(max(timed.end, start), last)})
