"""What the sequence needs from a language model's runtime."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from ..base import Priority, Vitals

MAX_MISSES = 4
"""A draft is given up after this many passes in a row have confirmed none of its tokens."""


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

    @property
    def num_windows(self) -> int:
        return sum(isinstance(item, AudioItem) for item in self.history)

    def take(self, new: Iterable[int], tokens: list[int]) -> bool:
        """Append as much as belongs to the answer, and return whether that has ended."""
        for token in new:
            if token in self.stop_ids:
                return True
            tokens.append(token)
            if (self.until and self.until(tokens)) or len(tokens) >= self.max_tokens:
                return True
        return False


class TokenDraft:
    """An earlier answer for the same window, used to predict the next answer.

    Successive decodes of a growing window mostly agree. A decoder appends `proposal` to its input,
    and one forward pass then gives the model's own choice at each of those positions. Only the
    model's choices are returned, so a draft changes the cost of an answer and not its text.

    Attributes:
        proposal: The tokens to check in the next pass.
    """

    def __init__(self, tokens: tuple[int, ...] = ()) -> None:
        self.proposal = self._unused = tokens
        self._misses = 0

    @property
    def is_spent(self) -> bool:
        """Whether the rest of the answer is unlikely to use any more of the draft."""
        return self._misses >= MAX_MISSES or not (self.proposal or len(self._unused) > 1)

    def accept(self, predictions: Sequence[int]) -> Sequence[int]:
        """Return the predictions up to the first that differs from the proposal, inclusive.

        Args:
            predictions: The likeliest token before the proposal, and after each of its tokens.
        """
        agreed = 0
        while agreed < len(predictions) - 1 and self.proposal[agreed] == predictions[agreed]:
            agreed += 1
        self._misses = 0 if agreed else self._misses + 1
        if agreed:
            self._unused = self.proposal[agreed:]
        # After a changed word or comma, the text usually rejoins what is left of the draft.
        token, unused = predictions[agreed], self._unused
        self.proposal = unused[unused.index(token) + 1 :] if token in unused else ()
        return predictions[: agreed + 1]


class RecentAnswers:
    """One session's latest answer for each recent window, from which its drafts are made."""

    def __init__(self) -> None:
        self._by_window: dict[int, tuple[int, ...]] = {}

    def draft(self, request: DecodeRequest) -> TokenDraft:
        return TokenDraft(self._by_window.get(request.num_windows, ()))

    def remember(self, request: DecodeRequest, tokens: tuple[int, ...]) -> None:
        # Offline requests continue each other, so the answer to one says nothing about the next.
        if request.priority is not Priority.OFFLINE:
            self._by_window[request.num_windows] = tokens
            # A tail spans two windows at most, so older ones are never decoded again.
            self._by_window.pop(request.num_windows - 2, None)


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
