"""The server on vLLM. These run last, because the last one kills the engine that all share."""

import asyncio

import aiohttp
import pytest

from livekit_vibeasr import STT
from livekit_vibeasr.core.audio import to_pcm
from tests.support.serving import serve, transcribe
from tests.support.vibevoice import read_clip

from .questions import noise_history, writing

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_the_plugin_hears_the_same_words_as_on_transformers(engine, reference):
    recording, texts = {"ana": to_pcm(read_clip("hotwords.wav"))}, []
    for model in (engine, reference):
        async with serve(model) as server:
            finals = await transcribe(STT(url=server.url, vad=None), recording)
        texts.append(" ".join(final.text for final in finals))

    assert texts[0] == texts[1] and "weekend" in texts[0]


async def test_a_dead_engine_core_fails_its_requests_and_the_health_check(engine):
    async def health():
        async with aiohttp.request("GET", f"{server.url.replace('ws', 'http')}/health") as reply:
            return reply.status

    async with serve(engine) as server, asyncio.timeout(120):
        request = asyncio.create_task(
            engine.decoder.generate(writing(noise_history(engine, 1), 9999))
        )
        steps = engine.vitals.steps
        while engine.vitals.steps == steps:
            await asyncio.sleep(0.01)
        assert await health() == 200

        (core,) = engine.decoder.llm.engine_core.resources.engine_manager.processes
        core.kill()

        with pytest.raises(Exception, match="EngineCore"):
            await request
        while await health() != 503:
            await asyncio.sleep(0.05)
