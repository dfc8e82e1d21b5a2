"""Times finals on calls played in real time, beside LiveKit's StreamAdapter on the same server.

    python -m benchmarks.latency DIR [--calls N]

DIR holds `<session>.<speaker>.flac`. The server is VIBEASR_URL, or else one is started. Both
tracks of a call play at once. The end of speech is where LiveKit's VAD puts it, for both systems.
"""

import argparse
import asyncio
import bisect
import itertools
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from livekit.agents import inference, stt, vad

from benchmarks.instant import instant_server
from livekit_vibeasr import STT, private_server
from livekit_vibeasr.core.audio import Pcm, to_samples
from livekit_vibeasr.media import read_audio
from tests.support.tones import frames, silence

ENDPOINT_S = 0.5
FRAME_S = 0.02
FINAL = stt.SpeechEventType.FINAL_TRANSCRIPT


def detector() -> vad.VAD:
    return inference.VAD(min_silence_duration=ENDPOINT_S)


async def ends_of_speech(pcm: Pcm) -> list[float]:
    stream = detector().stream()
    for frame in frames(pcm, FRAME_S):
        stream.push_frame(frame)
    stream.end_input()
    ends = [
        event.timestamp - event.silence_duration
        async for event in stream
        if event.type is vad.VADEventType.END_OF_SPEECH
    ]
    await stream.aclose()
    return ends


async def speak(stream: stt.RecognizeStream, pcm: Pcm, began: float) -> None:
    """Deliver each frame when its last sample has been spoken."""
    for number, frame in enumerate(frames(pcm, FRAME_S), start=1):
        await asyncio.sleep(began + number * FRAME_S - time.monotonic())
        stream.push_frame(frame)


async def delays(recognizer: stt.STT, pcm: Pcm, ends_s: list[float]) -> list[float]:
    async def play() -> None:
        await speak(stream, pcm, began)
        stream.end_input()

    async with recognizer.stream() as stream:
        began = time.monotonic()
        playing = asyncio.create_task(play())
        finals_s = [
            time.monotonic() - began
            async for event in stream
            if event.type is FINAL and event.alternatives[0].text
        ]
        await playing
    # A final answers the latest end of speech whose endpoint had passed.
    return [at_s - ends_s[bisect.bisect(ends_s, at_s - 0.9 * ENDPOINT_S) - 1] for at_s in finals_s]


async def compare(calls: list[list[Pcm]]) -> None:
    systems = {
        "vibeasr.STT": lambda: STT(endpoint_s=ENDPOINT_S),
        "StreamAdapter": lambda: stt.StreamAdapter(stt=STT(), vad=detector()),
    }
    measured = defaultdict(list)
    for tracks in calls:
        ends = [await ends_of_speech(pcm) for pcm in tracks]
        for name, make in systems.items():
            played = await asyncio.gather(*map(delays, [make() for _ in tracks], tracks, ends))
            measured[name] += itertools.chain(*played)
    for name, seconds in measured.items():
        report(f"End of speech to final, {name}", seconds)
    ours, theirs = (np.median(seconds) for seconds in measured.values())
    print(f"Ratio of the medians: {ours / theirs:.2f}")


async def time_flushes(url: str, pcm: Pcm) -> None:
    """Flush in the middle of speech, when nothing has been decoded ahead."""
    seconds = []
    ends = [to_samples(end_s - 0.1) for end_s in await ends_of_speech(pcm) if end_s > 1]
    async with STT(url=url).stream() as stream:
        for end in itertools.islice(itertools.cycle(ends), 60):
            await speak(stream, pcm[end - to_samples(0.7) : end], time.monotonic())
            flushed = time.monotonic()
            stream.flush()
            while (event := await anext(stream)).type is not FINAL:
                pass
            if event.alternatives[0].text:
                seconds.append(time.monotonic() - flushed)
    report("Flush to final, on an engine that answers at once", seconds)


def report(title: str, seconds: list[float]) -> None:
    median, p95 = 1000 * np.percentile(seconds, [50, 95])
    print(f"{title}: median {median:.1f} ms, p95 {p95:.1f} ms, of {len(seconds)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--calls", type=int)
    options = parser.parse_args()
    sessions = defaultdict(list)
    for path in sorted(options.folder.glob("*.flac")):
        sessions[path.name.split(".")[0]].append(np.concatenate([*read_audio(path), silence(2)]))
    calls = list(sessions.values())[: options.calls]
    with instant_server() as url:
        asyncio.run(time_flushes(url, calls[0][0]))
    with private_server():
        asyncio.run(compare(calls))


if __name__ == "__main__":
    main()
