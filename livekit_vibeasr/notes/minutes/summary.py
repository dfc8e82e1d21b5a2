"""Asks an LLM for notes on each part of the transcript, and keeps those that pass the checks."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from livekit.agents.llm import LLM

from ...core.text import word_keys
from . import prompt
from .asking import Asker, may_be_too_long, reason_for
from .checks import Checker, Rejected
from .model import SECTIONS, FailedPart, Fault, Item, Line, Minutes

logger = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 3
_CARRIED = 12
_REVISABLE = ("decisions", "action_items", "open_questions")


async def summarize(
    minutes: Minutes,
    llm: LLM[Any],
    *,
    language: str | None = None,
    style: str | None = None,
    agenda: str | None = None,
) -> Minutes:
    """Add a summary, topics, decisions, action items and open questions, in place of any before.

    The LLM's failures are reported in `failed_parts` and never raised.

    Args:
        language: What to write in, such as "German". By default, the meeting's language.
        style: A further instruction, such as "Terse, for engineers."
    """
    parts = list(prompt.parts(minutes.lines))
    request = prompt.PromptBuilder(minutes.title, agenda, language, style, in_parts=len(parts) > 1)
    notes = _Notes(minutes, llm, request)
    for part in parts:
        await notes.cover(part)
    await notes.merge_summary(minutes.lines)
    return minutes.model_copy(
        update={
            "llm": llm.model,
            "rejected": dict(notes.rejected),
            "failed_parts": tuple(notes.failed),
            **{section: tuple(items.values()) for section, items in notes.items.items()},
        }
    )


class _Notes:
    """Collects the LLM's checked items, and its failures, part by part."""

    def __init__(self, minutes: Minutes, llm: LLM[Any], request: prompt.PromptBuilder) -> None:
        self.items: dict[str, dict[object, Item]] = {section: {} for section in SECTIONS}
        self.rejected: Counter[Fault] = Counter()
        self.failed: list[FailedPart] = []
        self._attendees = minutes.attendees
        self._asker = Asker(llm)
        self._request = request
        self._standing: list[tuple[str, object]] = []
        self._failures = 0

    async def cover(self, lines: Sequence[Line], *, may_halve: bool = True) -> None:
        if self._failures >= MAX_FAILURES_IN_A_ROW:
            return self._give_up(lines, self.failed[-1].reason)
        earlier = self._standing[-_CARRIED:]
        messages = self._request.messages(lines, [self.items[s][key] for s, key in earlier])
        try:
            reply = await self._asker.ask(messages)
        except Exception as error:  # Plugins raise more than APIError.
            if may_halve and len(lines) > 1 and may_be_too_long(error):
                self._request = replace(self._request, in_parts=True)
                await self.cover(lines[: len(lines) // 2], may_halve=False)
                return await self.cover(lines[len(lines) // 2 :], may_halve=False)
            # An LLM that answers at all may do better on the next part.
            self._failures = 0 if may_be_too_long(error) else self._failures + 1
            return self._give_up(lines, reason_for(error))
        self._failures = 0
        self._take(reply, Checker(lines, self._attendees), earlier)

    async def merge_summary(self, lines: Sequence[Line]) -> None:
        """Have the parts' sentences written as one summary. Where that fails, they stay."""
        sentences = list(self.items["summary"].values())
        if len(sentences) <= prompt.SUMMARY_SENTENCES or not self._request.in_parts:
            return
        self.items["summary"] = {}
        quoted = {item.line for item in sentences}
        for part in prompt.parts([line for line in lines if line.number in quoted]):
            notes = [item for item in sentences if part[0].number <= item.line <= part[-1].number]
            for item in await self._merged(part, notes) or notes:
                self._add("summary", item)

    async def _merged(self, lines: Sequence[Line], notes: list[Item]) -> list[Item]:
        if self._failures >= MAX_FAILURES_IN_A_ROW:
            return []
        checker = Checker(lines, self._attendees)
        try:
            reply = await self._asker.ask(self._request.messages(lines, notes=notes))
            return [checker.item(entry) for entry in reply.get("summary", ())]
        except Exception as error:
            cause = "a sentence failed its check" if isinstance(error, Rejected) else None
            logger.warning("The parts' summaries were not merged: %s", cause or reason_for(error))
            return []

    def _take(
        self, reply: dict[str, list[object]], checker: Checker, earlier: list[tuple[str, object]]
    ) -> None:
        for section in ("revised", *SECTIONS):
            for entry in reply.get(section, ()):
                try:
                    if section == "revised":
                        self._revise(entry, checker, earlier)
                    else:
                        self._add(section, checker.item(entry))
                except Rejected as rejection:
                    self.rejected[rejection.fault] += 1

    def _add(self, section: str, item: Item) -> None:
        # A topic is listed once. A decision in the same words may be a return to an old one.
        key = (*word_keys(item.text), item.owner, None if section == "topics" else item.line)
        if key not in self.items[section]:
            self.items[section][key] = item
            if section in _REVISABLE:
                self._standing.append((section, key))

    def _revise(self, entry: object, checker: Checker, earlier: list[tuple[str, object]]) -> None:
        number = entry.get("earlier") if isinstance(entry, dict) else None
        if not isinstance(number, int) or not 1 <= number <= len(earlier):
            raise Rejected("malformed")
        section, key = earlier[number - 1]
        update = {"revised": checker.citation(entry)}
        self.items[section][key] = self.items[section][key].model_copy(update=update)

    def _give_up(self, lines: Sequence[Line], reason: str) -> None:
        first, last = lines[0].number, lines[-1].number
        logger.warning("The minutes have no notes on lines %d to %d: %s", first, last, reason)
        before = self.failed[-1] if self.failed else None
        if before and (before.last_line, before.reason) == (first - 1, reason):
            first = self.failed.pop().first_line
        self.failed.append(FailedPart(first_line=first, last_line=last, reason=reason))
