"""The engine computes what Microsoft's code computes, however it is driven."""

import asyncio
import contextlib
import itertools

import pytest
import torch

from livekit_vibeasr.core.protocol import Open, join_text
from livekit_vibeasr.engines.base import InterimDropped, Priority
from livekit_vibeasr.engines.vibevoice.engine import load
from tests.support.vibevoice import (
    CHUNK_SAMPLES,
    MINIATURE,
    WINDOW_SAMPLES,
    assert_same_windows,
    plain_loop,
    read_clip,
)

from .driving import CASES, UNCAPPED, read_case, say


async def decode(engine, case):
    chunks = engine.decode(case.audio, context_info=case.context_info, max_tokens=case.max_tokens)
    return [text async for text in chunks]


async def interim(recognizer, tail):
    with contextlib.suppress(InterimDropped):
        await recognizer.decode_tail(tail, Priority.INTERIM)


@pytest.mark.parametrize("name", CASES)
async def test_decode_matches_the_reference(engine, spy, name):
    case = read_case(name)

    assert await decode(engine, case) == case.texts
    assert_same_windows(spy.windows, case.windows)


@pytest.mark.parametrize("name", ["hotwords", "meeting_capped"])
def test_the_plain_loop_of_the_tests_matches_the_reference(engine, name):
    case = read_case(name)
    starts = range(0, len(case.audio), CHUNK_SAMPLES)
    windows = [case.audio[start : start + WINDOW_SAMPLES] for start in starts]

    ours = plain_loop(engine, windows, context_info=case.context_info, max_tokens=case.max_tokens)

    assert_same_windows(ours, case.windows)


async def test_bfloat16_gives_the_same_text():
    engine = load(MINIATURE, name="miniature", device="cpu", dtype=torch.bfloat16)
    case = read_case("meeting_partial")

    assert await decode(engine, case) == case.texts
    network = engine.checkpoint.network
    assert {weight.dtype for weight in network.parameters()} == {torch.bfloat16}
    assert network.model.language_model.rotary_emb.inv_freq.dtype == torch.float32
    await engine.aclose()


@pytest.mark.parametrize("name", UNCAPPED)
async def test_interims_change_nothing(engine, spy, name):
    case = read_case(name)

    await say(engine.open(case.options), case.audio, step=55_000, interim=interim)

    assert len(spy.windows) > len(case.windows)
    assert_same_windows(spy.streams[0], case.windows)


async def test_streams_at_once_do_not_disturb_each_other(engine, spy):
    cases = [read_case(name) for name in UNCAPPED]
    capped = read_case("meeting_capped")
    streams = [say(engine.open(c.options), c.audio, step=150_000, interim=interim) for c in cases]

    texts, *_ = await asyncio.gather(decode(engine, capped), *streams)

    assert texts == capped.texts
    for committed, case in zip(spy.streams, cases, strict=True):
        assert_same_windows(committed, case.windows)


async def test_guesses_cancelled_in_the_middle_of_a_step_change_nothing(engine, spy):
    case, loop = read_case("meeting"), asyncio.get_running_loop()
    layer = engine.checkpoint.network.model.language_model.layers[0]
    cancelled = []

    async def cancelled_guess(recognizer, tail):
        task = asyncio.create_task(recognizer.decode_tail(tail, Priority.FINAL))
        steps = itertools.count()

        async def cancel():
            task.cancel()
            await asyncio.wait([task])

        def on_step(*_):
            if next(steps) == len(cancelled) % 3:
                asyncio.run_coroutine_threadsafe(cancel(), loop).result()

        with layer.register_forward_hook(on_step):
            await asyncio.wait([task])
        cancelled.append(task.cancelled())

    await say(engine.open(Open()), case.audio, step=60_000, interim=cancelled_guess)

    assert sum(cancelled) >= 3
    assert_same_windows(spy.streams[0], case.windows)


async def test_segments_carry_the_speakers_words_and_times(engine):
    audio = read_clip("meeting.wav")

    segments = await say(engine.open(Open(shared_mic=True)), audio)

    turns = itertools.groupby(segments, lambda segment: segment.label)
    assert [(label, join_text(turn)) for label, turn in turns] == [
        (0, "Good morning everyone, shall we start with the release plan?"),
        (1, "Yes. The build passed last night, so we can ship on Thursday."),
        (0, "Great, I will tell the support team."),
    ]
    assert (segments[0].start, segments[-1].end) == (0, len(audio))
    assert all(a.start < a.end == b.start for a, b in itertools.pairwise(segments))


@pytest.mark.parametrize("keep_context", [False, True])
async def test_finish_commits_the_guess_only_to_a_kept_context(engine, spy, keep_context):
    recognizer = engine.open(Open(keep_context=keep_context))
    audio = read_clip("meeting.wav")

    first = await say(recognizer, audio[:80_000], step=40_000, interim=interim)
    second = await say(recognizer, audio[3 * CHUNK_SAMPLES :])

    assert [len(context) for context in spy.contexts] == ([3] if keep_context else [2, 1])
    assert (first[0].context, second[0].context) == (0, 0 if keep_context else 1)
    for context in spy.contexts:
        assert_same_windows(context, plain_loop(engine, [window.audio for window in context]))
