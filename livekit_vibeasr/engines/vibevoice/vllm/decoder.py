"""The decoder on vLLM. Each request carries its whole history, and vLLM's caches skip the old part.

Eviction from those caches costs time and never changes a result, so a session keeps no history.
A draft is checked by appending it to the prompt, and asking for the prompt's log-probabilities.
"""

import asyncio
import contextlib
import itertools
import uuid
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from typing import Any

from vllm import SamplingParams
from vllm.sampling_params import RequestOutputKind

from ...base import InterimDropped, Priority, Vitals
from ..decoder import AudioItem, DecodeRequest, RecentAnswers, TokenDraft, count_positions
from .inputs import MODALITY, SLOT

ATTEMPTS = 3

MAX_REQUESTS = 64
"""A larger batch slows every request in it, so further requests wait in the server's queue."""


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
        # vLLM never takes a slot from a running request, so interims may fill only half of them.
        self._interim_slots = max(1, llm.vllm_config.scheduler_config.max_num_seqs // 2)

    @property
    def vitals(self) -> Vitals:
        return Vitals(self._steps, "vLLM has stopped" if self.llm.errored else None)

    def session(self) -> "_VllmSession":
        return _VllmSession(self)

    async def generate(
        self, request: DecodeRequest, salt: str | None = None, draft: TokenDraft | None = None
    ) -> tuple[int, ...]:
        """Only requests with the same `salt` share cached positions."""
        if request.priority is Priority.INTERIM and self._num_running >= self._interim_slots:
            raise InterimDropped
        self._num_running += 1
        try:
            tokens: list[int] = []
            if not (draft and await self._follow_draft(request, salt, draft, tokens)):
                await self._decode_rest(request, salt, tokens)
            return tuple(tokens)
        finally:
            self._num_running -= 1

    async def aclose(self) -> None:
        await asyncio.to_thread(self._cleanup.close)
        # Its destructor would call this again as Python exits, and print a traceback.
        self.llm.shutdown = lambda: None

    async def _follow_draft(
        self, request: DecodeRequest, salt: str | None, draft: TokenDraft, tokens: list[int]
    ) -> bool:
        """Extend `tokens` a pass at a time while the draft helps. Return whether they are whole."""
        while not draft.is_spent:
            start = count_positions(request.history) + len(tokens) - 1
            proposal = draft.proposal
            if start + len(proposal) + 2 >= self.llm.vllm_config.model_config.max_model_len:
                break
            # The two likeliest tokens are asked for, so that a tie shows.
            scoring = {"prompt_logprobs": 2, "prompt_logprob_start": start} if proposal else {}
            outputs = self._submit(
                request,
                salt,
                (*tokens, *proposal),
                max_tokens=1,
                skip_reading_prefix_cache=False,
                **scoring,
            )
            (output,) = [output async for output in outputs]
            if not (predictions := _predictions(output, start, len(proposal))):
                break
            if request.take(draft.accept(predictions), tokens):
                return True
        return False

    async def _decode_rest(
        self, request: DecodeRequest, salt: str | None, tokens: list[int]
    ) -> None:
        """Extend `tokens` to the end of the answer, at one step a token."""
        # A request that was cancelled on its way to vLLM leaves its audio marked as sent.
        # The next one to use that audio fails, which clears the mark.
        for _ in range(ATTEMPTS):
            outputs = self._submit(
                request, salt, tokens, max_tokens=request.max_tokens - len(tokens)
            )
            async with contextlib.aclosing(outputs):
                async for output in outputs:
                    (completion,) = output.outputs
                    if request.take(completion.token_ids, tokens):
                        return
                    if completion.finish_reason == "length":
                        raise ValueError("the context is full: give vLLM a higher max_model_len")
        raise RuntimeError(f"vLLM failed a request {ATTEMPTS} times: see its log")

    async def _submit(
        self, request: DecodeRequest, salt: str | None, extra: Sequence[int], **options: Any
    ) -> AsyncGenerator[Any, None]:
        """Yield vLLM's outputs for the history followed by `extra`. Closing this aborts it."""
        extended = replace(request, history=(*request.history, *extra))
        (prompt,) = await self.llm.renderer.render_cmpl_async([to_prompt(extended, salt)])
        sampling = SamplingParams(
            temperature=0,
            stop_token_ids=list(request.stop_ids),
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            skip_clone=True,
            **options,
        )
        name = str(next(self._numbers))
        outputs = self.llm.generate(prompt, sampling, name, priority=int(request.priority))
        async with contextlib.aclosing(outputs):
            async for output in outputs:
                self._steps += 1
                yield output


class _VllmSession:
    """One stream's drafts and cache salt.

    With a shared prefix cache, a quick answer could reveal another client's keyterms.
    """

    def __init__(self, decoder: VllmDecoder) -> None:
        self._decoder = decoder
        self._salt = uuid.uuid4().hex
        self.release()

    async def generate(self, request: DecodeRequest) -> tuple[int, ...]:
        tokens = await self._decoder.generate(request, self._salt, self._answers.draft(request))
        self._answers.remember(request, tokens)
        return tokens

    def release(self) -> None:
        """Forget the drafts. vLLM evicts its cached positions itself, when it needs the room."""
        self._answers = RecentAnswers()


def _predictions(output: Any, start: int, num_proposed: int) -> list[int]:
    """Return the likeliest token after each position from `start` on, as far as that is certain.

    The list ends before a tie, which only vLLM's sampler may decide, and is empty if the request
    failed. Plain decoding takes over in both cases.
    """
    scores = (output.prompt_logprobs or [])[start + 1 :]
    if len(scores) != num_proposed:
        return []
    predictions: list[int] = []
    for candidates in scores:
        best, second, *_ = sorted(candidates, key=lambda token: -candidates[token].logprob)
        if candidates[best].logprob == candidates[second].logprob:
            return predictions
        predictions.append(best)
    return [*predictions, *output.outputs[0].token_ids]


def to_prompt(request: DecodeRequest, salt: str | None = None) -> dict[str, Any]:
    """Every item's tensor is always given. Only those that vLLM lacks are sent to it."""
    audio = [item for item in request.history if isinstance(item, AudioItem)]
    return {
        "prompt_token_ids": [item if isinstance(item, int) else SLOT for item in request.history],
        "multi_modal_data": {MODALITY: [item.features for item in audio]},
        "multi_modal_uuids": {MODALITY: [item.id for item in audio]},
        "cache_salt": salt,
    }
