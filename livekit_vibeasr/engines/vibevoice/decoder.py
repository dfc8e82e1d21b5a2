"""What the sequence needs from a language model's runtime."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch

from ..base import Priority


@dataclass(frozen=True)
class AudioItem:
    """Encoded audio, one row for each position. Caches know it by its id, which is never reused."""

    features: torch.Tensor = field(compare=False, repr=False)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


Item = int | AudioItem
"""A token id, or audio."""


def count_positions(items: Iterable[Item]) -> int:
    return sum(len(item.features) if isinstance(item, AudioItem) else 1 for item in items)


@dataclass(frozen=True)
class Request:
    """Asks for the greedy continuation of `history`, which is the whole sequence so far.

    Attributes:
        until: Is given the output after each token, on any thread. True ends it there.
    """

    history: tuple[Item, ...]
    stop_ids: frozenset[int]
    max_tokens: int
    priority: Priority
    until: Callable[[Sequence[int]], object] | None = None

    def take(self, new: Iterable[int], tokens: list[int]) -> bool:
        """Append as much as belongs to the answer, and return whether that has ended."""
        for token in new:
            if token in self.stop_ids:
                return True
            tokens.append(token)
            if (self.until and self.until(tokens)) or len(tokens) >= self.max_tokens:
                return True
        return False


class DecoderSession(Protocol):
    """A series of requests that mostly share their history, made one at a time.

    A session only saves work: a result depends on its request alone, whatever came before it
    and whether that succeeded, failed or was cancelled.
    """

    async def generate(self, request: Request) -> tuple[int, ...]:
        """Return the new tokens, without the stop token.

        Raises:
            InterimDropped: An interim gave way to more urgent work.
        """

    def release(self) -> None:
        """Free whatever is kept for the next request. The session stays usable."""


class Decoder(Protocol):
    """One language model, serving any number of sessions at once."""

    @property
    def device(self) -> str:
        """Where the features of its audio items must be."""

    def session(self) -> DecoderSession: ...

    async def aclose(self) -> None: ...
