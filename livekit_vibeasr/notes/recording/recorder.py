"""Decides what may be kept, whatever the source, and hands it to the writer."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Literal

from ...core.audio import Pcm, to_samples, to_seconds
from ...core.transcript import Gap, Span, Spans, Speaker, TrackKey, Utterance
from ...room.consent import OptOuts
from ..store.schema import Attendance, Cause, Ended, LiveModel, Missed, Record, Said, Switch, Typed
from .attributes import KeptAttributes
from .callers import is_alias
from .takes import TrackBlock
from .writer import DiskWriter

ECHO_TAIL = to_samples(1.5)
"""How long after it was spoken a word can still sound on another track."""
_CLEANED_TAIL = to_samples(30)
"""A cleaned take runs on this long after the last echo, so that each turn is not a file."""
_SLACK_S = 0.1

RESUMED_LATE = "the recording resumed late, as the network had delayed their audio"


class Recorder:
    """Passes audio and words to the disk, except during a pause or an opt-out.

    It remembers which audio it withheld, so that words which arrive later are withheld too.

    Args:
        clock: The meeting's time in seconds, or None if played files set the time.
        alias: Gives the identity under which a participant is stored.
        opt_outs: A listener's, which an assistant obeys too.
        attributes: Which of a participant's attributes to journal. By default, none.
        late_s: How late someone is heard. What they said during a pause may come after it.
    """

    def __init__(
        self,
        writer: DiskWriter,
        clock: Callable[[], float | None],
        alias: Callable[[str], str] | None = None,
        opt_outs: OptOuts | None = None,
        attributes: KeptAttributes | None = None,
        late_s: Callable[[str], float] | None = None,
    ) -> None:
        self.paused = False
        self._resumed_s = -math.inf
        self._late_until_s: dict[TrackKey, float] = {}
        self._late_s = late_s or (lambda _: 0.0)
        self.opt_outs = OptOuts(lambda: self.now_s, self._late_s) if opt_outs is None else opt_outs
        self.opt_outs.on("changed", self._journal_opt_out)
        self._writer = writer
        self._clock = clock
        self._here: dict[str, Attendance] = {}
        self._attributes = attributes or KeptAttributes()
        self._alias = alias
        self._known: set[str] = set()
        self._journalled_as_out: set[str] = set()
        self._out_under_alias: set[str] = set()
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

    def take_over(self, owed: Iterable[Record], attendees: Iterable[str]) -> None:
        """Go on with another bot's journal, starting with the records that it could not write."""
        for record in (*owed, Ended(type="returned", at_s=self.now_s)):
            self._writer.add_record(record)
        self._known.update(attendees)

    def keep_out(self, identities: Iterable[str]) -> None:
        """Take over opt-outs. One under a caller's alias applies once that caller is present."""
        for identity in identities:
            if is_alias(identity):
                self._out_under_alias.add(identity)
            else:
                self.opt_outs.switch(identity, True)

    def set_paused(self, holders: Collection[str]) -> None:
        if self.paused and not holders:
            self._resumed_s = self.now_s
        self.paused = bool(holders)
        self._switch(self.paused, "paused", None, tuple(sorted(holders)) or None)

    def present(self, speaker: Speaker) -> None:
        """Note that someone is here, with their present name and attributes."""
        identity, name = speaker.identity, speaker.name
        known, kept = self._here.get(identity), self._attributes.of(speaker) or None
        if known is None or (known.name, known.attributes) != (name, kept):
            change: Literal["joined", "renamed"] = "joined" if known is None else "renamed"
            self._here[identity] = Attendance(
                type=change, at_s=self.now_s, identity=identity, name=name, attributes=kept
            )
            self._journal(self._here[identity])
        self._known.add(identity)
        if (alias := (self._alias or str)(identity)) in self._out_under_alias:
            self._out_under_alias.remove(alias)
            self.opt_outs.switch(identity, True)
        self.opt_outs.follow_attribute(speaker)
        self._journal_opt_out(identity)

    def knows(self, identity: str) -> bool:
        """Whether someone has been present, and so is an attendee."""
        return identity in self._known

    def absent(self, identity: str) -> None:
        self.opt_outs.disconnected(identity)
        if known := self._here.pop(identity, None):
            left = Attendance(type="left", at_s=self.now_s, identity=identity, name=known.name)
            self._journal(left)

    def use_model(self, name: str | None) -> None:
        if name not in (None, self._model):
            self._model = name
            self._journal(LiveModel(name=name))

    def add_audio(
        self, block: TrackBlock, without_echo: Pcm | None = None, *, allowed: bool = True
    ) -> None:
        """Record a block. `without_echo` is given if it differs."""
        end, identity = block.offset + len(block.pcm), block.track.identity
        self._heard_to_s = max(self._heard_to_s, to_seconds(end))
        if not allowed or self.paused or identity in self.opt_outs:
            self._withhold(block.track, block.offset, end)
            return
        if self._may_predate_resume(identity):
            self._withhold(block.track, block.offset, end)
            self._report_late(block.track, to_seconds(block.offset))
            return
        if without_echo is None:
            without_echo = block.pcm
        elif block.offset < self._withheld_to + ECHO_TAIL:
            # The echo may be of words that are not to be kept.
            block = replace(block, pcm=without_echo)
        else:
            self._cleaned_to[block.track] = end + _CLEANED_TAIL
        self._save(block)
        if block.offset < self._cleaned_to.get(block.track, 0):
            self._save(replace(block, pcm=without_echo, cleaned=True))

    def add_final(self, final: Utterance, *, allowed: bool = True) -> None:
        """Journal a final. One that was partly withheld becomes a gap, for the final pass."""
        slack_s = min(_SLACK_S, final.span.duration_s / 2)
        withheld = Spans(self._withheld[final.track])
        if not allowed or withheld.within(final.start_s + slack_s, final.end_s - slack_s):
            reason = "the recording stopped or resumed in mid-speech"
            self.add_gap(Gap(final.speaker, *final.span, final.track_id, reason))
        elif final.text:
            self._journal(Said.of(final))

    def add_gap(self, gap: Gap) -> None:
        """Journal the parts of a gap that were not withheld."""
        for start_s, end_s in Spans(self._withheld[gap.track]).outside(*gap.span):
            self._journal(Missed.of(replace(gap, start_s=start_s, end_s=end_s)))

    def add_outage(self, gap: Gap) -> None:
        """Journal a stretch that was not heard, in place of any that began at the same time."""
        self._journal(Missed.of(replace(gap, audio_lost=True)))

    def add_typed(self, identity: str, text: str) -> None:
        if self.knows(identity) and not (self.paused or identity in self.opt_outs):
            self._journal(Typed(at_s=self.now_s, identity=identity, text=text))

    async def aclose(self) -> None:
        self.opt_outs.off("changed", self._journal_opt_out)
        self._journal(Ended(at_s=self.now_s))
        await self._writer.aclose()

    def _may_predate_resume(self, identity: str) -> bool:
        """Whether delayed audio may have been said before a pause or an opt-out ended."""
        was_paused = self.now_s - self._late_s(identity) < self._resumed_s
        return was_paused or self.opt_outs.may_predate_opt_in(identity)

    def _report_late(self, track: TrackKey, start_s: float) -> None:
        """The delay is an upper bound, so some of what is withheld may have been said later."""
        if start_s >= self._late_until_s.get(track, 0.0):
            end_s = self._late_until_s[track] = start_s + self._late_s(track.identity)
            speaker = Speaker(track.identity, track.identity)
            self.add_outage(Gap(speaker, start_s, end_s, track.id, RESUMED_LATE))

    def _journal(self, record: Record) -> None:
        if self._alias and (identity := getattr(record, "identity", None)):
            record = record.model_copy(update={"identity": self._alias(identity)})
        self._writer.add_record(record)

    def _save(self, block: TrackBlock) -> None:
        if self._alias and (alias := self._alias(block.track.identity)) != block.track.identity:
            block = replace(block, track=TrackKey(alias, block.track.id))
        self._writer.add_audio(block)

    def _withhold(self, track: TrackKey, start: int, end: int) -> None:
        self._withheld_to = max(self._withheld_to, end)
        spans, start_s = self._withheld[track], to_seconds(start)
        if spans and start_s <= spans[-1].end_s + _SLACK_S:
            start_s = min(start_s, spans.pop().start_s)
        spans.append(Span(start_s, to_seconds(end)))

    def _journal_opt_out(self, identity: str) -> None:
        if (identity in self.opt_outs) != (identity in self._journalled_as_out):
            self._journalled_as_out ^= {identity}
            self._switch(identity in self.opt_outs, "opted_out", identity)

    def _switch(
        self, stopped: bool, cause: Cause, identity: str | None, by: tuple[str, ...] | None = None
    ) -> None:
        change: Literal["stopped", "resumed"] = "stopped" if stopped else "resumed"
        self._journal(Switch(type=change, at_s=self.now_s, cause=cause, identity=identity, by=by))
