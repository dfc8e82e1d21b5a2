"""The audio that has no final yet, and what a connection sends of it next."""

import itertools
from collections import deque
from dataclasses import dataclass

from ..core.audio import Tape, to_samples
from ..core.protocol import MAX_UNACKED_SAMPLES, Audio, Commit, Preflight

MIN_PACKET_SAMPLES = to_samples(0.1)
MAX_PACKET_SAMPLES = to_samples(1.0)
MAX_COMMITS_AHEAD = 32
OVERDUE_SAMPLES = to_samples(2.0)
"""The server acknowledges every second of audio, so twice that is owed an answer."""


@dataclass
class Pending:
    """An utterance from its first sample until its final.

    Attributes:
        paused: The speaker has been silent since just before the end of `tape`.
        closed: No more audio will be added.
        flushes: How many flushes its final answers.
        lost: The backlog was full, so it will be reported as a gap and never sent.
    """

    id: int
    tape: Tape
    speech_start: int
    speech_end: int
    paused: bool = False
    closed: bool = False
    closed_at: float = 0.0
    ends_turn: bool = True
    flushes: int = 0
    failures: int = 0
    replayed: bool = False
    lost: bool = False


class Outbox:
    """Utterances in order. Past `limit` samples new ones are lost, so the oldest survive."""

    def __init__(self, limit: int) -> None:
        self.pending: deque[Pending] = deque()
        self._limit = limit
        self._ids = itertools.count()

    @property
    def num_samples(self) -> int:
        return sum(len(utterance.tape) for utterance in self.pending)

    @property
    def full(self) -> bool:
        return self.num_samples >= self._limit

    def open(self, start: int, speech_start: int) -> Pending:
        utterance = Pending(next(self._ids), Tape(start), speech_start, speech_start)
        utterance.lost = self.full
        if not utterance.lost:
            self.pending.append(utterance)
        return utterance


class Cursor:
    """One connection's place in the outbox. A new connection starts over, which is the replay."""

    def __init__(self, outbox: Outbox) -> None:
        self.acked = 0
        self.leaving = False
        self._pending = outbox.pending
        self._sent = 0
        self._begun = -1
        self._committed = -1
        self._offset = 0
        self._preflighted = -1

    @property
    def idle(self) -> bool:
        """Whether everything begun on this connection has its final."""
        return not self._pending or self._pending[0].id > self._begun

    @property
    def awaits_answer(self) -> bool:
        committed = bool(self._pending) and self._pending[0].id <= self._committed
        return committed or self._sent - self.acked >= OVERDUE_SAMPLES

    def next(self) -> Audio | Preflight | Commit | None:
        ahead = itertools.islice(self._pending, MAX_COMMITS_AHEAD)
        utterance = next((each for each in ahead if each.id > self._committed), None)
        if utterance is None:
            return None
        if utterance.id > self._begun:
            if self.leaving:
                return None
            self._begun, self._offset = utterance.id, utterance.tape.start
        unsent = utterance.tape.end - self._offset
        if unsent >= MIN_PACKET_SAMPLES or (unsent and (utterance.paused or utterance.closed)):
            return self._audio(utterance, min(unsent, MAX_PACKET_SAMPLES))
        if utterance.closed:
            self._committed = utterance.id
            return Commit(utterance=utterance.id)
        if utterance.paused and self._preflighted != self._offset:
            self._preflighted = self._offset
            return Preflight(utterance=utterance.id)
        return None

    def _audio(self, utterance: Pending, num_samples: int) -> Audio | None:
        if self._sent + num_samples - self.acked > MAX_UNACKED_SAMPLES:
            return None
        start = self._offset
        self._offset += num_samples
        self._sent += num_samples
        return Audio(utterance.id, start, utterance.tape.read(start, self._offset))
