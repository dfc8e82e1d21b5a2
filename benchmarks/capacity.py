"""What the server itself adds to a final, and what overload does to the streams that it admits.

    python -m benchmarks.capacity [--seconds 30] [--crowd-only]

The engine is scripted to take 60 ms a request. The server and the streams are a process each, so
this needs two idle cores.
"""

import argparse
import asyncio
import math
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil

from livekit_vibeasr.bench import report
from livekit_vibeasr.bench.ramp import Bench
from livekit_vibeasr.bench.speech import find_clips
from livekit_vibeasr.bench.talker import PAUSE_S, play, stream_options
from livekit_vibeasr.cli.demo import TRACKS
from livekit_vibeasr.core.audio import to_seconds
from livekit_vibeasr.media import read_audio
from livekit_vibeasr.server.scheduler import FULL_OCCUPANCY
from tests.support.replica import CHUNK_SAMPLES, WINDOW_SAMPLES, replica
from tests.support.serving import free_port

COST_S = 0.06
FEW_SLOTS = 4
EARLIER_SHARE = 0.25
HEAD_START_S = 15.0


def capacity(clips, slots):
    """The talkers whose finals and committed windows fill the engine as far as is allowed."""
    windows = sum(max(0, (len(clip) - WINDOW_SAMPLES) // CHUNK_SAMPLES + 1) for clip in clips)
    talk_s = sum(to_seconds(len(clip)) + PAUSE_S for clip in clips)
    return math.floor(FULL_OCCUPANCY * slots / COST_S / ((windows + len(clips)) / talk_s))


async def measure(label, clips, seconds, *, slots, talking, silent=0, stagger_s=3.0):
    port = free_port()
    options = stream_options(f"ws://127.0.0.1:{port}")
    async with replica(f"paced:{slots}", port) as process:
        server = psutil.Process(process.pid)
        began, cpu_s = time.monotonic(), sum(server.cpu_times()[:2])
        step = await Bench(options, clips, seconds, stagger_s).run(talking, silent)
        cores = (sum(server.cpu_times()[:2]) - cpu_s) / (time.monotonic() - began)
        memory = server.memory_info().rss / 2**20
    print(f"\n{label}\n{report.HEADER}\n{report.row(step)}")
    print(
        f"Added to a final at p95: {(step.p95_s - COST_S) * 1000:.0f} ms, with flushes sent up to "
        f"{step.own_lag_s * 1000:.0f} ms late. Server: {cores:.2f} cores, {memory:.0f} MiB. "
        f"Load average: {os.getloadavg()[0]:.1f}",
        flush=True,
    )


async def play_together(options, clips, starts, end, first_seed=0):
    streams = (
        play(options, clips, seed, start, end) for seed, start in enumerate(starts, first_seed)
    )
    return await asyncio.gather(*streams)


def play_crowd(*arguments):
    return asyncio.run(play_together(*arguments, first_seed=1000))


async def measure_earlier(pool, clips, seconds, earlier, crowd):
    """Return the earlier streams' p95, from the instant in which the crowd arrives.

    The crowd has its own process, so that its connecting does not delay the others' flushes.
    """
    port, loop = free_port(), asyncio.get_running_loop()
    options = stream_options(f"ws://127.0.0.1:{port}")
    async with replica(f"paced:{FEW_SLOTS}", port):
        began = time.monotonic()
        instant, end = began + HEAD_START_S, began + HEAD_START_S + seconds
        ours, theirs = await asyncio.gather(
            play_together(options, clips, np.linspace(began, began + 3, earlier).tolist(), end),
            loop.run_in_executor(pool, play_crowd, options, clips, [instant] * crowd, end),
        )
    finals = [final for t in ours for final in zip(t.flushed_at, t.delays_s, strict=True)]
    p95_s, first_p95_s = (
        np.percentile([delay_s for at, delay_s in finals if instant <= at < until], 95)
        for until in (end, instant + 10)
    )
    print(
        f"{earlier} earlier streams and a crowd of {crowd}: p95 {p95_s * 1000:.0f} ms, and "
        f"{first_p95_s * 1000:.0f} ms in the first 10 s. Refused: {sum(t.refused for t in ours)} "
        f"earlier, {sum(t.refused for t in theirs)} of the crowd. "
        f"Failed: {sum(bool(t.failure) for t in ours + theirs)}. "
        f"Load average: {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    return p95_s


async def measure_crowd(clips, seconds, full):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(capacity, clips, FEW_SLOTS).result()  # Wait for its imports.
        calm_s, crowded_s = [
            await measure_earlier(pool, clips, seconds, round(EARLIER_SHARE * full), crowd)
            for crowd in (0, 2 * full)
        ]
    print(f"With the crowd, the earlier streams' p95 is {crowded_s / calm_s:.2f} times as high")


async def main(seconds, crowd_only):
    clips = [
        c for path in sorted(TRACKS.glob("*.opus")) for c in await find_clips(read_audio(path))
    ]
    full = capacity(clips, FEW_SLOTS)
    await measure_crowd(clips, seconds, full)
    if crowd_only:
        return
    await measure("64 slots, 500 streams", clips, seconds, slots=64, talking=100, silent=400)
    runs = [
        ("90% of capacity", round(0.9 * full), 3.0),
        ("twice the capacity, arriving over 20 s", 2 * full, 20.0),
        ("twice the capacity, all at once", 2 * full, 0.0),
    ]
    for label, talking, stagger_s in runs:
        label = f"{FEW_SLOTS} slots, {label}"
        await measure(label, clips, seconds, slots=FEW_SLOTS, talking=talking, stagger_s=stagger_s)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30.0)
    parser.add_argument("--crowd-only", action="store_true", help="Only the crowd on a busy server")
    asyncio.run(main(**vars(parser.parse_args())))
