"""Keeps the words of whoever opts out away from the LLM, wherever a chat context still has them.

Barred are their lines up to the end of their opt-out, and the replies and tool calls made for them.
So is all that the agent had begun to say or do before they opted out, since it may quote them.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple

from livekit.agents import llm

from ...core.transcript import Speaker
from ...room.consent import OptOuts

SEARCH_TOOL = "search_transcript"
OPTED_OUT = "[Someone has opted out. Their words are left out, as are earlier replies.]"

_TAG = "vibeasr"


class _Origin(NamedTuple):
    """Where a chat item came from. It travels in the item's `extra`, and no LLM is sent it.

    Attributes:
        owner: The identity that said it, or for whom the agent said or did it.
        epoch: For the agent's items, how many people had been forgotten when the reply began.
    """

    owner: str
    at_s: float
    epoch: int | None


class ConsentFilter:
    """Tags chat items as they are made, and later picks out those that an opt-out bars."""

    def __init__(self, opt_outs: OptOuts) -> None:
        self._opt_outs = opt_outs
        self._epoch = 0
        self._reply_epoch = ContextVar[int]("reply_epoch")

    def reply_began(self) -> None:
        """Call it where a reply is created, so that the reply's tasks inherit the value."""
        self._reply_epoch.set(self._epoch)

    def bar_earlier_replies(self) -> None:
        self._epoch += 1

    def tag(
        self, item: llm.ChatMessage | llm.FunctionCall, person: Speaker | None, at_s: float
    ) -> None:
        by_person = item.type == "message" and item.role == "user"
        epoch = None if by_person else self._reply_epoch.get(self._epoch)
        item.extra[_TAG] = _Origin(person.identity if person else "", at_s, epoch)

    def bars(self, item: llm.ChatItem) -> bool:
        if (origin := _origin(item)) is None:
            return False
        return self._may_quote(origin) or origin.at_s < self._opt_outs.until_s(origin.owner)

    def permitted(
        self,
        items: Sequence[llm.ChatItem],
        turn: Sequence[llm.ChatItem] = (),
        asker: Speaker | None = None,
    ) -> list[llm.ChatItem]:
        """Return the items that are not barred.

        The asker's own items in the `turn` being answered stay: someone who has opted out can
        still ask, and an LLM that did not see its tool call would make it again.
        """
        if not self._opt_outs:
            return list(items)
        own = {
            item.id
            for item in turn
            if asker and (origin := _origin(item)) and origin.owner == asker.identity
        }
        kept: list[llm.ChatItem] = []
        calls: dict[str, llm.ChatItem] = {}
        for item in items:
            source = item
            if item.type == "function_call":
                calls[item.call_id] = item
            elif item.type == "function_call_output":
                source = calls.get(item.call_id, item)
            if source.id in own:
                kept.append(self._without_quotes(item, source))
            elif not self.bars(source):
                kept.append(item)
        return kept

    def _without_quotes(self, item: llm.ChatItem, call: llm.ChatItem) -> llm.ChatItem:
        is_search = item.type == "function_call_output" and item.name == SEARCH_TOOL
        if is_search and (origin := _origin(call)) and self._may_quote(origin):
            return item.model_copy(update={"output": OPTED_OUT})
        return item

    def _may_quote(self, origin: _Origin) -> bool:
        return origin.epoch is not None and origin.epoch < self._epoch


def _origin(item: llm.ChatItem) -> _Origin | None:
    origin = getattr(item, "extra", {}).get(_TAG)
    return origin if isinstance(origin, _Origin) else None
