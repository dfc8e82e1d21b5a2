"""What a listener's process spends on a large room in which three people talk.

    python -m benchmarks.large_room [--tracks 50] [--seconds 120] [--noise-dbfs -70] [--sdk-streams]

The tracks are LiveKit's local ones, and the silent ones carry noise. Their sources run in
this process too, and count. The engine answers at once, in another process.
--sdk-streams reads the tracks with the SDK's own AudioStream, to show what room/ffi.py saves.
"""

import argparse
import asyncio
import contextlib
import random
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from livekit import rtc

import livekit_vibeasr
from benchmarks.instant import instant_server
from livekit_vibeasr import STT, RoomListener
from livekit_vibeasr.client.frames import to_frame
from livekit_vibeasr.core.audio import SAMPLE_RATE, Pcm, to_pcm, to_samples
from livekit_vibeasr.media import read_audio
from livekit_vibeasr.room import ffi
from tests.support.rooms import LocalPerson, LocalStage

TALKERS = 3
WARM_UP_S = 10
REFILL_S = 3


@dataclass
class Cost:
    cores: float
    delays_s: list[float]
    memory_mb: list[float]


async def loop(person: LocalPerson, pcm: Pcm) -> None:
    """A source's cost grows with its queue, and with each call that waits for room in it."""
    size = to_samples(REFILL_S)
    while True:
        await person.source.capture_frame(to_frame(np.resize(pcm, size)))
        pcm = np.roll(pcm, -size)
        await asyncio.sleep(person.source.queued_duration - random.uniform(1, REFILL_S))


async def measure(
    url: str, voices: list[Pcm], num_tracks: int, seconds: float, noise_dbfs: float
) -> Cost:
    stage, rng = LocalStage(queue_s=3 * REFILL_S), np.random.default_rng(0)
    noises = [
        to_pcm(rng.normal(0, 10 ** (noise_dbfs / 20), 3 * SAMPLE_RATE)) for _ in range(num_tracks)
    ]
    cost = Cost(0.0, [], [])
    async with contextlib.aclosing(RoomListener(STT(url=url), captions=False)) as listener:
        playing = [
            asyncio.create_task(loop(await stage.join(f"person-{number}"), pcm))
            for number, pcm in enumerate([*voices, *noises][:num_tracks])
        ]
        await listener.start(stage.room)
        await asyncio.sleep(WARM_UP_S)
        listener.on("speech_ended", lambda edge: cost.delays_s.append(listener.now_s - edge.at_s))
        began, began_cpu = time.monotonic(), time.process_time()
        for _ in range(4):
            await asyncio.sleep(seconds / 4)
            cost.memory_mb.append(psutil.Process().memory_info().rss / 1e6)
        cost.cores = (time.process_time() - began_cpu) / (time.monotonic() - began)
        for task in playing:
            task.cancel()
    await stage.aclose()
    return cost


async def run(url: str, num_tracks: int, seconds: float, noise_dbfs: float) -> None:
    tracks = sorted(Path(livekit_vibeasr.__file__).parent.rglob("*.opus"))
    voices = [np.concatenate(list(read_audio(track))) for track in tracks[:TALKERS]]
    small = await measure(url, voices, TALKERS, seconds / 4, noise_dbfs)
    large = await measure(url, voices, num_tracks, seconds, noise_dbfs)
    print(f"{TALKERS} tracks: {small.cores:.1%} of a core; {num_tracks}: {large.cores:.1%}")
    print(f"Each silent track: {(large.cores - small.cores) / (num_tracks - TALKERS):.2%}")
    median_s, longest_s = np.percentile(large.delays_s, [50, 100])
    print(f"End of speech to final: median {median_s:.2f} s, longest {longest_s:.2f} s")
    print("Memory at each quarter:", *(f"{size:.0f} MB" for size in large.memory_mb))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tracks", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--noise-dbfs", type=float, default=-70)
    parser.add_argument("--sdk-streams", action="store_true")
    options = parser.parse_args()
    if options.sdk_streams:
        ffi.AudioStream = rtc.AudioStream
    with instant_server() as url:
        asyncio.run(run(url, options.tracks, options.seconds, options.noise_dbfs))


if __name__ == "__main__":
    main()
