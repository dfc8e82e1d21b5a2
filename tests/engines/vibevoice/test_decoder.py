"""The transformers decoder: its cache and drafts save work and never change a result."""

import asyncio
import threading
import weakref
from dataclasses import replace

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from livekit_vibeasr.core.protocol import Open
from livekit_vibeasr.engines.base import InterimDropped, Priority
from livekit_vibeasr.engines.vibevoice.decoder import AudioItem, DecodeRequest, TokenDraft
from livekit_vibeasr.engines.vibevoice.transformers_decoder import (
    TransformersDecoder,
    _generate,
    _KvCache,
)
from tests.support.vibevoice import WINDOW_SAMPLES, assert_same_windows

from .driving import read_case, say

MEETING = read_case("meeting")
ANSWER = tuple(MEETING.windows[0].tokens)


def generate(engine, request, draft):
    tokens = []
    list(_generate(_KvCache(engine.checkpoint.network), request, TokenDraft(draft), tokens))
    return tuple(tokens)


@pytest.fixture
def question(engine):
    vocabulary = engine.checkpoint.vocabulary
    audio = AudioItem(torch.tensor(MEETING.windows[0].features))
    history = (*vocabulary.prompt(()), vocabulary.speech_start, audio, vocabulary.speech_end)
    return DecodeRequest(history, vocabulary.stop_ids, 256, Priority.FINAL)


@pytest.fixture
def last_layer(engine):
    return engine.checkpoint.network.model.language_model.layers[-1]


@pytest.fixture
def passes(last_layer):
    """The number of positions in each forward pass."""
    sizes = []
    with last_layer.register_forward_hook(lambda _, inputs, __: sizes.append(inputs[0].shape[1])):
        yield sizes


async def test_a_right_guess_is_verified_in_one_pass_over_the_new_window_alone(engine, passes):
    recognizer = engine.open(Open())
    await recognizer.decode_tail(MEETING.audio[:70_000], Priority.FINAL)
    assert len(passes) == len(ANSWER) + 1
    passes.clear()

    await recognizer.commit_window(MEETING.audio[:WINDOW_SAMPLES])

    assert passes == [26 + 1 + len(ANSWER)]


async def test_each_window_of_a_long_tail_has_its_own_draft(engine, passes):
    recognizer = engine.open(Open())
    await recognizer.decode_tail(MEETING.audio[:83_000], Priority.FINAL)
    passes.clear()

    await recognizer.decode_tail(MEETING.audio[:83_000], Priority.FINAL)

    assert len(passes) == 2


@pytest.mark.parametrize(
    ("draft", "steps"),
    [
        (ANSWER[:-3], 4),
        ((*ANSWER, 7, 8), 1),
        ((*ANSWER[:6], 7, *ANSWER[7:]), 3),
        ((*ANSWER[:6], 7, 8, *ANSWER[6:]), 2),
    ],
    ids=["grown", "shrunk", "one token changed", "two tokens removed"],
)
def test_only_what_differs_from_the_draft_costs_steps(engine, question, passes, draft, steps):
    assert generate(engine, question, draft) == ANSWER
    assert len(passes) == steps


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 20), st.lists(st.sampled_from([*ANSWER, 7, 500, 522])), st.integers(1, 25))
def test_no_draft_changes_the_answer(engine, question, right, rest, max_tokens):
    tokens = generate(engine, replace(question, max_tokens=max_tokens), (*ANSWER[:right], *rest))

    assert tokens == ANSWER[:max_tokens]


async def test_until_ends_the_output_even_inside_a_draft(engine, question):
    session = engine.decoder.session()
    await session.generate(question)

    assert await session.generate(replace(question, until=lambda t: len(t) == 5)) == ANSWER[:5]


def test_attention_is_never_cudnns(engine):
    torch.backends.cuda.enable_cudnn_sdp(True)

    TransformersDecoder(engine.checkpoint.network, engine.thread)

    assert not torch.backends.cuda.cudnn_sdp_enabled()


async def test_release_frees_the_cache(engine, question, last_layer):
    session, caches = engine.decoder.session(), []

    def remember(_, __, options):
        caches.append(weakref.ref(options["cache"]))

    with last_layer.register_forward_pre_hook(remember, with_kwargs=True):
        await session.generate(question)
    await engine.thread.run(lambda: None, Priority.FINAL)
    assert caches[0]() is not None

    session.release()

    assert caches[0]() is None


async def test_an_interim_gives_way_to_a_final_while_the_event_loop_runs(
    engine, question, last_layer
):
    started, resume = threading.Event(), threading.Event()
    session = engine.decoder.session()

    def pause(*_):
        started.set()
        resume.wait()

    with last_layer.register_forward_hook(pause):
        interim = asyncio.create_task(
            session.generate(replace(question, priority=Priority.INTERIM))
        )
        await asyncio.to_thread(started.wait)
        final = asyncio.create_task(engine.decoder.session().generate(question))
        await asyncio.sleep(0)
        resume.set()

    with pytest.raises(InterimDropped):
        await interim
    assert await final == await session.generate(question) == ANSWER


async def test_running_out_of_memory_between_layers_fails_that_request_only(
    engine, spy, last_layer
):
    case = read_case("meeting_partial")

    def out_of_memory(*_):
        raise torch.OutOfMemoryError

    async def failing_guess(recognizer, tail):
        with (
            last_layer.register_forward_pre_hook(out_of_memory),
            pytest.raises(torch.OutOfMemoryError),
        ):
            await recognizer.decode_tail(tail, Priority.FINAL)

    await say(engine.open(Open()), case.audio, interim=failing_guess)

    assert_same_windows(spy.streams[0], case.windows)
