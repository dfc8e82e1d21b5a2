"""Decides what may be kept, whatever the source, and hands it to the writer."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from ...core.audio import Pcm, to_samples, to_seconds
from ...core.transcript import Gap, Span, Spans, Speaker, TrackKey, Utterance
from ...room.participants import is_set
from ..store.schema import Attendance, Cause, Ended, LiveModel, Missed, Said, Switch
from .takes import TrackBlock
from .writer import DiskWriter

OPT_OUT_ATTRIBUTE = "vibeasr.opt_out"

ECHO_TAIL = to_samples(1.5)
"""How long after it was spoken a word can still sound on another track."""
_CLEANED_TAIL = to_samples(30)
"""A cleaned take runs on this long after the last echo, so that each turn is not a file."""
_SLACK_S = 0.1


class Recorder:
    """Passes audio and words to the disk, except during a pause or an opt-out.

    It remembers which audio it withheld, so that words which arrive later are withheld too.

    Args:
        clock: The meeting's time in seconds, or None if played files set the time.
    """

    def __init__(self, writer: DiskWriter, clock: Callable[[], float | None]) -> None:
        self.paused = False
        self._writer = writer
        self._clock = clock
        self._names: dict[str, str] = {}
        self._opted_out: set[str] = set()
        self._withheld: dict[TrackKey, list[Span]] = defaultdict(list)
        self._withheld_to = -ECHO_TAIL
        self._cleaned_to: dict[TrackKey, int] = {}
        self._model: str | None = None
        self._heard_to_s = 0.0

    @property
    def now_s(self) -> float:
        now_s = self._clock()
        return self._heard_to_s if now_s is None else round(now_s, 3)

    def at_s(self, wall_time: float) -> float:
        """Convert a `time.time()` to the meeting's clock."""
        return self.now_s - (time.time() - wall_time)

    def set_paused(self, paused: bool) -> None:
        self.paused = paused
        self._switch(paused, "paused", None)

    def present(self, speaker: Speaker) -> None:
        """Note that someone is here, with their present name and attributes."""
        identity, name = speaker.identity, speaker.name
        if (known := self._names.get(identity)) != name:
            self._names[identity] = name
            change: Literal["joined", "renamed"] = "joined" if known is None else "renamed"
            self._writer.add_record(
                Attendance(type=change, at_s=self.now_s, identity=identity, name=name)
            )
        opted_out = is_set(speaker, OPT_OUT_ATTRIBUTE)
        if opted_out != (identity in self._opted_out):
            self._opted_out ^= {identity}
            self._switch(opted_out, "opted_out", identity)

    def absent(self, identity: str) -> None:
        if (name := self._names.pop(identity, None)) is not None:
            self._writer.add_record(
                Attendance(type="left", at_s=self.now_s, identity=identity, name=name)
            )

    def use_model(self, name: str | None) -> None:
        if name not in (None, self._model):
            self._model = name
            self._writer.add_record(LiveModel(name=name))

    def add_audio(
        self, block: TrackBlock, without_echo: Pcm | None = None, *, allowed: bool = True
    ) -> None:
        """Record a block. `without_echo` is given if it differs."""
        end = block.offset + len(block.pcm)
        self._heard_to_s = max(self._heard_to_s, to_seconds(end))
        if not allowed or self.paused or block.track.identity in self._opted_out:
            self._withhold(block.track, block.offset, end)
            return
        if without_echo is None:
            without_echo = block.pcm
        elif block.offset < self._withheld_to + ECHO_TAIL:
            # The echo may be of words that are not to be kept.
            block = replace(block, pcm=without_echo)
        else:
            self._cleaned_to[block.track] = end + _CLEANED_TAIL
        self._writer.add_audio(block)
        if block.offset < self._cleaned_to.get(block.track, 0):
            self._writer.add_audio(replace(block, pcm=without_echo, cleaned=True))

    def add_final(self, final: Utterance) -> None:
        """Journal a final. One that was partly withheld becomes a gap, for the final pass."""
        slack_s = min(_SLACK_S, final.span.duration_s / 2)
        withheld = Spans(self._withheld[final.track])
        if withheld.within(final.start_s + slack_s, final.end_s - slack_s):
            reason = "the recording stopped or resumed in mid-speech"
            self.add_gap(Gap(final.speaker, *final.span, final.track_id, reason))
        elif final.text:
            self._writer.add_record(Said.of(final))

    def add_gap(self, gap: Gap) -> None:
        """Journal the parts of a gap that were not withheld."""
        for start_s, end_s in Spans(self._withheld[gap.track]).outside(*gap.span):
            self._writer.add_record(Missed.of(replace(gap, start_s=start_s, end_s=end_s)))

    async def aclose(self) -> None:
        self._writer.add_record(Ended(at_s=self.now_s))
        await self._writer.aclose()

    def _withhold(self, track: TrackKey, start: int, end: int) -> None:
        self._withheld_to = max(self._withheld_to, end)
        spans, start_s = self._withheld[track], to_seconds(start)
        if spans and start_s <= spans[-1].end_s + _SLACK_S:
            start_s = min(start_s, spans.pop().start_s)
        spans.append(Span(start_s, to_seconds(end)))

    def _switch(self, stopped: bool, cause: Cause, identity: str | None) -> None:
        change: Literal["stopped", "resumed"] = "stopped" if stopped else "resumed"
        self._writer.add_record(
            Switch(type=change, at_s=self.now_s, cause=cause, identity=identity)
        )
