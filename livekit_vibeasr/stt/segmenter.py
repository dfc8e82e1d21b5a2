"""Cuts a stream into utterances. The cuts depend on the audio alone, never on timing."""

from collections.abc import Callable

import numpy as np

from ..core.audio import SAMPLE_RATE, Pcm, Tape, quietest_point, to_samples
from .outbox import Outbox, Pending

PAUSE_S = 0.2
PAUSE = to_samples(PAUSE_S)
PRE_ROLL = to_samples(0.3)
LOOK_BACK = to_samples(3.0)
"""How long a VAD may take to confirm that speech has started."""

STANDS_OUT = 100
"""20 dB. What Silero half takes for speech in music is within 10 dB of the music before it."""

CUT_AT_PAUSE = to_samples(20)
LONGEST = to_samples(30)
CUT_AT_QUIETEST = (to_samples(28), LONGEST)


class Segmenter:
    """Moves speech from the stream to the outbox, and leaves the silence out.

    Args:
        closed: Called with each utterance once it has all its audio.
    """

    def __init__(self, outbox: Outbox, endpoint_s: float, closed: Callable[[Pending], None]):
        self.current: Pending | None = None
        self._outbox = outbox
        self.endpoint = to_samples(endpoint_s)
        self._closed = closed
        self._unsent = Tape()

    @property
    def end(self) -> int:
        return self._unsent.end

    def append(self, pcm: Pcm) -> None:
        self._unsent.append(pcm)

    def jump(self, offset: int) -> None:
        """Go on from a later offset, after a flush."""
        self._unsent = Tape(offset)

    def stands_out(self, start: int, end: int) -> bool:
        """Whether a sound is far louder than the second before its pre-roll."""
        before = self._unsent.read(start - PRE_ROLL - SAMPLE_RATE, start - PRE_ROLL)
        return _power(self._unsent.read(start, end)) > STANDS_OUT * _power(before)

    def speech(self, start: int, end: int) -> None:
        """Note that `[start, end)` is speech."""
        current = self.current
        if current and self._is_due(current):
            self._close(current, ends_turn=False)
        if self.current:
            self.current.paused = False
            self.current.speech_end = end
        elif end > self._unsent.start:  # The server refuses an utterance without audio.
            self._open(start - PRE_ROLL, start, end)

    def silent_since(self, offset: int) -> None:
        if self.current:
            self.current.speech_end = max(offset, self.current.speech_start)

    def advance(self, position: int) -> None:
        """Act on everything before `position`, which the VAD has judged."""
        current = self.current
        if current is None:
            self._unsent.forget_before(position - LOOK_BACK)
            return
        silence = position - current.speech_end
        if silence < PAUSE:
            self._follow_speech(current, position)
        elif not current.paused:
            self._send(current, position)
            current.paused = True
        if silence >= self.endpoint:
            self._close(current, ends_turn=True)

    def pass_all(self) -> None:
        """Without a VAD, everything is sent. Only a flush or a full outbox cuts it."""
        if self.current and self.current.lost != self._outbox.full:
            self.cut()
        current = self.current or self._open(0, 0, self.end)
        current.speech_end = self.end
        self._send(current, self.end)

    def flush(self) -> None:
        if self.current and not self.current.paused:
            self._send(self.current, self.end)
        self.cut()

    def cut(self) -> None:
        """End the utterance with the audio that it has. The rest is still to be judged."""
        if self.current:
            self._close(self.current, ends_turn=True)

    def _is_due(self, current: Pending) -> bool:
        """A monologue is cut at a pause, and a lost one as soon as there is room for the rest."""
        if current.lost:
            return not self._outbox.full
        return current.paused and len(current.tape) >= CUT_AT_PAUSE

    def _follow_speech(self, current: Pending, position: int) -> None:
        """In a monologue without pauses, hold the last seconds back to choose a cut in them."""
        earliest, latest = (current.tape.start + length for length in CUT_AT_QUIETEST)
        self._send(current, min(position, earliest))
        if position >= latest:
            # The margin leaves the next utterance some speech, even if this is the last word.
            held = self._unsent.read(earliest, latest - 2 * PAUSE)
            cut = earliest + quietest_point(held, PAUSE // 2)
            self._send(current, cut)
            speech_end, current.speech_end = current.speech_end, cut
            self._close(current, ends_turn=False)
            self._send(self._open(cut, cut, speech_end), position)

    def _open(self, start: int, speech_start: int, speech_end: int) -> Pending:
        self._unsent.forget_before(start)
        start = self._unsent.start
        self.current = self._outbox.open(start, max(start, speech_start))
        self.current.speech_end = max(start, speech_end)
        return self.current

    def _send(self, current: Pending, end: int) -> None:
        current.tape.append(self._unsent.read(self._unsent.start, end))
        self._unsent.forget_before(end)
        if current.lost:
            current.tape.forget_before(end)

    def _close(self, current: Pending, *, ends_turn: bool) -> None:
        current.closed, current.ends_turn = True, ends_turn
        self.current = None
        self._closed(current)


def _power(pcm: Pcm) -> float:
    return float(np.square(pcm, dtype=np.float64).sum()) / max(1, len(pcm))
