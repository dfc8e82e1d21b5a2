"""Puts the turns that get no answer before the LLM, and bounds what it is sent."""

from collections import deque

from livekit.agents import Agent, llm

_TRIM_TO = 0.75
"""Trimming in steps keeps the prompt's start, and so the LLM's cache, valid in between."""

_MAX_PENDING = 500


class History:
    def __init__(self, max_chars: int) -> None:
        self._max_chars = max_chars
        self._pending: deque[llm.ChatMessage] = deque(maxlen=_MAX_PENDING)

    def add(self, line: str) -> llm.ChatMessage:
        self._pending.append(llm.ChatMessage(role="user", content=[line]))
        return self._pending[-1]

    async def update(self, agent: Agent) -> None:
        """Never suspends, so nothing that the session adds meanwhile is overwritten."""
        too_long = sum(map(_size, agent.chat_ctx.items)) > self._max_chars
        if not (self._pending or too_long):
            return
        context = agent.chat_ctx.copy()
        context.insert(list(self._pending))
        self._pending.clear()
        if sum(map(_size, context.items)) > self._max_chars:
            context = self._trimmed(context)
        await agent.update_chat_ctx(context, exclude_invalid_function_calls=False)

    def _trimmed(self, context: llm.ChatContext) -> llm.ChatContext:
        room, count = _TRIM_TO * self._max_chars, 0
        for item in reversed(context.items):
            room -= _size(item)
            if room < 0:
                break
            count += 1
        kept = {item.id for item in context.copy().truncate(max_items=count).items}
        return llm.ChatContext([i for i in context.items if i.id in kept or _is_instruction(i)])


def _is_instruction(item: llm.ChatItem) -> bool:
    return item.type == "message" and item.role in ("system", "developer")


def _size(item: llm.ChatItem) -> int:
    if item.type == "message":
        return 0 if _is_instruction(item) else len(item.raw_text_content or "")
    if item.type == "function_call":
        return len(item.name) + len(item.arguments)
    return len(item.output) if item.type == "function_call_output" else 0
