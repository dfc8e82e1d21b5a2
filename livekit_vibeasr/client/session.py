"""One stream's state machine. It has no I/O, clock or task, and alone holds the replay buffer.

Invariants:

1. Each stretch of speech ends exactly once, as a final or as a `Gap`. Only a stretch that is cut
   by a full buffer, or on part of which the model fails or writes nothing, ends in parts, and
   then each part ends once.
2. An utterance's audio is kept until the server has answered for it, so that a new connection can
   replay it. So are the last seconds of answered speech, if the model hears them as context.
   The server holds nothing else that matters.
3. Utterances are sent and answered in order, so an answer is always for the oldest.
4. Each flush gets one `Flushed`, after the finals of all the speech before it.
5. The buffer is bounded. When it is full the oldest speech is kept, and new speech is a gap.
6. Whatever the server answers, speech ends with words or as a `Gap`, by the rule in
   `core/coverage.py`. Where a result has no words, those of an earlier result stand.

Transitions of an utterance:

    state      input                         next        output
    ---------  ----------------------------  ----------  ------------------------------
    (none)     speech, with room             open        SpeechStarted; Audio is sent
    (none)     speech, with a full buffer    dropping
    dropping   its boundary, or room again   (ended)     Gap
    open       a pause                       open        Preflight is sent
    open       an interim or a preflight     open        Revision
    open       its boundary                  closed      Commit is sent
    any        a chunk                       the same    Revision; its audio is let go
    closed     its final                     (ended)     Gap for any wordless speech; Revision,
                                                         Flushed, SpeechEnded
    any        a new connection              the same    the context and its audio are sent again
    oldest     the model fails on it twice   (ended)     Gap
    any        `abandon`                     (ended)     Gap

Without a VAD the whole stream is one open utterance, and the server's chunks give the finals.
Positions are sample offsets on the stream's clock.
"""

import itertools
import math
from collections import deque
from dataclasses import dataclass, field

from ..core.audio import Tape, to_samples, to_seconds
from ..core.coverage import EarlierWords
from ..core.endpointing import FORCED_CUT_S, Boundary, TurnEvidence, turn_ends_in_s
from ..core.protocol import (
    MAX_UNACKED_SAMPLES,
    Ack,
    Audio,
    Commit,
    Drain,
    ModelInfo,
    Preflight,
    Ready,
    Result,
    ServerMessage,
    SpeechRanges,
)
from ..core.transcript import NO_WORDS, Spans, Speaker
from ..core.voices import VoiceTracker
from .assembler import TranscriptAssembler
from .events import Connected, Event, Flushed, Usage
from .speech import SpeechAudio

MIN_PACKET_SAMPLES = to_samples(0.1)
MAX_PACKET_SAMPLES = to_samples(1.0)
MAX_COMMITS_AHEAD = 32
OVERDUE_SAMPLES = to_samples(2.0)
"""The server acknowledges every second of audio, so twice that is owed an answer."""

MAX_ENGINE_FAILURES = 2
"""After this many on one utterance, it is given up so that later ones get through."""

REPLAYED_AFTER_S = 3.0


@dataclass
class _Pending:
    """An utterance in the replay buffer. It is open until it has a `boundary`.

    Attributes:
        flushes: How many flushes its final answers.
        speech: When the VAD heard speech in it.
        doubt: The turn detector's, at the pause where `tape` ends.
    """

    id: int
    tape: Tape
    speech_start: int
    speech_end: int
    paused: bool = False
    boundary: Boundary | None = None
    closed_at_s: float = 0.0
    flushes: int = 0
    failures: int = 0
    replayed: bool = False
    speech: Spans = field(default_factory=Spans)
    doubt: float = 0.0
    words: EarlierWords = field(default_factory=EarlierWords)

    @property
    def speech_ranges(self) -> SpeechRanges:
        return tuple((to_samples(start_s), to_samples(end_s)) for start_s, end_s in self.speech)


