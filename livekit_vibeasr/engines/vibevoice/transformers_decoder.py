"""The decoder on transformers: a KV cache for each session, rolled back to what requests share."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import DynamicCache

from ..base import Priority, Vitals
from ..thread import InferenceThread
from .decoder import DecodeRequest, Item, RecentAnswers, TokenDraft, count_positions, position_bytes

PREFILL_POSITIONS = 256
"""The most history in one pass, which bounds its memory and the wait of more urgent work."""

ACTIVATION_BYTES = 2**30


class TransformersDecoder:
    """Runs the language model on the inference thread, one request at a time."""

    max_requests = 1

    def __init__(self, network: Any, thread: InferenceThread, reserved_bytes: int = 0) -> None:
        """`reserved_bytes` of the device's memory are free now, but are kept for another model."""
        self.device = str(network.lm_head.weight.device)
        self._network = network
        self._thread = thread
        self._reserved_bytes = reserved_bytes + ACTIVATION_BYTES
        # torch prefers cuDNN's attention on some GPUs. It builds a plan for each new length, which
        # is every step here, and has given wrong tokens on a B200 (pytorch/pytorch#193893).
        torch.backends.cuda.enable_cudnn_sdp(False)

    @property
    def cache_positions(self) -> int | None:
        """What fits in a CUDA GPU's free memory now, less activations and what is reserved."""
        if not self.device.startswith("cuda"):
            return None
        free_bytes, _ = torch.cuda.mem_get_info(self.device)
        return max(0, free_bytes - self._reserved_bytes) // position_bytes(self._network)

    @property
    def vitals(self) -> Vitals:
        return self._thread.vitals

    def session(self) -> "_TransformersSession":
        return _TransformersSession(self._network, self._thread)

    def warm_up(self, history: Sequence[Item]) -> None:
        """Run a prefill and a step on the calling thread."""
        cache = _KvCache(self._network)
        cache.feed(cache.feed(history, 1), 1)

    async def aclose(self) -> None:
        """The thread is the engine's, and there is nothing else to close."""


class _TransformersSession:
    """One stream's KV cache and drafts."""

    def __init__(self, network: Any, thread: InferenceThread) -> None:
        self._network = network
        self._thread = thread
        self.release()

    async def generate(self, request: DecodeRequest) -> tuple[int, ...]:
        # A cancelled job can outlive `release`, so it keeps the state it began with.
        cache, answers = self._cache, self._answers
        tokens: list[int] = []
        steps = _generate(cache, request, answers.draft(request), tokens)
        if request.priority is Priority.OFFLINE:
            # Each forward pass queues anew, so that live work waits for one at most.
            while await self._thread.run(lambda: next(steps, False), request.priority):
                pass
        else:
            await self._thread.run(lambda: self._run_to_the_end(steps), request.priority)
        answers.remember(request, tuple(tokens))
        return tuple(tokens)

    def _run_to_the_end(self, steps: Iterator[bool]) -> None:
        self._thread.check()
        for _ in steps:
            self._thread.check()

    def release(self) -> None:
        self._cache = _KvCache(self._network)
        self._answers = RecentAnswers()


class _KvCache:
    """The keys and values of `items`. Only the inference thread changes it."""

    def __init__(self, network: Any) -> None:
        self._network = network
        self.items: list[Item] = []
        self._layers = DynamicCache()

    def rewind(self, length: int) -> None:
        if surplus := count_positions(self.items[length:]):
            self._layers.crop(-surplus)
            del self.items[length:]

    @torch.inference_mode()
    def feed(self, items: Sequence[Item], num_predictions: int) -> list[int]:
        """Append the items, and return the likeliest token after each of the last positions."""
        try:
            hidden = self._network.model.language_model(
                inputs_embeds=self._embed(items)[None], cache=self._layers, use_cache=True
            ).last_hidden_state
            logits = self._network.lm_head(hidden[0, -num_predictions:])
            predictions: list[int] = logits.argmax(-1).tolist()
        except Exception:
            # Some layers have grown and others have not. The next request rebuilds them all.
            self.items, self._layers = [], DynamicCache()
            raise
        self.items += items
        return predictions

    def _embed(self, items: Sequence[Item]) -> torch.Tensor:
        table = self._network.model.language_model.embed_tokens
        ids = [item for item in items if isinstance(item, int)]
        rows = iter(table(torch.tensor(ids, dtype=torch.long, device=table.weight.device))[:, None])
        return torch.cat([next(rows) if isinstance(i, int) else i.features for i in items])


def _generate(
    cache: _KvCache, request: DecodeRequest, draft: TokenDraft, tokens: list[int]
) -> Iterator[bool]:
    """Append the answer to `tokens`, and yield between two forward passes."""
    for predicted in _greedy(cache, request.history, draft):
        if request.take(predicted, tokens):
            return
        yield True


def _greedy(cache: _KvCache, history: Sequence[Item], draft: TokenDraft) -> Iterator[Sequence[int]]:
    """Yield what each pass adds to the greedy continuation. The draft changes only the cost."""
    # The last item is always fed, because its logits are not kept.
    pairs = zip(cache.items, history[:-1], strict=False)
    cache.rewind(sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    *prefill, unfed = _pieces(history[len(cache.items) :])
    for piece in prefill:
        cache.feed(piece, 1)
        yield []
    while True:
        length = len(cache.items) + len(unfed)
        accepted = draft.accept(cache.feed([*unfed, *draft.proposal], len(draft.proposal) + 1))
        cache.rewind(length + len(accepted) - 1)
        yield accepted
        unfed = [accepted[-1]]


def _pieces(items: Sequence[Item]) -> list[list[Item]]:
    pieces: list[list[Item]] = []
    room = 0
    for item in items:
        size = count_positions([item])
        if size > room:
            pieces.append([])
            room = PREFILL_POSITIONS
        pieces[-1].append(item)
        room -= size
    return pieces
