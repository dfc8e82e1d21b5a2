"""Times the VibeVoice engine at the 7B's shapes, with random weights and scripted token counts.

    python -m benchmarks.engine_speed --engine vllm

Each stream decodes full windows back to back, in one context, with no interims and no server.
The first row is a plain loop over one stream, as the paper describes it, written here: it is not
Microsoft's code or server. No row says anything about accuracy.
"""

import asyncio
import time
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import torch
import typer

from livekit_vibeasr.cli.options import VllmSettings, parse_vllm_settings
from livekit_vibeasr.core.audio import to_seconds
from livekit_vibeasr.core.protocol import Open
from livekit_vibeasr.engines.vibevoice.engine import VibeVoiceEngine

from .random_model import DECODER_7B, ENCODER_7B, on_vllm, random_checkpoint

SHAPES = {"7b": (DECODER_7B, ENCODER_7B), "miniature": ({}, {})}


class Scripted:
    """A decoder that always makes `num_tokens`, since random weights never stop by themselves."""

    def __init__(self, decoder, num_tokens):
        self._decoder, self._num_tokens = decoder, num_tokens

    def __getattr__(self, name):
        return getattr(self._decoder, name)

    def session(self):
        return Scripted(self._decoder.session(), self._num_tokens)

    async def generate(self, request):
        scripted = replace(request, stop_ids=frozenset(), max_tokens=self._num_tokens, until=None)
        return await self._decoder.generate(scripted)


@torch.inference_mode()
def plain_loop(checkpoint, window, num_windows, num_tokens):
    """Return the seconds that each window took."""
    network, vocabulary, cache, times = checkpoint.network, checkpoint.vocabulary, None, []

    def embed(*ids):
        return network.get_input_embeddings()(torch.tensor(ids, device=network.device))

    def feed(*rows):
        nonlocal cache
        inputs = torch.cat(rows)[None]
        output = network(inputs_embeds=inputs, cache=cache, use_cache=True, logits_to_keep=1)
        cache = output.cache
        return int(output.logits[0, -1].argmax())

    feed(embed(*vocabulary.prompt(())))
    for _ in range(num_windows):
        started = time.perf_counter()
        samples = torch.tensor(window, device=network.device, dtype=network.dtype)[None, None]
        rows = network.get_audio_features(samples, sample=False).pooler_output[0]
        token = feed(embed(vocabulary.speech_start), rows, embed(vocabulary.speech_end))
        for _ in range(num_tokens - 1):
            token = feed(embed(token))
        feed(embed(vocabulary.chunk_end))
        times.append(time.perf_counter() - started)
    return times


async def run_stream(engine, window, num_windows):
    recognizer, times = engine.open(Open()), []
    for _ in range(num_windows):
        started = time.perf_counter()
        await recognizer.commit_window(window)
        times.append(time.perf_counter() - started)
    recognizer.close()
    return times


async def run_engine(engine, name, window, counts, num_windows):
    await run_stream(engine, window, 1)
    for count in counts:
        started = time.perf_counter()
        streams = [run_stream(engine, window, num_windows) for _ in range(count)]
        times = np.concatenate(await asyncio.gather(*streams))
        report(engine.checkpoint, name, count, times, time.perf_counter() - started)
    await engine.aclose()


def report(checkpoint, name, count, times, elapsed_s):
    p50, p95 = 1000 * np.percentile(times, [50, 95])
    speed = len(times) * to_seconds(checkpoint.geometry.chunk_samples) / elapsed_s
    print(f"| {name} | {count} | {p50:.0f} | {p95:.0f} | {speed:.1f} |", flush=True)


def main(
    engine: Literal["transformers", "vllm"] = "transformers",
    device: str = "cuda",
    shapes: Literal["7b", "miniature"] = "7b",
    streams: Annotated[str, typer.Option(help="The numbers of streams to try.")] = "1,8,32,64",
    windows: int = 20,
    tokens: Annotated[int, typer.Option(help="For each window. Lively talk has 18.")] = 18,
    vllm: VllmSettings = None,
):
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    checkpoint = random_checkpoint(*SHAPES[shapes], device, dtype)
    size = checkpoint.geometry.window_samples
    window = np.random.default_rng(0).normal(0, 0.05, size).astype(np.float32)
    hardware = "CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"{hardware}, {shapes} shapes, random weights, {tokens} scripted tokens a window\n")
    print("| Decoder | Streams | Window, p50 (ms) | p95 (ms) | Seconds of audio a second |")
    print("| --- | --- | --- | --- | --- |")
    # The engine does without cuDNN's attention, which would slow the plain loop alone.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # The stop token costs a step too.
    times = plain_loop(checkpoint, window, windows + 1, tokens + 1)[1:]
    report(checkpoint, "Plain one-stream loop", 1, times, sum(times))
    if engine == "vllm":
        ours = on_vllm(checkpoint, parse_vllm_settings(vllm))
    else:
        ours = VibeVoiceEngine(checkpoint, name="random")
    ours.decoder = Scripted(ours.decoder, tokens + 1)
    counts = [int(count) for count in streams.split(",")]
    asyncio.run(run_engine(ours, f"Engine on {engine}", window, counts, windows))


if __name__ == "__main__":
    typer.run(main)
