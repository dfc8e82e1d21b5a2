"""The bot's CPU time and memory for a long meeting of eight people, on scripted engines.

    python -m benchmarks.long_meeting MINUTES [--no-listening]

The people take turns, in tones, over faint noise on every track. The server is another process.
--no-listening gives the note-taker the audio and the finals directly, which is much quicker.
"""

import asyncio
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import typer

from livekit_vibeasr import STT, NoteTaker, RoomListener, Speaker, TrackAudio, Utterance
from livekit_vibeasr.core.audio import Pcm, Waveform, quietest_point, to_samples
from livekit_vibeasr.engines.base import OfflineResult
from livekit_vibeasr.notes.recording.writer import MAX_QUEUED_SAMPLES
from tests.notes.support import record, serving, shout
from tests.support.serving import tone_stt
from tests.support.tones import WORDS, script

PEOPLE = 8
TURN_S = 6.0
WORDS_PER_TURN = 20


def words_of(turn: int) -> str:
    return " ".join(np.random.default_rng(turn).choice(WORDS, WORDS_PER_TURN))


def track(person: int, num_turns: int) -> Iterator[Pcm]:
    rng = np.random.default_rng(person)
    for turn in range(num_turns):
        pcm = rng.integers(-8, 9, to_samples(TURN_S), np.int16)
        if turn % PEOPLE == person:
            speech = script(0.4, words_of(turn))
            pcm[: len(speech)] += speech
        yield pcm


def read_long(audio: Waveform, _: str) -> OfflineResult:
    segments, start = [], 0
    while start < len(audio):
        end = start + to_samples(60)
        if len(search := audio[end : end + to_samples(10)]) > to_samples(1):
            end += quietest_point(search, to_samples(0.3))
        else:
            end = len(audio)
        segments += (each.shifted(start) for each in shout(audio[start:end], "", 33).segments)
        start = end
    return OfflineResult(tuple(segments))


def run_server(parent: Connection) -> None:
    async def serve() -> None:
        async with serving(read_long) as server:
            parent.send(server.url)
            await asyncio.to_thread(parent.poll, None)

    asyncio.run(serve())


def report(stage: str, since_s: float) -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_mb = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{stage}: {time.process_time() - since_s:.1f} s of CPU, peak {peak_mb:.0f} MB", flush=True
    )
    return time.process_time()


async def dictate(stt: STT, directory: Path, tracks: dict[str, Iterator[Pcm]]) -> NoteTaker:
    listener = RoomListener(stt)
    taker = NoteTaker(listener, directory=directory)
    await taker.start()
    speakers = [Speaker(name, name) for name in tracks]
    for turn, blocks in enumerate(zip(*tracks.values(), strict=True)):
        start_s = turn * TURN_S
        for speaker, pcm in zip(speakers, blocks, strict=True):
            listener.emit("audio", TrackAudio(speaker, "", False, to_samples(start_s), pcm, pcm))
        said = Utterance("", speakers[turn % PEOPLE], words_of(turn), start_s + 0.4, start_s + 5.16)
        listener.emit("utterance", said)
        while taker._capture._recorder._writer._num_samples > MAX_QUEUED_SAMPLES // 4:
            await asyncio.sleep(0.01)
    return taker


async def meet(url: str, directory: Path, num_turns: int, listening: bool) -> None:
    since_s = report("start", 0.0)
    tracks = {f"person-{n}": track(n, num_turns) for n in range(PEOPLE)}
    stt = tone_stt(url, interim_results=False)
    taker = await (record if listening else dictate)(stt, directory, tracks)
    await taker.stop()
    since_s = report("listening and recording" if listening else "recording", since_s)
    minutes = await taker.write_minutes()
    report("the pass and the minutes", since_s)
    said = [(line.speaker, word) for line in minutes.lines for word in line.text.split()]
    expected = [
        (f"person-{turn % PEOPLE}", word)
        for turn in range(num_turns)
        for word in words_of(turn).upper().split()
    ]
    size_mb = sum(file.stat().st_size for file in directory.rglob("*")) / 1e6
    print(f"{minutes.status}, {len(said)} words, all right: {said == expected}; {size_mb:.0f} MB")


def main(minutes: float, listening: bool = True) -> None:
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=run_server, args=[theirs])
    server.start()
    try:
        with tempfile.TemporaryDirectory() as directory:
            asyncio.run(meet(ours.recv(), Path(directory), round(minutes * 60 / TURN_S), listening))
    finally:
        ours.send(None)
        server.join()


if __name__ == "__main__":
    typer.run(main)
