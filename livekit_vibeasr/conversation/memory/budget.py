"""Measures what an LLM is sent, and cuts it to a number of tokens. Every cut leaves a mark."""

import json
import math
from collections.abc import Sequence

from livekit.agents import Agent, llm

from ...core.text import estimate_tokens

MIN_CONTEXT_TOKENS = 2048

TRIM_TO = 0.75
"""Trimming in steps keeps the prompt's start, and so the LLM's cache, valid in between."""

MARKS_TOKENS = 80
"""The most that the marks around the summary take."""

_REPLY_SHARE = 1 / 8
"""The part of the LLM's context that is kept free for its reply."""
_TURN_SHARE = 1 / 10
"""The part of the room that is kept free for the turn being answered."""
_NOTE_SHARE, _MAX_NOTE_TOKENS, _MIN_NOTE_TOKENS = 1 / 5, 1000, 150
_MIN_ROOM_TOKENS = 512
_NO_ROOM = "the instructions and tools leave no room for the conversation: raise context_tokens"

_FRAME_TOKENS = 5
"""What a chat template puts around each message."""

_CUT = " [… left out …] "
_MIN_ITEM_TOKENS = 30


class Budget:
    """Shares out a request's tokens. `Conversation` describes the arguments.

    Attributes:
        history: The most that a request holds of what came before the turn being answered.
        window: As much of that as the LLM's context has room for. It holds the latest lines and
            two notes: the summary, and the result of a search.
    """

    def __init__(self, history_chars: int, context_tokens: int | None) -> None:
        if not history_chars > 0:
            raise ValueError("history_chars must be positive")
        if context_tokens is not None and not context_tokens >= MIN_CONTEXT_TOKENS:
            raise ValueError(f"context_tokens must be {MIN_CONTEXT_TOKENS} or more")
        self.history = self.window = int(min(history_chars / 3, 1e9))
        self._context_tokens = context_tokens
        self._tools: list[llm.Tool | llm.Toolset] = []
        self._tool_tokens = 0

    @property
    def for_note(self) -> int:
        return min(int(_NOTE_SHARE * self.window), _MAX_NOTE_TOKENS)

    @property
    def for_summary(self) -> int:
        return self.for_note - MARKS_TOKENS

    @property
    def for_lines(self) -> int:
        return self.window - 2 * self.for_note

    @property
    def has_room_for_notes(self) -> bool:
        return self.for_note >= _MIN_NOTE_TOKENS

    def check(self, agent: Agent, session_tools: Sequence[llm.Tool | llm.Toolset]) -> None:
        """Raise a `ValueError` if an agent's instructions and tools leave too little room."""
        instructions = llm.ChatMessage(role="system", content=[str(agent.instructions)])
        self.measure([instructions], [*session_tools, *agent.tools])

    def measure(
        self, items: Sequence[llm.ChatItem], tools: Sequence[llm.Tool | llm.Toolset]
    ) -> float:
        """Return the tokens that the instructions and tools leave, and size the window to them.

        Raises:
            ValueError: They leave too few.
        """
        if self._context_tokens is None:
            return math.inf
        if list(tools) != self._tools:  # Their schemas are slow to build.
            self._tools, self._tool_tokens = list(tools), tool_tokens(tools)
        room = int(self._context_tokens * (1 - _REPLY_SHARE)) - self._tool_tokens
        room -= sum(item_tokens(item) for item in items if _is_instruction(item))
        if room < _MIN_ROOM_TOKENS:
            raise ValueError(_NO_ROOM)
        self.window = min(self.history, int(room * (1 - _TURN_SHARE)))
        return room


def count_tokens(text: str) -> int:
    """Many models spend a whole token on each digit, and a tool's result may be mostly digits."""
    data = text.encode(errors="replace")
    digits = len(data) - len(data.translate(None, b"0123456789"))
    return estimate_tokens(text) + 2 * digits // 3


def item_tokens(item: llm.ChatItem) -> int:
    if item.type == "message":
        return _FRAME_TOKENS + count_tokens(item.raw_text_content or "")
    if item.type == "function_call":
        return 2 * _FRAME_TOKENS + count_tokens(item.name + item.arguments)
    if item.type == "function_call_output":
        return 2 * _FRAME_TOKENS + count_tokens(item.output)
    return 0


def total_tokens(items: Sequence[llm.ChatItem]) -> int:
    return sum(map(item_tokens, items))


def tool_tokens(tools: Sequence[llm.Tool | llm.Toolset]) -> int:
    schemas = llm.ToolContext(list(tools)).parse_function_tools("openai", strict=False)
    return count_tokens(json.dumps(schemas, ensure_ascii=False, default=str))


def dialogue(items: Sequence[llm.ChatItem]) -> list[llm.ChatItem]:
    """Return what was said and done: the items that may be trimmed, unlike instructions."""
    return [item for item in items if not _is_instruction(item)]


def with_dialogue(
    items: Sequence[llm.ChatItem], kept: Sequence[llm.ChatItem]
) -> list[llm.ChatItem]:
    """Return the instructions among `items` and the `kept` forms of the rest, in their order."""
    forms = {item.id: item for item in kept}
    return [forms.get(i.id, i) for i in items if i.id in forms or _is_instruction(i)]


def cut_middle(text: str, max_tokens: int) -> str:
    """Keep as much of a text's start and end as fits."""
    cut, half = text, len(text) // 2
    while half and (size := count_tokens(cut)) > max_tokens:
        half = max(0, min(half - 1, half * max_tokens // size))
        # Half of an escaped quote would end a quoted line early.
        cut = text[:half].rstrip("\\") + _CUT + text[len(text) - half :].lstrip('\\"')
    return cut


def cut_largest(items: Sequence[llm.ChatItem], room: float) -> list[llm.ChatItem]:
    """Keep every item, and cut the largest to one size, so that together they fit.

    Raises:
        ValueError: There is too little room for that.
    """
    sizes = sorted(map(item_tokens, items))
    for place, size in enumerate(sizes):
        if size > (share := room / (len(sizes) - place)):
            if share < _MIN_ITEM_TOKENS:
                raise ValueError(_NO_ROOM)
            return [_cut_item(item, share) for item in items]
        room -= size
    return list(items)


def newest_fitting(items: Sequence[llm.ChatItem], room: float) -> list[llm.ChatItem]:
    """Return the last items that fit. One long item is cut, so as not to push out all others."""
    kept: list[llm.ChatItem] = []
    largest = max(room / 2, _MIN_ITEM_TOKENS)
    for item in reversed(items):
        item = _cut_item(item, largest)
        if (room := room - item_tokens(item)) < 0:
            break
        kept.append(item)
    while kept and kept[-1].type in ("function_call", "function_call_output"):
        kept.pop()  # An LLM's server refuses a tool's result without the turn that led to it.
    return kept[::-1]


def _is_instruction(item: llm.ChatItem) -> bool:
    return item.type == "message" and item.role in ("system", "developer")


def _cut_item(item: llm.ChatItem, max_tokens: float) -> llm.ChatItem:
    if item_tokens(item) <= max_tokens:
        return item
    room = int(max_tokens) - 2 * _FRAME_TOKENS
    if item.type == "message":
        others = [part for part in item.content if not isinstance(part, str)]
        text = cut_middle(item.raw_text_content or "", room)
        return item.model_copy(update={"content": [text, *others]})
    if item.type == "function_call_output":
        return item.model_copy(update={"output": cut_middle(item.output, room)})
    return item.model_copy(update={"arguments": '{"left_out": true}'})
