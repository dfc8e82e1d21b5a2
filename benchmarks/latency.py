"""Times finals on calls played in real time, beside LiveKit's StreamAdapter on the same server.

    python -m benchmarks.latency DIR [--seconds S]

DIR holds `<session>.<speaker>.flac`. The server is VIBEASR_URL, or else one is started. Both
tracks of a call play at once. The end of speech is where LiveKit's VAD puts it, for both systems.
It also compares the final after 3 s of unbroken speech with that after 18 s. The default run
takes under 5 minutes.
"""

import argparse
import asyncio
import bisect
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from livekit.agents import inference, stt, vad

from benchmarks.instant import instant_server
from livekit_vibeasr import STT, private_server
from livekit_vibeasr.client.speech import find_speech
from livekit_vibeasr.client.vad import DefaultVAD
from livekit_vibeasr.core.audio import Pcm, to_samples, to_seconds
from livekit_vibeasr.media import read_audio
from tests.support.tones import frames, silence

ENDPOINT_S = 0.5
FRAME_S = 0.02
SHORT_S, LONG_S, REPEATS = 3, 18, 3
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
    # A final answers the latest end of speech whose endpoint had passed. A second final after one
    # end is for quiet speech that only the plugin's VAD heard, and has no end to be timed from.
    answered_s: dict[int, float] = {}
    for at_s in finals_s:
        answered_s.setdefault(bisect.bisect(ends_s, at_s - 0.9 * ENDPOINT_S), at_s)
    return [at_s - ends_s[count - 1] for count, at_s in answered_s.items() if count]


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
    late_s = np.percentile(measured["vibeasr.STT"], 95) - ENDPOINT_S
    print(f"Our p95, after the endpoint: {1000 * late_s:.0f} ms", flush=True)


async def without_pauses(tracks: list[Pcm]) -> Pcm:
    """Join the tracks' runs of speech, leaving out the short ones, at which a VAD may falter."""
    runs = []
    for pcm in tracks:
        for stretch in await find_speech([(0, pcm)], DefaultVAD(), ENDPOINT_S):
            spans = (span for span in stretch.speech if span.duration_s > 1)
            runs += [pcm[to_samples(start_s) : to_samples(end_s)] for start_s, end_s in spans]
    return np.concatenate(runs)


async def compare_lengths(speech: Pcm) -> None:
    """Each short utterance is the end of a long one, so that both stop on the same sound."""
    measured = defaultdict(list)
    for number in range(1, REPEATS + 1):
        end = to_samples(number * LONG_S)
        for length_s in SHORT_S, LONG_S:
            pcm = np.concatenate(
                [silence(0.3), speech[end - to_samples(length_s) : end], silence(1)]
            )
            seconds = await delays(STT(endpoint_s=ENDPOINT_S), pcm, await ends_of_speech(pcm))
            if len(seconds) == 1:  # Otherwise the VAD found a break after all.
                measured[length_s] += seconds
    for length_s in SHORT_S, LONG_S:
        report(f"End of speech to final, after {length_s} s", measured[length_s])
    ratio = np.median(measured[LONG_S]) / np.median(measured[SHORT_S])
    print(f"Ratio of {LONG_S} s to {SHORT_S} s: {ratio:.2f}", flush=True)


def first_seconds(calls: list[list[Pcm]], seconds: float) -> Iterator[list[Pcm]]:
    for tracks in calls:
        if seconds > 0:
            yield [np.concatenate([pcm[: to_samples(seconds)], silence(1)]) for pcm in tracks]
        seconds -= to_seconds(len(tracks[0]))


async def time_flushes(url: str, pcm: Pcm) -> None:
    """Flush in the middle of speech, when nothing has been decoded ahead."""
    seconds = []
    ends = [to_samples(end_s - 0.1) for end_s in await ends_of_speech(pcm) if end_s > 1]
    async with STT(url=url).stream() as stream:
        for end in itertools.islice(itertools.cycle(ends), 20):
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
    parser.add_argument("--seconds", type=float, default=80, help="of calls, for each system")
    options = parser.parse_args()
    sessions = defaultdict(list)
    for path in sorted(options.folder.glob("*.flac")):
        sessions[path.name.split(".")[0]].append(np.concatenate(list(read_audio(path))))
    calls = list(sessions.values())
    with instant_server() as url:
        asyncio.run(time_flushes(url, calls[0][0]))
    with private_server():
        asyncio.run(compare(list(first_seconds(calls, options.seconds))))
        speech = asyncio.run(without_pauses([pcm for tracks in calls for pcm in tracks]))
        asyncio.run(compare_lengths(speech))


if __name__ == "__main__":
    main()
