"""Asks an LLM for notes: in one request if the meeting fits, or else in parts, then reconciled."""

import itertools
import logging
import math
import os
from collections.abc import Sequence
from typing import Any

from livekit.agents.llm import LLM

from ...core.text import estimate_tokens
from .asking import Asker, SendLess, reason_for
from .checks import Checker
from .labels import choose_language
from .model import FailedPart, Line, Minutes
from .notebook import Note, Notebook
from .prompt import PartReply, Prompt, PromptBuilder, line_row, without_filler

logger = logging.getLogger(__name__)

DEFAULT_CONTEXT_TOKENS = 8192
MIN_CONTEXT_TOKENS = 2048
MAX_FAILURES_IN_A_ROW = 3

_MAX_REPLY_TOKENS = 8192
_MIN_ROOM_TOKENS = 250
"""If a request with this much data fails, its length was not the cause."""

_MAX_BLOCKS = 12
"""Comparing each pair of this many blocks of notes takes 66 requests."""

_OVERLAP_LINES = 4
"""A part begins with the end of the one before, so that no question is cut from its answer."""


async def summarize(
    minutes: Minutes,
    llm: LLM[Any],
    *,
    language: str | None = None,
    style: str | None = None,
    agenda: str | None = None,
    context_tokens: int | None = None,
) -> Minutes:
    """Add an overview, decisions, action items, open questions and topics.

    They replace any earlier notes but those that people entered. The LLM's failures are reported
    in `failed_parts` and `unreconciled`, and never raised.

    Args:
        language: What to write in, such as "German". By default, the meeting's language.
        style: A further instruction, such as "Terse, for engineers."
        context_tokens: The model's context. Defaults to `VIBEASR_LLM_CONTEXT`, or 8,192.

    Raises:
        ValueError: The context is too small.
    """
    prompts = PromptBuilder(minutes.title, agenda, language, style)
    summarizer = _Summarizer(minutes, Asker(llm), prompts, context_size(context_tokens))
    await summarizer.run()
    return minutes.model_copy(
        update={
            "llm": llm.model,
            "language": choose_language(language, ()) if language else minutes.language,
            "rejected": dict(summarizer.notebook.rejected),
            "failed_parts": tuple(summarizer.failed),
            "unreconciled": summarizer.unreconciled,
            **summarizer.notebook.sections(),
        }
    )


def context_size(setting: int | None) -> int:
    """Return the context that is set here or in the environment, or raise ValueError."""
    given = os.environ.get("VIBEASR_LLM_CONTEXT", "").strip() if setting is None else str(setting)
    if not given:
        return DEFAULT_CONTEXT_TOKENS
    if not given.isdecimal() or int(given) < MIN_CONTEXT_TOKENS:
        raise ValueError(
            f"the LLM's context (VIBEASR_LLM_CONTEXT) must be a number of tokens, "
            f"{MIN_CONTEXT_TOKENS} or more, and not {given!r}"
        )
    return int(given)