@dataclass
class _Cursor:
    """How far one connection has got in the replay buffer. A new one starts from the oldest.

    Attributes:
        begun: The id of the latest utterance that it has sent any of, up to `offset`.
        leaving: It is to begin no more utterances.
        context_id: The answered utterance under whose id it sends the context, to be ignored.
        context: What is still to be sent of that.
    """

    begun: int = -1
    offset: int = 0
    committed: int = -1
    preflighted_at: int = -1
    num_sent: int = 0
    num_acked: int = 0
    leaving: bool = False
    context_id: int | None = None
    context: deque[Audio | Commit] = field(default_factory=deque)


class StreamSession:
    """Takes speech and the server's messages. Gives messages to send, and events to report.

    Args:
        backlog_s: The size of the replay buffer.
        continuous: There is no VAD.
    """

    def __init__(
        self, speaker: Speaker, track_id: str, *, backlog_s: float, continuous: bool
    ) -> None:
        self._events: list[Event] = []
        self._text = TranscriptAssembler(speaker, track_id, self._events.append)
        self._limit = to_samples(backlog_s)
        self._continuous = continuous
        self._pending: deque[_Pending] = deque()
        self._dropping: range | None = None
        self._ids = itertools.count()
        self._cursor = _Cursor()
        self._model: ModelInfo | None = None
        self._context = Tape()
        self._context_id = 0
        self._language: str | None = None
        self._heard_to = 0

    @property
    def is_idle(self) -> bool:
        """Whether all the speech so far has ended."""
        return not self._pending

    @property
    def num_buffered(self) -> int:
        return sum(len(utterance.tape) for utterance in self._pending)

    @property
    def awaits_answer(self) -> bool:
        """Whether the server owes this connection a final or an acknowledgement."""
        cursor = self._cursor
        committed = bool(self._pending) and self._pending[0].id <= cursor.committed
        return committed or cursor.num_sent - cursor.num_acked >= OVERDUE_SAMPLES

    @property
    def should_reconnect(self) -> bool:
        """Whether this connection is leaving, and has no final to wait for."""
        waits = bool(self._pending) and self._pending[0].id <= self._cursor.begun
        return self._cursor.leaving and (self._continuous or not waits)

    def take_events(self) -> list[Event]:
        events = self._events.copy()
        self._events.clear()
        return events

    def set_speaker(self, speaker: Speaker) -> None:
        self._text.speaker = speaker

    def hear(self, audio: SpeechAudio, now_s: float) -> None:
        if self._continuous and (utterance := self._open) and self._is_full:
            utterance.boundary, utterance.closed_at_s = "flush", now_s
        if self._dropping is not None and not self._is_full:
            self._stop_dropping()
        if utterance := self._open or self._begin(audio):
            utterance.tape.append(audio.pcm)
            if len(audio.pcm):
                utterance.doubt = 0.0
            utterance.speech_end = max(utterance.speech_start, audio.speech_end)
            utterance.paused = audio.paused
            if not self._continuous:
                start_s = to_seconds(utterance.speech_start)
                utterance.speech = Spans(
                    audio.speech.within(start_s, to_seconds(utterance.tape.end))
                )
            utterance.boundary, utterance.closed_at_s = audio.boundary, now_s
            self._notice_speech()
        elif self._dropping is not None:
            end = min(audio.speech_end, audio.offset + len(audio.pcm))
            self._dropping = range(self._dropping.start, max(self._dropping.start, end))
            if audio.boundary:
                self._stop_dropping()

    def advance(self, position: int) -> None:
        """Note how far the VAD has got, since `hear` is given no silence."""
        self._heard_to = position

    def note_doubt(self, position: int, doubt: float) -> None:
        """Take the turn detector's verdict on the pause at `position`, unless it is too late."""
        for utterance in self._pending:
            if utterance.tape.end == position:
                utterance.doubt = doubt

    def flush(self) -> None:
        """Note a flush. All the speech before it has had its boundary."""
        if self._pending:
            self._pending[-1].flushes += 1
        else:
            self._events.append(Flushed())

    def connected(
        self, ready: Ready, voices: VoiceTracker | None, now_s: float, language: str | None = None
    ) -> None:
        """Start over on a new connection. `voices` is given for a shared microphone."""
        self._cursor, self._model, self._language = _Cursor(), ready.model, language
        self._replay_context(ready.model)
        for utterance in self._pending:
            if utterance.boundary and now_s - utterance.closed_at_s > REPLAYED_AFTER_S:
                utterance.replayed = True
        self._text.connected(ready, voices)
        self._events.append(Connected(ready.model))

    def leave(self) -> None:
        """Finish what this connection has begun, and keep the rest for the next."""
        self._cursor.leaving = True

    def next_message(self) -> Audio | Preflight | Commit | None:
        cursor = self._cursor
        if cursor.context:
            return cursor.context.popleft()
        ahead = itertools.islice(self._pending, MAX_COMMITS_AHEAD)
        utterance = next((each for each in ahead if each.id > cursor.committed), None)
        if utterance is None or (cursor.leaving and utterance.id > cursor.begun):
            return None
        if utterance.id > cursor.begun:
            cursor.begun, cursor.offset = utterance.id, utterance.tape.start
        unsent = utterance.tape.end - cursor.offset
        if unsent >= MIN_PACKET_SAMPLES or (unsent and (utterance.paused or utterance.boundary)):
            return self._next_audio(utterance, min(unsent, MAX_PACKET_SAMPLES))
        if utterance.boundary:
            cursor.committed = utterance.id
            return Commit(utterance=utterance.id, speech=utterance.speech_ranges)
        if utterance.paused and cursor.preflighted_at != cursor.offset:
            cursor.preflighted_at = cursor.offset
            return Preflight(utterance=utterance.id, speech=utterance.speech_ranges)
        return None

    def receive(self, message: ServerMessage) -> None:
        """Raises `ValueError`, and changes nothing, if the message makes no sense."""
        match message:
            case Ack(samples=samples):
                self._cursor.num_acked = samples
            case Drain():
                self.leave()
            case Result(utterance=utterance) if utterance != self._cursor.context_id:
                self._take_result(message)

    def engine_failed(self) -> None:
        """Note that the model failed on the oldest audio, which has ended the connection."""
        self._context = Tape()  # It may be what the model failed on.
        if not self._pending:
            return
        oldest, longest = self._pending[0], to_samples(FORCED_CUT_S[1])
        oldest.failures += 1
        if oldest.failures < MAX_ENGINE_FAILURES:
            return
        reason = "the model failed on it"
        if self._continuous and len(oldest.tape) > longest:
            # This one utterance holds the whole backlog, so give up only its first part.
            start, oldest.failures = oldest.tape.start, 0
            self._text.add_chunk([], start, replayed=oldest.replayed)
            oldest.tape.forget_before(start + longest)
            self._text.gap(start, oldest.tape.start, reason)
        else:
            self._give_up(reason)

    def abandon(self, reason: str, unjudged: range = range(0)) -> None:
        """Report as gaps all the speech that has no final, and the audio that no VAD has heard."""
        while self._pending:
            self._give_up(reason)
        if self._dropping is not None:
            self._stop_dropping()
        if unjudged:
            self._text.gap(unjudged.start, unjudged.stop, reason)

    @property
    def _open(self) -> _Pending | None:
        return self._pending[-1] if self._pending and not self._pending[-1].boundary else None

    @property
    def _is_full(self) -> bool:
        return self.num_buffered >= self._limit

    def _begin(self, audio: SpeechAudio) -> _Pending | None:
        """Open an utterance, unless there is no room or this is only the silence after a gap."""
        if self._dropping is not None or not len(audio.pcm) or audio.speech_end <= audio.offset:
            return None
        start = max(audio.offset, audio.speech_start)
        if self._is_full:
            self._dropping = range(start, start)
            return None
        self._pending.append(_Pending(next(self._ids), Tape(audio.offset), start, start))
        return self._pending[-1]

    def _stop_dropping(self) -> None:
        assert self._dropping is not None
        reason = "too much speech was already waiting for the model server"
        self._text.gap(self._dropping.start, self._dropping.stop, reason)
        self._dropping = None

    def _notice_speech(self) -> None:
        if self._pending and not self._continuous:
            self._text.start_speech(self._pending[0].speech_start)

    def _replay_context(self, model: ModelInfo) -> None:
        tape, cursor = self._context, self._cursor
        if model.context_samples and len(tape):
            cursor.context_id, cursor.num_sent = self._context_id, len(tape)
            cursor.context += (
                Audio(self._context_id, start, tape.read(start, start + MAX_PACKET_SAMPLES))
                for start in range(tape.start, tape.end, MAX_PACKET_SAMPLES)
            )
            cursor.context.append(Commit(utterance=self._context_id))

    def _keep_as_context(self, utterance: _Pending) -> None:
        limit = min(self._model.context_samples if self._model else 0, MAX_UNACKED_SAMPLES)
        tape = utterance.tape
        self._context.append(tape.read(tape.end - limit, tape.end))
        self._context.forget_before(self._context.end - limit)
        self._context_id = utterance.id

    def _next_audio(self, utterance: _Pending, num_samples: int) -> Audio | None:
        cursor = self._cursor
        if cursor.num_sent + num_samples - cursor.num_acked > MAX_UNACKED_SAMPLES:
            return None
        start = cursor.offset
        cursor.offset += num_samples
        cursor.num_sent += num_samples
        return Audio(utterance.id, start, utterance.tape.read(start, cursor.offset))

    def _take_result(self, result: Result) -> None:
        if not self._pending or result.utterance != self._pending[0].id:
            raise ValueError(f"utterance {result.utterance} was answered out of turn")
        utterance = self._pending[0]
        if not 0 <= result.start <= result.end <= utterance.tape.end:
            raise ValueError(f"the answer to utterance {result.utterance} is for other audio")
        if result.kind == "final" and utterance.id > self._cursor.committed:
            raise ValueError(f"utterance {result.utterance} got a final before it had ended")
        # Without a VAD, only timed words show where there is speech.
        by_words = self._continuous and self._model and self._model.word_times
        result = utterance.words.complete(result, None if by_words else utterance.speech)
        spoken = self._text.attribute(result, utterance.speech_start, utterance.speech_end)
        if result.kind == "final":
            for start_s, end_s in utterance.words.lost(utterance.speech, (s for _, s in spoken)):
                self._text.gap(to_samples(start_s), to_samples(end_s), NO_WORDS)
            if spoken:
                self._keep_as_context(utterance)
            self._text.extend(spoken)
            self._end_oldest()
        elif result.kind == "chunk":
            # A commit must follow some audio, also after a reconnect, so one sample stays.
            utterance.tape.forget_before(min(result.end, utterance.tape.end - 1))
            utterance.failures = 0
            self._text.add_chunk(spoken, utterance.tape.start, replayed=utterance.replayed)
        elif not utterance.boundary:
            at_pause = utterance.paused and result.end == utterance.tape.end
            stands = result.kind == "preflight" and at_pause and spoken
            self._text.revise("preflight" if stands else "interim", spoken, utterance.replayed)
        if result.kind in ("chunk", "final"):
            self._events.append(Usage(to_seconds(result.end - result.start)))

    def _give_up(self, reason: str) -> None:
        oldest = self._pending[0]
        self._text.gap(max(oldest.speech_start, oldest.tape.start), oldest.tape.end, reason)
        self._end_oldest()

    def _end_oldest(self) -> None:
        utterance = self._pending.popleft()
        silence = self._pending[0].speech_start - utterance.speech_end if self._pending else None
        evidence = TurnEvidence(
            utterance.boundary or "flush",
            resumed_after_s=None if silence is None else to_seconds(silence),
            silence_s=to_seconds(max(0, self._heard_to - utterance.speech_end)),
            text=self._text.settled_text,
            language=self._language,
            doubt=utterance.doubt,
        )
        ends_turn = turn_ends_in_s(evidence) < math.inf
        self._text.finalise(evidence, replayed=utterance.replayed)
        self._events += [Flushed(resumed=not ends_turn)] * utterance.flushes
        if ends_turn:
            self._text.end_speech(utterance.speech_end)
        self._notice_speech()
