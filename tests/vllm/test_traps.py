"""Each way in which vLLM can give a wrong answer, a late one or none, without an error."""

import asyncio
import contextlib
import os
from dataclasses import replace

import pytest

from livekit_vibeasr.engines.base import InterimDropped, ModelError, Priority
from livekit_vibeasr.engines.load import load_engine
from livekit_vibeasr.engines.plan import Placement
from livekit_vibeasr.engines.vibevoice.decoder import count_positions
from livekit_vibeasr.engines.vibevoice.vllm.decoder import to_prompt
from livekit_vibeasr.engines.vibevoice.vllm.launch import LIVE_POSITIONS
from tests.engines.vibevoice.driving import read_case
from tests.support.serving import until
from tests.support.vibevoice import MINIATURE

from .questions import framed, golden_requests, noise_history, writing

pytestmark = pytest.mark.asyncio(loop_scope="session")

MEETING = read_case("meeting")
WINDOW_BYTES = MEETING.windows[0].features.nbytes
WINDOW_BYTES_OF_THE_7B = 26 * 3584 * 2


async def answers(engine, requests):
    return [list(await engine.decoder.generate(request)) for request in requests]


@contextlib.asynccontextmanager
async def occupied(engine, submissions, count):
    """Keep this many of vLLM's slots busy."""
    requests = [writing(noise_history(engine, 1), 2000) for _ in range(count)]
    tasks = [asyncio.create_task(engine.decoder.generate(request)) for request in requests]
    try:
        await until(lambda: sum(s.prefilled is not None for s in submissions) == count, 120)
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def test_at_eight_minutes_a_chunk_sends_and_prefills_only_itself(engine, submissions):
    history = noise_history(engine, 162)
    answer = await engine.decoder.generate(writing(history, 15))
    new = (engine.checkpoint.vocabulary.chunk_end, *framed(engine, history[-2].features + 1))

    await engine.decoder.generate(writing((*history, *answer, *new), 15))

    cold, warm = submissions
    assert cold.prefilled > 7000 and cold.sent_bytes > 162 * WINDOW_BYTES
    assert warm.sent_bytes - WINDOW_BYTES + WINDOW_BYTES_OF_THE_7B < 500_000
    block_size = engine.decoder.llm.vllm_config.cache_config.block_size
    assert warm.prefilled <= count_positions(new) + block_size


async def test_other_audio_in_the_same_place_is_not_taken_from_the_cache(engine):
    cases = [MEETING, read_case("pause")]
    requests = [golden_requests(engine, case)[0] for case in cases]
    assert len({tuple(to_prompt(request)["prompt_token_ids"]) for request in requests}) == 1

    assert await answers(engine, requests) == [case.windows[0].tokens for case in cases]


async def test_streams_share_no_cached_positions(engine, submissions):
    request = writing(noise_history(engine, 4), 1)
    ours, theirs = engine.decoder.session(), engine.decoder.session()

    for session in (ours, ours, theirs):
        await session.generate(request)
        session.release()

    first, again, other = (submission.prefilled for submission in submissions)
    assert again < first == other == count_positions(request.history)


async def test_eviction_costs_time_and_nothing_else(engine, submissions):
    *earlier, last = golden_requests(engine, MEETING)
    await answers(engine, earlier)
    await answers(engine, [writing(noise_history(engine, 163), 1) for _ in range(3)])

    assert await answers(engine, [last]) == [MEETING.windows[-1].tokens]
    assert submissions[-1].sent_bytes > len(MEETING.windows) * WINDOW_BYTES
    assert submissions[-1].prefilled > len(MEETING.windows) * 26


async def test_audio_that_was_marked_as_sent_and_never_arrived_is_sent_again(engine, submissions):
    request = golden_requests(engine, MEETING)[1]
    await engine.decoder.llm.renderer.render_cmpl_async([to_prompt(request)])

    assert await answers(engine, [request]) == [MEETING.windows[1].tokens]
    assert [submission.finish_reason for submission in submissions] == ["error", "stop"]


@pytest.mark.parametrize("stray", [505, 543], ids=["the model's placeholder", "our filler"])
async def test_no_token_in_the_history_can_misplace_the_audio(engine, reference, stray):
    request = golden_requests(engine, MEETING)[0]
    request = replace(request, history=(*[stray] * 30, *request.history), max_tokens=8)

    (prompt,) = await engine.decoder.llm.renderer.render_cmpl_async([to_prompt(request)])

    (place,) = prompt["mm_placeholders"]["audio"]
    assert (place.offset, place.length) == (len(request.history) - 2, 26)
    expected = await reference.decoder.session().generate(request)
    assert await engine.decoder.generate(request) == expected


