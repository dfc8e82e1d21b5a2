"""The server process's CPU time for one request to real vLLM, and the bytes that it sends.

    .venv-vllm/bin/python -m benchmarks.vllm_overhead

The audio rows have the 7B's width and type, but the decoder is a sliver, so that a CPU can run it.
Neither the encoders nor vLLM's engine core, which is another process, are counted.
"""

import asyncio
import time

import torch

from tests.vllm.on_cpu import count_sent_bytes
from tests.vllm.questions import framed, noise_history, writing

from .random_model import DECODER_7B, on_vllm, random_checkpoint

SLIVER = {
    "hidden_size": DECODER_7B["hidden_size"],
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
}
TOKENS = 18
REQUESTS = 16
CASES = [(1, 1), (1, 8), (10, 8), (163, 1), (163, 8)]
"""Windows in the history, and streams at once."""


async def guess_often(engine, history, count):
    """Each request has a new last window, as an interim or a final does."""
    for _ in range(count):
        window = framed(engine, history[-2].features)
        await engine.decoder.generate(writing((*history[:-3], *window), TOKENS))


async def measure(engine):
    sent = count_sent_bytes(engine.decoder.llm)
    print("| Windows of history | Streams at once | CPU time a request (ms) | Sent (MB) |")
    print("| --- | --- | --- | --- |")
    histories = {windows: noise_history(engine, windows) for windows, _ in CASES}
    for windows, streams in CASES:
        history = histories[windows]
        await guess_often(engine, history, 1)
        sent.clear()
        started = time.process_time()
        await asyncio.gather(
            *(guess_often(engine, history, REQUESTS // streams) for _ in range(streams))
        )
        cpu_ms = 1000 * (time.process_time() - started) / REQUESTS
        sent_mb = sum(sent) / REQUESTS / 1e6
        print(f"| {windows} | {streams} | {cpu_ms:.1f} | {sent_mb:.2f} |", flush=True)
    await engine.aclose()


if __name__ == "__main__":
    torch.set_num_threads(1)
    asyncio.run(measure(on_vllm(random_checkpoint(SLIVER, {}, "cpu", torch.bfloat16), {})))