class _Summarizer:
    """Makes the requests for one meeting, and makes them smaller when the server needs that.

    `_room` is how many tokens of lines or notes a request may carry.
    """

    def __init__(
        self, minutes: Minutes, asker: Asker, prompts: PromptBuilder, context_tokens: int
    ) -> None:
        self.notebook = Notebook(minutes)
        self.failed: list[FailedPart] = []
        self.unreconciled: str | None = None
        self._minutes, self._asker, self._prompts = minutes, asker, prompts
        self._lines = list(without_filler(minutes.lines))
        self._sizes = [estimate_tokens(line_row(line)) for line in self._lines]
        for_reply = min(context_tokens * 3 // 8, _MAX_REPLY_TOKENS)
        for_rules = estimate_tokens(prompts.part([], []).text)
        self._full_room = max(context_tokens - for_reply - for_rules, _MIN_ROOM_TOKENS)
        self._room = self._full_room
        self._failures = 0
        self._is_in_parts = False

    async def run(self) -> None:
        start = 0
        while start < len(self._lines) and self._failures < MAX_FAILURES_IN_A_ROW:
            start = await self._take_notes(start)
        if start < len(self._lines):
            self._give_up(start, len(self._lines), self.failed[-1].reason)
        if not (self._is_in_parts and self.notebook.standing):
            return
        if self._failures >= MAX_FAILURES_IN_A_ROW:
            self.unreconciled = self.failed[-1].reason
            return
        try:
            await self._reconcile()
            await self._outline()
        except Exception as error:  # Plugins raise more than APIError.
            self.unreconciled = reason_for(error)
            logger.warning("The notes were not reconciled: %s", _for_log(error))

    async def _take_notes(self, start: int) -> int:
        """Ask about the lines from `start`, and return where the next request begins."""
        prompt, shown, end = self._next_request(start)
        try:
            reply = await self._asker.ask(prompt)
        except Exception as error:
            if self._make_smaller(error, sum(self._sizes[start:end]) if end > start + 1 else 0):
                return start
            logger.warning("Part of the meeting has no notes: %s", _for_log(error))
            self._failures += 1
            self._give_up(start, end, reason_for(error))
            return end
        self._failures = 0
        self._is_in_parts = prompt.schema is PartReply
        self.notebook.add(reply, Checker(shown, self._minutes.attendees))
        return end

    def _next_request(self, start: int) -> tuple[Prompt, Sequence[Line], int]:
        """Return a prompt, the lines in it, and the index after the last."""
        lines, sizes = self._lines, self._sizes
        if start == 0 and sum(sizes) <= self._room:
            return self._prompts.whole(lines), lines, len(lines)
        spare = self._room // 10
        overlap = _num_fitting(sizes[:start][-_OVERLAP_LINES:][::-1], spare)
        questions = [e.item.text for e in reversed(self.notebook.standing) if e.kind == "question"]
        questions = questions[: _num_fitting([*map(estimate_tokens, questions)], spare)]
        room = self._room - sum(sizes[start - overlap : start])
        room -= sum(map(estimate_tokens, questions))
        # Divide what is left evenly, so that the last part is not a stub.
        left = sum(sizes[start:])
        share = min(room, left // math.ceil(left / room) + spare)
        end = start + max(1, _num_fitting(sizes[start:], share))
        shown = lines[start - overlap : end]
        return self._prompts.part(shown, reversed(questions)), shown, end

    def _make_smaller(self, error: Exception, size: int) -> bool:
        """Cut the room after a request of `size` failed, unless that cannot help."""
        if not isinstance(error, SendLess):
            return False
        if min(size, self._room) <= _MIN_ROOM_TOKENS:
            self._room = self._full_room
            return False
        self._room = max(min(size, self._room) * 3 // 5, _MIN_ROOM_TOKENS)
        return True

    async def _reconcile(self) -> None:
        """Show the LLM all the notes. If they do not fit, show it each pair of blocks of them."""
        while True:
            notes = self.notebook.standing
            blocks = _blocks(notes, self._room if _size(notes) <= self._room else self._room // 2)
            if len(blocks) > _MAX_BLOCKS:
                raise SendLess("the LLM's context is too small to compare all the notes")
            pairs = [a + b for a, b in itertools.combinations(blocks, 2)] or blocks
            try:
                for pair in pairs:
                    notes = [note for note in pair if not note.successor]
                    if len(notes) > 1:
                        reply = await self._asker.ask(self._prompts.changes(_rows(notes)))
                        self.notebook.apply(reply, notes)
                return
            except SendLess as error:
                if not self._make_smaller(error, _size(notes)):
                    raise

    async def _outline(self) -> None:
        """If the notes that stand do not fit, an even sample of them stands for the meeting."""
        while True:
            notes = self.notebook.standing
            notes = [note for note in notes if note.kind in ("decision", "point")] or notes
            notes = notes[:: math.ceil(_size(notes) / self._room)]
            try:
                reply = await self._asker.ask(self._prompts.outline(_rows(notes)))
                return self.notebook.outline(reply, notes)
            except SendLess as error:
                if not self._make_smaller(error, _size(notes)):
                    raise

    def _give_up(self, start: int, end: int, reason: str) -> None:
        """The failed part takes in the filler that was left out around its lines."""
        first = self._lines[start].number if start else 1
        last = self._lines[end].number - 1 if end < len(self._lines) else len(self._minutes.lines)
        before = self.failed[-1] if self.failed else None
        if before and (before.last_line, before.reason) == (first - 1, reason):
            first = self.failed.pop().first_line
        self.failed.append(FailedPart(first_line=first, last_line=last, reason=reason))


def _num_fitting(sizes: Sequence[int], room: int) -> int:
    return sum(total <= room for total in itertools.accumulate(sizes))


def _rows(notes: Sequence[Note]) -> list[str]:
    return [note.row(number) for number, note in enumerate(notes, 1)]


def _size(notes: Sequence[Note]) -> int:
    return sum(map(estimate_tokens, _rows(notes)))


def _blocks(notes: list[Note], room: int) -> list[list[Note]]:
    blocks = []
    while notes:
        count = max(1, _num_fitting([*map(estimate_tokens, _rows(notes))], room))
        blocks.append(notes[:count])
        notes = notes[count:]
    return blocks


def _for_log(error: Exception) -> str:
    return f"{reason_for(error)} ({type(error).__name__})"
