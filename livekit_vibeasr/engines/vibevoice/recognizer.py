"""One live stream: its committed context, the tail decoded beside it, and context restarts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...core.audio import Waveform
from ...core.protocol import Open, Segment
from ..base import Counters, Decoded, Priority
from .decoder import Item, count_positions
from .labels import LabelParser
from .sequence import MARKERS_PER_WINDOW, MAX_CHUNK_TOKENS, Geometry, Sequencer

# The longest sequences that the models were trained on: 8 minutes.
MAX_WINDOWS = 163
MAX_POSITIONS = 8192

RESTART_FROM = 0.85
"""From this share of either limit, the context restarts at the next pause. A restart loses the
speaker labels, so it comes late, but this leaves about a minute in which to find a pause."""

LOOP_TOKENS = 48
MIN_REPEATS = 3
"""A repetition is a loop only if it reaches both. People repeat themselves too, but a chunk of
lively conversation has only about 18 tokens."""


@dataclass(frozen=True)
class _Context:
    """The state after some windows. It is immutable, so decoding a tail cannot disturb it."""

    parser: LabelParser
    history: tuple[Item, ...] = ()
    num_windows: int = 0
    loops_cut: int = 0


class VibeVoiceRecognizer:
    """Holds a stream's committed context, and the one that its latest tail would leave."""

    def __init__(
        self, sequencer: Sequencer, geometry: Geometry, counters: Counters, options: Open
    ) -> None:
        self.window_samples = geometry.window_samples
        self._sequencer = sequencer
        self._geometry = geometry
        self._counters = counters
        self._keeps_context = options.keeps_context
        self._context = _Context(LabelParser())
        self._after_tail: _Context | None = None
        self.set_keyterms(options.keyterms)

    def set_keyterms(self, keyterms: Sequence[str]) -> None:
        self._prompt = self._sequencer.vocabulary.prompt(keyterms)

    async def commit_window(self, window: Waveform) -> Decoded:
        covered = range(self._geometry.chunk_samples)
        context, segments = await self._read(self._context, window, covered, Priority.FINAL)
        self._commit(context)
        self._restart_if_due(at_pause=not segments)
        return Decoded(segments, len(covered))

    async def decode_tail(self, tail: Waveform, priority: Priority) -> Decoded:
        context, segments = self._context, list[Segment]()
        for covered, window in self._geometry.windows(tail):
            context, more = await self._read(context, window, covered, priority)
            segments += more
        self._after_tail = context
        return Decoded(tuple(segments), len(tail))

    def finish(self) -> None:
        context = self._after_tail or self._context
        self._commit(replace(context, parser=context.parser.interrupted()))
        if self._keeps_context:
            self._restart_if_due(at_pause=True)
        else:
            self._start_afresh()

    def close(self) -> None:
        self._start_afresh()

    async def _read(
        self, context: _Context, window: Waveform, covered: range, priority: Priority
    ) -> tuple[_Context, tuple[Segment, ...]]:
        history = context.history or self._prompt
        chunk = await self._sequencer.read(history, window, priority, until=loop_period)
        tokens = cut_loop(chunk.tokens, MAX_CHUNK_TOKENS)
        looped = tokens != chunk.tokens
        parser, segments = context.parser.feed(self._sequencer.vocabulary.to_bytes(tokens), covered)
        after = _Context(
            parser.interrupted() if looped else parser,
            self._sequencer.history_after(replace(chunk, tokens=tokens)),
            context.num_windows + 1,
            context.loops_cut + looped,
        )
        return after, segments

    def _commit(self, context: _Context) -> None:
        self._counters.loops_cut += context.loops_cut - self._context.loops_cut
        self._context, self._after_tail = context, None

    def _restart_if_due(self, *, at_pause: bool) -> None:
        windows, positions = self._context.num_windows, count_positions(self._context.history)
        # The longest tail must always fit, so that no tail has to span two contexts.
        spare = math.ceil(self._geometry.window_frames / self._geometry.chunk_frames)
        longest = self._geometry.window_frames + MARKERS_PER_WINDOW + MAX_CHUNK_TOKENS
        is_full = windows + spare > MAX_WINDOWS or positions + spare * longest > MAX_POSITIONS
        is_old = max(windows / MAX_WINDOWS, positions / MAX_POSITIONS) >= RESTART_FROM
        if is_full or (is_old and at_pause):
            self._counters.context_restarts += 1
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._context, self._after_tail = (
            _Context(LabelParser(self._context.parser.context + 1)),
            None,
        )
        self._sequencer.release()


def loop_period(tokens: Sequence[int]) -> int | None:
    """Return the length of the phrase that the tokens end by looping on, if they do."""
    if len(tokens) < LOOP_TOKENS:
        return None
    for period in range(1, len(tokens) // MIN_REPEATS + 1):
        run = tokens[-max(LOOP_TOKENS, MIN_REPEATS * period) :]
        if run[period:] == run[:-period]:
            return period
    return None


def cut_loop(tokens: tuple[int, ...], max_tokens: int) -> tuple[int, ...]:
    """Keep a loop's phrase once. Of output that ran to the cap in another way, keep the start."""
    period = loop_period(tokens)
    if period is None:
        return tokens[:LOOP_TOKENS] if len(tokens) >= max_tokens else tokens
    end = len(tokens)
    while end > period and tokens[end - 1] == tokens[end - 1 - period]:
        end -= 1
    return tokens[:end]
