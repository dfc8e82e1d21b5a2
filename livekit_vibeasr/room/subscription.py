"""Utterances for one `async for`."""

import asyncio
from collections.abc import AsyncIterator

from ..core.transcript import Utterance

MAX_UNREAD = 10_000


class Subscription:
    """Queues one reader's utterances, and keeps only the latest unread revision of each."""

    def __init__(self) -> None:
        self._unread: dict[str, Utterance] = {}
        self._changed = asyncio.Event()
        self._closed = False
        self._overrun = False

    def put(self, utterance: Utterance) -> None:
        self._overrun |= len(self._unread) >= MAX_UNREAD
        if not self._overrun:
            self._unread.pop(utterance.id, None)
            self._unread[utterance.id] = utterance
        self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    def __aiter__(self) -> AsyncIterator[Utterance]:
        return self

    async def __anext__(self) -> Utterance:
        while not self._unread:
            if self._overrun:
                raise RuntimeError(f"the loop fell {MAX_UNREAD} utterances behind the listener")
            if self._closed:
                raise StopAsyncIteration
            self._changed.clear()
            await self._changed.wait()
        return self._unread.pop(next(iter(self._unread)))
