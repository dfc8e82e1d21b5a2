"""What the sequence needs from a language model's runtime."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from ..base import Priority, Vitals


@dataclass(frozen=True)
class AudioItem:
    """Encoded audio, one row for each position. Caches know it by its id, which is never reused."""

    features: torch.Tensor = field(compare=False, repr=False)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


Item = int | AudioItem
"""A token id, or audio."""


def count_positions(items: Iterable[Item]) -> int:
    return sum(len(item.features) if isinstance(item, AudioItem) else 1 for item in items)


def position_bytes(network: Any) -> int:
    """The size of one position's keys and values."""
    config = network.config.text_config
    head_size = config.hidden_size // config.num_attention_heads
    values = 2 * config.num_hidden_layers * config.num_key_value_heads * head_size
    return int(values * network.dtype.itemsize)


@dataclass(frozen=True)
class DecodeRequest:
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

    async def generate(self, request: DecodeRequest) -> tuple[int, ...]:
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

    @property
    def max_requests(self) -> int:
        """How many requests it should be given at once."""

    @property
    def cache_positions(self) -> int | None:
        """The room for all sessions' keys and values, where that is known."""

    @property
    def vitals(self) -> Vitals: ...

    def session(self) -> DecoderSession: ...

    async def aclose(self) -> None: ...
