"""The decoder on vLLM. Each request carries its whole history, and vLLM's caches skip the old part.

Eviction from those caches costs time and never changes a result, so a session keeps no history.
"""

import asyncio
import contextlib
import itertools
import uuid
from typing import Any

from vllm import SamplingParams
from vllm.sampling_params import RequestOutputKind

from ...base import InterimDropped, Priority, Vitals
from ..decoder import AudioItem, DecodeRequest
from .inputs import MODALITY, SLOT

ATTEMPTS = 3

MAX_REQUESTS = 64
"""A larger batch slows every request in it. Beyond this, the server chooses who waits."""


class VllmDecoder:
    """Owns `llm`, which is vLLM's `AsyncLLM`, and whatever `cleanup` holds."""

    device = "cpu"

    def __init__(self, llm: Any, cleanup: contextlib.ExitStack) -> None:
        self.llm = llm
        self._cleanup = cleanup
        self._numbers = itertools.count()
        self._num_running = self._steps = 0
        self.max_requests = min(MAX_REQUESTS, llm.vllm_config.scheduler_config.max_num_seqs)
        self.cache_positions: int | None = llm.vllm_config.cache_config.kv_cache_size_tokens
        # Priority orders the queue but takes no slot from a running request, so half stay free.
        self._interim_slots = max(1, llm.vllm_config.scheduler_config.max_num_seqs // 2)

    @property
    def vitals(self) -> Vitals:
        return Vitals(self._steps, "vLLM has stopped" if self.llm.errored else None)

    def session(self) -> "_VllmSession":
        return _VllmSession(self)

    async def generate(self, request: DecodeRequest, salt: str | None = None) -> tuple[int, ...]:
        """Only requests with the same `salt` share cached positions."""
        if request.priority is Priority.INTERIM and self._num_running >= self._interim_slots:
            raise InterimDropped
        self._num_running += 1
        try:
            # A request that was cancelled on its way to vLLM leaves its audio marked as sent.
            # The next one to use that audio fails, which clears the mark.
            for _ in range(ATTEMPTS):
                if (tokens := await self._attempt(request, salt)) is not None:
                    return tokens
        finally:
            self._num_running -= 1
        raise RuntimeError(f"vLLM failed a request {ATTEMPTS} times: see its log")

    async def aclose(self) -> None:
        await asyncio.to_thread(self._cleanup.close)
        # Its destructor would call this again as Python exits, and print a traceback.
        self.llm.shutdown = lambda: None

    async def _attempt(self, request: DecodeRequest, salt: str | None) -> tuple[int, ...] | None:
        (prompt,) = await self.llm.renderer.render_cmpl_async([to_prompt(request, salt)])
        sampling = SamplingParams(
            temperature=0,
            max_tokens=request.max_tokens,
            stop_token_ids=list(request.stop_ids),
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            skip_clone=True,
        )
        name = str(next(self._numbers))
        outputs = self.llm.generate(prompt, sampling, name, priority=int(request.priority))
        tokens: list[int] = []
        # Closing the generator before its end aborts the request.
        async with contextlib.aclosing(outputs):
            async for output in outputs:
                self._steps += 1
                (completion,) = output.outputs
                if request.take(completion.token_ids, tokens):
                    return tuple(tokens)
                if completion.finish_reason == "length":
                    raise ValueError("the context is full: give vLLM a higher max_model_len")
        return None


class _VllmSession:
    """Has its own salt, so that no client can learn another's keyterms from a quick answer."""

    def __init__(self, decoder: VllmDecoder) -> None:
        self._decoder = decoder
        self._salt = uuid.uuid4().hex

    async def generate(self, request: DecodeRequest) -> tuple[int, ...]:
        return await self._decoder.generate(request, self._salt)

    def release(self) -> None:
        """vLLM frees what was used longest ago, when it needs the room."""


def to_prompt(request: DecodeRequest, salt: str | None = None) -> dict[str, Any]:
    """Every item's tensor is always given. Only those that vLLM lacks are sent to it."""
    audio = [item for item in request.history if isinstance(item, AudioItem)]
    return {
        "prompt_token_ids": [item if isinstance(item, int) else SLOT for item in request.history],
        "multi_modal_data": {MODALITY: [item.features for item in audio]},
        "multi_modal_uuids": {MODALITY: [item.id for item in audio]},
        "cache_salt": salt,
    }
