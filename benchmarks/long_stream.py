"""Whether one stream with a kept context stays the same for a working day.

    python -m benchmarks.long_stream [--hours 8] [--every-s 60] [--noise-dbfs -70]

The miniature VibeVoice is in a second process. One person says a sentence every so often, at
44.1 kHz, and the audio goes as fast as it is answered. Noise at -55 dBFS keeps one VAD stream
working throughout.
"""

import argparse
import asyncio
import contextlib
import time
from dataclasses import dataclass, field

import numpy as np
import psutil
import soxr
from livekit.agents import APIConnectOptions
from livekit.agents.stt import RecognizeStream, SpeechEventType

from livekit_vibeasr import STT
from livekit_vibeasr.core.audio import SAMPLE_RATE, Pcm, to_pcm, to_waveform
from livekit_vibeasr.media import read_audio
from tests.faults.process import server_process
from tests.support.programs import ROOT
from tests.support.serving import free_port
from tests.support.tones import frames

RATE = 44_100
GOLDEN = ROOT / "tests/golden"
SENTENCE_S = 3.8
PATIENT = APIConnectOptions(timeout=60, liveness_timeout=60)


@dataclass
class Hour:
    delays_s: list[float] = field(default_factory=list)
    starts_s: list[float] = field(default_factory=list)


def compose(every_s: int, noise_dbfs: float) -> Pcm:
    """Return one period: noise, with the sentence ending 2 s before it does."""
    clip = to_waveform(np.concatenate(list(read_audio(GOLDEN / "clips/meeting.wav"))))
    sentence = soxr.resample(clip, SAMPLE_RATE, RATE)[: round(SENTENCE_S * RATE)]
    period = np.random.default_rng(0).normal(0, 10 ** (noise_dbfs / 20), every_s * RATE)
    period[-2 * RATE - len(sentence) : -2 * RATE] += sentence
    return to_pcm(period)


async def hear_period(stream: RecognizeStream, period: Pcm, origin_s: float, hour: Hour) -> None:
    """The delay runs from when the VAD finds the sentence, so it is the cost of all of it."""
    for frame in frames(period, 1.0, RATE):
        stream.push_frame(frame)
    began = time.perf_counter()
    async for event in stream:
        if event.type is SpeechEventType.START_OF_SPEECH:
            began = time.perf_counter()
        elif event.type is SpeechEventType.FINAL_TRANSCRIPT and event.alternatives[0].text:
            hour.starts_s.append(event.alternatives[0].start_time - origin_s)
        elif event.type is SpeechEventType.END_OF_SPEECH:
            hour.delays_s.append(time.perf_counter() - began)
            return


async def run(hours: int, every_s: int, period: Pcm) -> None:
    async with server_process("miniature", port := free_port()) as server:
        await measure(hours, every_s, period, port, server)


async def measure(hours: int, every_s: int, period: Pcm, port: int, server: psutil.Process) -> None:
    processes = psutil.Process(), server
    stt = STT(url=f"ws://127.0.0.1:{port}", keep_context=True, interim_results=False)
    stt.on("error", lambda failure: print("Error:", failure.error))
    began, per_hour = time.monotonic(), 3600 // every_s
    print("Hour  Sentences  Finals  Median delay, s  Start in period, s  Client, MB  Server, MB")
    async with contextlib.aclosing(stt.stream(conn_options=PATIENT)) as stream:
        for number in range(hours):
            hour = Hour()
            for index in range(number * per_hour, (number + 1) * per_hour):
                await hear_period(stream, period, index * every_s, hour)
            client_mb, server_mb = (each.memory_info().rss / 1e6 for each in processes)
            print(
                f"{number + 1:4}  {per_hour:9}  {len(hour.starts_s):6}  "
                f"{np.median(hour.delays_s):15.3f}  {np.median(hour.starts_s):18.3f}  "
                f"{client_mb:10.0f}  {server_mb:10.0f}",
                flush=True,
            )
    cpu_s = sum(sum(each.cpu_times()[:2]) for each in processes)
    print(f"{hours * 3600 / (time.monotonic() - began):.0f} times real time; {cpu_s:.0f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=8)
    parser.add_argument("--every-s", type=int, default=60)
    parser.add_argument("--noise-dbfs", type=float, default=-70)
    options = parser.parse_args()
    asyncio.run(run(options.hours, options.every_s, compose(options.every_s, options.noise_dbfs)))


if __name__ == "__main__":
    main()
