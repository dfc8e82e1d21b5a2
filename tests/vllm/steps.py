"""Counts the decoder's forward passes while a golden case is spoken."""

import collections
import contextlib

from livekit_vibeasr.engines.base import Priority
from tests.engines.vibevoice.driving import say


@contextlib.contextmanager
def counting_steps(engine):
    """Yield the passes made for each priority. A pass samples exactly one token."""
    llm, steps = engine.decoder.llm, collections.Counter()
    generate = llm.generate

    async def counted(*args, priority):
        async with contextlib.aclosing(generate(*args, priority=priority)) as outputs:
            async for output in outputs:
                steps[priority] += len(output.outputs[0].token_ids)
                yield output

    llm.generate = counted
    try:
        yield steps
    finally:
        llm.generate = generate


async def speak(engine, case, interim_samples=None):
    """Return the final segments, and the steps for each priority."""
    heard = 0

    async def interim(recognizer, tail):
        nonlocal heard
        heard += interim_samples
        # An interim on the whole clip would hand the final its answer.
        if heard < len(case.audio):
            await recognizer.decode_tail(tail, Priority.INTERIM)

    with counting_steps(engine) as steps:
        recognizer = engine.open(case.options)
        segments = await say(
            recognizer, case.audio, step=interim_samples, interim=interim_samples and interim
        )
    return segments, steps
