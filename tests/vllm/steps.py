"""Counts the decoder's forward passes while golden cases are spoken."""

import asyncio
import collections
import contextlib

from livekit_vibeasr.engines.base import InterimDropped, Priority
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


async def speak(engine, cases, interim_samples=None):
    """Speak the cases at once. Return their final segments, and the steps for each priority."""
    with counting_steps(engine) as steps:
        return await asyncio.gather(*(_speak(engine, c, interim_samples) for c in cases)), steps


async def _speak(engine, case, step):
    heard = 0

    async def interim(recognizer, tail):
        nonlocal heard
        heard += step
        # An interim on the whole clip would hand the final its answer.
        while heard < len(case.audio):
            # A busy machine drops interims, which would change the counts.
            with contextlib.suppress(InterimDropped):
                return await recognizer.decode_tail(tail, Priority.INTERIM)

    return await say(engine.open(case.options), case.audio, step=step, interim=step and interim)
