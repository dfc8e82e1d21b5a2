"""Keeps each sender's chat messages in order. Their streams open in order, but end in any."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

WAIT_S = 1.0
"""The longest that a message waits for an earlier one, whose sender may never end it."""


class MessageOrder:
    """Orders the tasks that each read one message, by when they began."""

    def __init__(self) -> None:
        self._latest: dict[str, asyncio.Task[Any] | None] = {}

    @contextlib.asynccontextmanager
    async def reading(self, identity: str) -> AsyncIterator[None]:
        """End after the sender's earlier task. Enter it first, and act on the message after it."""
        earlier, own = self._latest.get(identity), asyncio.current_task()
        self._latest[identity] = own
        try:
            yield
            if earlier and not earlier.done():
                await asyncio.wait([earlier], timeout=WAIT_S)
        finally:
            if self._latest.get(identity) is own:
                del self._latest[identity]
