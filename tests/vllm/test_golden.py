"""On vLLM, both models give the reference's tokens, however they are driven."""

import asyncio
import contextlib

import numpy as np
import pytest
import torch

from livekit_vibeasr.engines.base import InterimDropped, Priority
from livekit_vibeasr.engines.vibevoice.decoder import AudioItem
from livekit_vibeasr.engines.vibevoice.offline import engine as offline_engine
from livekit_vibeasr.engines.vibevoice.vllm.decoder import to_prompt
from tests.engines.vibevoice.driving import (
    CASES,
    OFFLINE_CASES,
    UNCAPPED,
    read_case,
    read_offline_case,
    say,
)
from tests.support.vibevoice import TOLERANCE, load_offline_miniature

from .questions import golden_requests, writing

pytestmark = pytest.mark.asyncio(loop_scope="session")


def tokens_of(case):
    return [window.tokens for window in case.windows]


async def test_every_case_matches_when_all_run_at_once(engine, finals_of):
    cases = [read_case(name) for name in CASES]

    async def decode(case):
        chunks = engine.decode(
            case.audio, context_info=case.context_info, max_tokens=case.max_tokens
        )
        assert [text async for text in chunks] == case.texts

    results = await asyncio.gather(*(finals_of(decode(case)) for case in cases))

    assert results == [tokens_of(case) for case in cases]
    assert not hasattr(engine.checkpoint.network, "lm_head")


@pytest.mark.parametrize("name", CASES)
async def test_the_logits_match_too(engine, name):
    """The miniature's tokens survive a misplaced row or marker. Its logits do not."""
    from vllm import SamplingParams

    llm, case = engine.decoder.llm, read_case(name)
    sampling = SamplingParams(temperature=0, max_tokens=1, logprobs=20, detokenize=False)
    for request, window in zip(golden_requests(engine, case), case.windows, strict=True):
        (prompt,) = await llm.renderer.render_cmpl_async([to_prompt(request)])
        (output,) = [output async for output in llm.generate(prompt, sampling, "logits")]

        (best,) = output.outputs[0].logprobs
        expected = torch.tensor(window.first_logits).log_softmax(-1)[list(best)]
        actual = [candidate.logprob for candidate in best.values()]
        np.testing.assert_allclose(actual, expected, atol=TOLERANCE, rtol=0)


async def test_interims_change_nothing_in_streams_at_once(engine, finals_of, submissions):
    cases = [read_case(name) for name in UNCAPPED]

    async def interim(recognizer, tail):
        with contextlib.suppress(InterimDropped):
            await recognizer.decode_tail(tail, Priority.INTERIM)

    results = []
    for group in (cases[:3], cases[3:]):
        streams = (
            say(engine.open(c.options), c.audio, step=60_000, interim=interim) for c in group
        )
        results += await asyncio.gather(*map(finals_of, streams))

    assert results == [tokens_of(case) for case in cases]
    assert len(submissions) > 1.5 * sum(map(len, results))


async def test_guesses_cancelled_at_any_point_change_nothing(engine, finals_of, submissions):
    case, delays = read_case("meeting"), iter([0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144])

    async def cancelled_guess(recognizer, tail):
        task = asyncio.create_task(recognizer.decode_tail(tail, Priority.INTERIM))
        await asyncio.sleep(next(delays) / 500)
        task.cancel()
        await asyncio.wait([task])

    stream = say(engine.open(case.options), case.audio, step=25_000, interim=cancelled_guess)

    assert await finals_of(stream) == tokens_of(case)
    assert engine.decoder.llm.get_num_unfinished_requests() == 0


async def test_every_offline_case_matches(offline, monkeypatch):
    monkeypatch.setattr(offline_engine, "STEP_TOKENS", 40)
    cases = [read_offline_case(name) for name in OFFLINE_CASES]

    raw = await asyncio.gather(*(offline.decode(c.audio, context_info=c.context) for c in cases))
    transcripts = await asyncio.gather(*(offline.transcribe(c.audio, c.context) for c in cases))

    assert raw == [case.raw for case in cases]
    assert transcripts == [case.transcript for case in cases]


async def test_audio_longer_than_vllms_item_cache_goes_in_pieces(offline):
    audio, reference = np.tile(read_offline_case("pause").audio, 5), load_offline_miniature()
    assert len(audio) // 3200 > offline.decoder.llm.vllm_config.scheduler_config.encoder_cache_size

    ours, theirs = [await model.decode(audio, max_tokens=20) for model in (offline, reference)]
    await reference.aclose()

    assert ours == theirs


async def test_an_hour_fits_the_offline_model(offline):
    items = [AudioItem(torch.zeros(75, 96)) for _ in range(360)]
    request = writing(offline.checkpoint.vocabulary.prompt(items, 3600, ""), 1, Priority.OFFLINE)

    assert len(await offline.decoder.generate(request)) == 1
    assert offline.decoder.cache_positions >= offline_engine.MAX_POSITIONS
