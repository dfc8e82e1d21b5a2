"""The pass's finished steps, kept so that a pass that was cut off goes on from there."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from pathlib import Path

from ..folder.meeting import MeetingError, S, load, save
from ..threads import in_thread


class Progress:
    """A step is named by all that it depends on, so a stale result is never found."""

    def __init__(self, path: Path) -> None:
        self.path = path

    async def step(self, inputs: object, kind: type[S], do: Callable[[], Awaitable[S]]) -> S:
        path = self._file(inputs)
        try:
            result = await asyncio.to_thread(load, path, kind)
        except MeetingError:
            result = None
        if result is None:
            await in_thread(self.path.mkdir, mode=0o700, exist_ok=True)
            result = await do()
            await in_thread(save, path, result)
        return result

    async def forget(self, inputs: object) -> None:
        await in_thread(self._file(inputs).unlink)

    def _file(self, inputs: object) -> Path:
        return self.path / f"{hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]}.json"
