"""On vLLM, a draft saves steps and never changes an answer."""

import random
from dataclasses import replace

import pytest

from livekit_vibeasr.engines.base import Priority
from livekit_vibeasr.engines.vibevoice.decoder import MAX_MISSES, TokenDraft, count_positions
from livekit_vibeasr.engines.vibevoice.vllm.decoder import to_prompt
from livekit_vibeasr.engines.vibevoice.vllm.launch import LIVE_POSITIONS
from livekit_vibeasr.server.stream import INTERIM_SAMPLES
from tests.engines.vibevoice.driving import read_case

from .questions import framed, golden_requests, noise_history, writing
from .steps import counting_steps, speak

pytestmark = pytest.mark.asyncio(loop_scope="session")

MEETING = read_case("meeting")
ANSWER = tuple(MEETING.windows[0].tokens)


@pytest.fixture
def question(engine):
    return golden_requests(engine, MEETING)[0]


async def test_with_interims_finals_cost_at_most_half_the_steps(engine):
    case = read_case("meeting_partial")

    expected, plain = await speak(engine, [case])
    segments, drafted = await speak(engine, [case], INTERIM_SAMPLES)

    assert segments == expected
    assert plain[Priority.FINAL] == sum(len(window.tokens) + 1 for window in case.windows)
    assert drafted[Priority.FINAL] <= plain[Priority.FINAL] / 2


@pytest.mark.parametrize(
    ("draft", "expected"),
    [
        (ANSWER, 1),
        (ANSWER[:-3], 4),
        ((*ANSWER, 7, 8), 1),
        ((*ANSWER[:6], 7, *ANSWER[7:]), 3),
        ((*ANSWER[:6], 7, 8, *ANSWER[6:]), 2),
    ],
    ids=["right", "grown", "shrunk", "one token changed", "two tokens removed"],
)
async def test_only_what_differs_from_the_draft_costs_steps(engine, question, draft, expected):
    with counting_steps(engine) as steps:
        assert await engine.decoder.generate(question, None, TokenDraft(draft)) == ANSWER

    assert steps.total() == expected


async def test_a_useless_draft_costs_no_more_steps_and_few_requests(engine, question, submissions):
    with counting_steps(engine) as steps:
        assert await engine.decoder.generate(question, None, TokenDraft((7,) * 200)) == ANSWER

    assert (steps.total(), len(submissions)) == (len(ANSWER) + 1, MAX_MISSES + 1)


@pytest.mark.parametrize("seed", range(12))
async def test_no_draft_changes_the_answer(engine, question, seed):
    rng = random.Random(seed)
    placeholder, filler = 505, 543
    choices = [*ANSWER, *question.stop_ids, placeholder, filler]
    draft = (*ANSWER[: rng.randint(0, 20)], *rng.choices(choices, k=rng.randint(1, 12)))
    request = replace(question, max_tokens=rng.randint(1, 25))

    tokens = await engine.decoder.generate(request, None, TokenDraft(draft))

    assert tokens == ANSWER[: request.max_tokens]


async def test_a_stop_token_or_a_loop_ends_the_answer_inside_a_draft(engine, question):
    beyond_the_stop = await engine.decoder.generate(writing(question.history, len(ANSWER) + 5))
    looping = replace(question, until=lambda tokens: len(tokens) == 5)

    assert await engine.decoder.generate(question, None, TokenDraft(beyond_the_stop)) == ANSWER
    assert await engine.decoder.generate(looping, None, TokenDraft(ANSWER)) == ANSWER[:5]


@pytest.mark.parametrize("place", [0, 6])
async def test_a_tie_is_left_to_the_sampler(engine, question, monkeypatch, place):
    """The draft's wrong token is given the best score too, and is listed first."""
    llm, draft = engine.decoder.llm, (*ANSWER[:place], 7, *ANSWER[place + 1 :])
    generate, position = llm.generate, count_positions(question.history) + place

    async def tied(*args, **options):
        async for output in generate(*args, **options):
            if scores := output.prompt_logprobs and output.prompt_logprobs[position]:
                scores[7].logprob = max(score.logprob for score in scores.values())
            yield output

    monkeypatch.setattr(llm, "generate", tied)

    assert await engine.decoder.generate(question, None, TokenDraft(draft)) == ANSWER


async def test_checking_a_draft_reads_the_prefix_cache_and_leaves_it_filled(engine, submissions):
    session, history = engine.decoder.session(), noise_history(engine, 20)
    await session.generate(writing(history, 15, Priority.INTERIM))
    window = framed(engine, history[-2].features)
    history = (*history[:-3], *window)

    answer = await session.generate(writing(history, 15))
    await session.generate(writing((*history, *answer, *framed(engine, window[1].features)), 1))

    cold, checked, following = submissions
    most = count_positions(window) + 15 + engine.decoder.llm.vllm_config.cache_config.block_size
    assert checked.sampling.prompt_logprobs
    assert max(checked.prefilled, following.prefilled) <= most < cold.prefilled / 10


async def test_a_draft_on_audio_that_never_arrived_is_answered(engine, question, submissions):
    await engine.decoder.llm.renderer.render_cmpl_async([to_prompt(question)])

    assert await engine.decoder.generate(question, None, TokenDraft(ANSWER)) == ANSWER
    assert submissions[0].finish_reason == "error"


async def test_a_draft_that_does_not_fit_the_context_is_not_sent(engine, question, submissions):
    assert (
        await engine.decoder.generate(question, None, TokenDraft((7,) * LIVE_POSITIONS)) == ANSWER
    )
    assert len(submissions) == 1
