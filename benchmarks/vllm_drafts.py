"""The decoder steps that finals cost on real vLLM, with interims as their drafts and without.

    .venv-vllm/bin/python -m benchmarks.vllm_drafts

It speaks the golden cases to the miniature. Committed windows count as finals. The figures are
counts, so they do not depend on the machine.
"""

import asyncio

from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.engines.base import Priority
from livekit_vibeasr.engines.vibevoice.engine import load
from tests.engines.vibevoice.driving import UNCAPPED, read_case
from tests.support.vibevoice import MINIATURE
from tests.vllm import on_cpu
from tests.vllm.steps import speak

INTERIM_EVERY_S = (None, 0.4, 0.8)


async def measure(engine):
    cases = [read_case(name) for name in UNCAPPED]
    num_windows = sum(len(case.windows) for case in cases)
    print(f"| Interims | Steps for {num_windows} final windows | Share | Steps for interims |")
    print("| --- | --- | --- | --- |")
    plain = None
    for every_s in INTERIM_EVERY_S:
        texts, steps = await speak(engine, cases, every_s and to_samples(every_s))
        finals, interims = steps[Priority.FINAL], steps[Priority.INTERIM]
        plain = plain or (texts, finals)
        if texts != plain[0]:
            raise SystemExit("A draft changed the text")
        label = f"Every {every_s} s" if every_s else "None, so no drafts"
        print(f"| {label} | {finals} | {finals / plain[1]:.0%} | {interims} |", flush=True)
    await engine.aclose()


if __name__ == "__main__":
    on_cpu.prepare()
    asyncio.run(measure(load(MINIATURE, name="miniature", device="cpu", vllm=on_cpu.SETTINGS)))
