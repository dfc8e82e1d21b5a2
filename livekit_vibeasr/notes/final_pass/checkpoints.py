"""The pass's finished steps, kept so that a pass that was cut off goes on from there."""

import contextlib
import hashlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from ...files import write_files
from ..store.threads import in_thread

T = TypeVar("T")


class Checkpoints:
    """A folder of results, each named by a digest of everything that it depends on."""

    def __init__(self, path: Path) -> None:
        self.path = path

    async def step(
        self,
        inputs: object,
        kind: type[T],
        do: Callable[[], Awaitable[T]],
        keep: Callable[[T], bool] = lambda _: True,
    ) -> T:
        """Return the saved result for these inputs. Without one, `do` it, and save it if `keep`."""
        adapter = TypeAdapter(kind)
        file = self.path / f"{hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]}.json"
        with contextlib.suppress(FileNotFoundError, ValidationError):
            return await in_thread(lambda: adapter.validate_json(file.read_bytes()))
        await in_thread(self.path.mkdir, mode=0o700, exist_ok=True)
        if keep(result := await do()):
            await in_thread(lambda: write_files({file: adapter.dump_json(result)}))
        return result