async def test_both_stop_tokens_end_the_text_and_are_not_in_it(engine, submissions):
    case = read_case("pause")

    tokens = await answers(engine, golden_requests(engine, case))

    assert tokens == [window.tokens for window in case.windows]
    assert {submission.finish_reason for submission in submissions} == {"stop"}
    assert {submission.sampling.repetition_penalty for submission in submissions} == {1}


async def test_a_loop_is_cut_at_the_same_token_as_on_transformers(engine, reference):
    history = golden_requests(engine, MEETING)[0].history
    request = replace(writing(history, 2000), until=lambda tokens: len(tokens) == 5)

    tokens = await engine.decoder.generate(request)

    assert tokens == await reference.decoder.session().generate(request)
    assert engine.decoder.llm.get_num_unfinished_requests() == 0


async def test_a_free_slot_goes_to_a_final_before_older_offline_work(engine, submissions):
    order = []

    async def ask(priority):
        await engine.decoder.generate(writing(noise_history(engine, 1), 3, priority))
        order.append(priority)

    async with occupied(engine, submissions, 8) as (first, *_):
        waiting = []
        for priority in (Priority.OFFLINE, Priority.FINAL):
            waiting.append(asyncio.create_task(ask(priority)))
            await until(
                lambda: engine.decoder.llm.get_num_unfinished_requests() == 8 + len(waiting)
            )
        # The engine core answers calls in order, so it now has both.
        await engine.decoder.llm.engine_core.get_supported_tasks_async()
        first.cancel()
        await asyncio.gather(*waiting)

    assert order == [Priority.FINAL, Priority.OFFLINE]


async def test_interims_leave_slots_for_finals(engine, submissions):
    final = golden_requests(engine, MEETING)[0]
    interim = replace(final, priority=Priority.INTERIM)

    async with occupied(engine, submissions, 4):
        with pytest.raises(InterimDropped):
            await engine.decoder.generate(interim)
        assert await answers(engine, [final]) == [MEETING.windows[0].tokens]

    assert await answers(engine, [interim]) == [MEETING.windows[0].tokens]


async def test_a_final_overtakes_a_long_prefill(engine):
    llm = engine.decoder.llm
    long = asyncio.create_task(engine.decoder.generate(writing(noise_history(engine, 300), 1)))
    await until(llm.get_num_unfinished_requests, 120)

    await engine.decoder.generate(writing(noise_history(engine, 1), 1))

    assert not long.done()
    long.cancel()
    await asyncio.wait([long])


async def test_the_server_admits_no_more_contexts_than_the_kv_cache_holds(engine):
    assert 16_384 < engine.decoder.cache_positions <= 17_408
    assert (engine.capacity.contexts, engine.capacity.requests) == (1, 8)


async def test_the_audio_with_which_vllm_measures_a_gpus_memory_fits_the_model(engine):
    """Every start on a GPU uses it. A start on a CPU does not."""
    from vllm.multimodal import MULTIMODAL_REGISTRY
    from vllm.multimodal.encoder_budget import MultiModalBudget
    from vllm.multimodal.utils import group_and_batch_mm_kwargs

    from livekit_vibeasr.engines.vibevoice.vllm.inputs import MAX_ROWS
    from livekit_vibeasr.engines.vibevoice.vllm.model import SpeechDecoder

    config = engine.decoder.llm.vllm_config
    budget = MultiModalBudget(config, MULTIMODAL_REGISTRY, enable_cache=False)
    items = budget.get_dummy_encoder_profile_inputs()

    ((_, _, batch),) = group_and_batch_mm_kwargs(items)

    shapes = [rows.shape for rows in SpeechDecoder.embed_multimodal(None, **batch)]
    assert shapes == [(MAX_ROWS, config.model_config.get_hidden_size())] * len(items)


async def test_a_history_beyond_the_context_is_an_error_and_the_engine_goes_on(engine):
    history = noise_history(engine, 1, 0) + (1,) * LIVE_POSITIONS

    with pytest.raises(Exception, match=str(LIVE_POSITIONS)):
        await engine.decoder.generate(writing(history, 1))

    assert await answers(engine, golden_requests(engine, MEETING)[:1]) == [
        MEETING.windows[0].tokens
    ]


async def test_vllm_reports_nothing_and_listens_on_loopback(engine):
    import psutil
    from vllm.usage.usage_lib import is_usage_stats_enabled

    processes = psutil.Process(os.getpid()).children(recursive=True)
    sockets = [socket for process in processes for socket in process.net_connections()]

    assert processes and not is_usage_stats_enabled()
    assert {socket.laddr.ip for socket in sockets} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


async def test_a_setting_that_vllm_does_not_know_is_one_line():
    with pytest.raises(ModelError, match=r"vLLM did not start.*tensor_paralel") as caught:
        load_engine(Placement(str(MINIATURE), vllm={"tensor_paralel": 2}))

    assert "\n" not in str(caught.value)
