"""Real vLLM, on the CPU. Nothing here skips: without vLLM, every test fails."""

import contextvars
from dataclasses import dataclass

import pytest
import pytest_asyncio

from livekit_vibeasr.engines.base import Priority
from livekit_vibeasr.engines.load import load_engine, load_offline_engine
from livekit_vibeasr.engines.plan import Placement
from tests.support.vibevoice import MINIATURE, OFFLINE_MINIATURE, load_miniature

from . import on_cpu

on_cpu.prepare()

SMALL = {
    "max_num_seqs": 8,
    "kv_cache_memory_bytes": 17_408 * 768,
    "mm_processor_cache_gb": 4 / 1024,
}
"""Slots and caches that a test can fill."""


@pytest.fixture(scope="session")
def _live():
    """Loaded with no event loop running, as `vibeasr serve` does."""
    return load_engine(Placement(str(MINIATURE), vllm=on_cpu.SETTINGS | SMALL))


@pytest.fixture(scope="session")
def _offline():
    folder = str(OFFLINE_MINIATURE)
    return load_offline_engine(Placement(folder, vllm=on_cpu.SETTINGS))


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def engine(_live):
    yield _live
    await _live.aclose()


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def offline(_offline):
    yield _offline
    await _offline.aclose()


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def reference():
    """The same miniature on transformers."""
    engine = load_miniature()
    yield engine
    await engine.aclose()


@dataclass
class Submission:
    sampling: object
    sent_bytes: int = 0
    prefilled: int | None = None
    finish_reason: str | None = None


@pytest.fixture
def submissions(engine, monkeypatch):
    """What reached vLLM, and what became of it."""
    llm, seen = engine.decoder.llm, []
    generate, sent = llm.generate, on_cpu.count_sent_bytes(llm, monkeypatch.setattr)

    async def watched(prompt, sampling, *args, **options):
        seen.append(submission := Submission(sampling))
        before, outputs = sum(sent), generate(prompt, sampling, *args, **options)
        try:
            async for output in outputs:
                submission.sent_bytes = sum(sent) - before
                cached = output.num_cached_tokens or 0
                submission.prefilled = len(prompt["prompt_token_ids"]) - cached
                submission.finish_reason = output.outputs[0].finish_reason
                yield output
        finally:
            await outputs.aclose()

    monkeypatch.setattr(llm, "generate", watched)
    return seen


@pytest.fixture
def finals_of(engine, monkeypatch):
    """Await a coroutine, and return the tokens of each final that it decoded."""
    generate, finals = engine.decoder.generate, contextvars.ContextVar("finals")

    async def watched(request, *salt):
        tokens = await generate(request, *salt)
        if request.priority is Priority.FINAL:
            finals.get([]).append(list(tokens))
        return tokens

    async def finals_of(work):
        finals.set(collected := [])
        await work
        return collected

    monkeypatch.setattr(engine.decoder, "generate", watched)
    return finals_of
