"""Decides what may be kept, whatever the source, and hands it to the writer."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Literal

from ...core.audio import Pcm, to_samples, to_seconds
from ...core.transcript import Span, Spans, Speaker, Utterance
from ...room.participants import is_set
from ..folder.records import Cause, Ended, LiveModel, Missed, Presence, Said, Switch, Track
from .files import Block
from .writer import Writer

OPT_OUT_ATTRIBUTE = "vibeasr.opt_out"

ECHO_TAIL = to_samples(1.5)
"""How long after it was spoken a word can still sound on another track."""
_CLEANED_TAIL = to_samples(30)
"""A cleaned take runs on this long after the last echo, so that each turn is not a file."""
_SLACK_S = 0.1


class Recorder:
    """What is withheld is judged by the audio, so words that arrive late are withheld too.

    Args:
        clock: The meeting's time in seconds, or None where the audio keeps the time.
    """

    def __init__(self, writer: Writer, clock: Callable[[], float | None]) -> None:
        self.paused = False
        self._writer = writer
        self._clock = clock
        self._names: dict[str, str] = {}
        self._opted_out: set[str] = set()
        self._withheld: dict[Track, list[Span]] = defaultdict(list)
        self._withheld_to = -ECHO_TAIL
        self._cleaned_to: dict[Track, int] = {}
        self._model: str | None = None
        self._heard_to_s = 0.0

    @property
    def now_s(self) -> float:
        now_s = self._clock()
        return self._heard_to_s if now_s is None else round(now_s, 3)

    def at_s(self, wall_time: float) -> float:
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
                Presence(type=change, at_s=self.now_s, identity=identity, name=name)
            )
        opted_out = is_set(speaker, OPT_OUT_ATTRIBUTE)
        if opted_out != (identity in self._opted_out):
            self._opted_out ^= {identity}
            self._switch(opted_out, "opted_out", identity)

    def absent(self, identity: str) -> None:
        if (name := self._names.pop(identity, None)) is not None:
            self._writer.add_record(
                Presence(type="left", at_s=self.now_s, identity=identity, name=name)
            )

    def use_model(self, name: str | None) -> None:
        if name not in (None, self._model):
            self._model = name
            self._writer.add_record(LiveModel(name=name))

    def hear(self, block: Block, without_echo: Pcm | None = None, *, allowed: bool = True) -> None:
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
            block = Block(block.track, block.offset, without_echo, block.shared_mic)
        else:
            self._cleaned_to[block.track] = end + _CLEANED_TAIL
        self._writer.add_audio(block)
        if block.offset < self._cleaned_to.get(block.track, 0):
            self._writer.add_audio(
                Block(block.track, block.offset, without_echo, block.shared_mic, cleaned=True)
            )

    def say(self, utterance: Utterance, *, exact: bool = False) -> None:
        """Journal a final. One that was partly withheld is left to the offline pass."""
        speaker = utterance.speaker
        track = Track(speaker.identity, utterance.track_id)
        start_s, end_s = (round(max(0.0, at_s), 3) for at_s in (utterance.start_s, utterance.end_s))
        slack_s = min(_SLACK_S, (end_s - start_s) / 2)
        if Spans(self._withheld[track]).within(start_s + slack_s, end_s - slack_s):
            self.miss(track, start_s, end_s, "the recording stopped or resumed in mid-speech")
        elif utterance.text:
            said = Said(
                identity=track.identity,
                track_id=track.id,
                name=speaker.name,
                voice=speaker.voice,
                start_s=start_s,
                end_s=end_s,
                text=utterance.text,
                exact=exact,
            )
            self._writer.add_record(said)

    def miss(self, track: Track, start_s: float, end_s: float, reason: str) -> None:
        for low_s, high_s in Spans(self._withheld[track]).outside(start_s, end_s):
            missed = Missed(
                identity=track.identity,
                track_id=track.id,
                start_s=round(low_s, 3),
                end_s=round(high_s, 3),
                reason=reason,
            )
            self._writer.add_record(missed)

    async def aclose(self) -> None:
        self._writer.add_record(Ended(at_s=self.now_s))
        await self._writer.aclose()

    def _withhold(self, track: Track, start: int, end: int) -> None:
        self._withheld_to = max(self._withheld_to, end)
        spans, start_s = self._withheld[track], to_seconds(start)
        if spans and start_s <= spans[-1][1] + _SLACK_S:
            start_s = min(start_s, spans.pop()[0])
        spans.append(Span(start_s, to_seconds(end)))

    def _switch(self, stopped: bool, cause: Cause, identity: str | None) -> None:
        change: Literal["stopped", "resumed"] = "stopped" if stopped else "resumed"
        self._writer.add_record(
            Switch(type=change, at_s=self.now_s, cause=cause, identity=identity)
        )
