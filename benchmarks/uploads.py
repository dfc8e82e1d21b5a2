"""Accuracy of an upload on Parakeet, and what it costs a live stream, for each length of piece.

    python -m benchmarks.uploads DATA/speech/read-english [--files 20] [--piece-s 12 30]

The folder's first files, each of one speaker, are joined into one recording. While it is
transcribed, a live stream commits a second of speech every few seconds.
"""

import argparse
import asyncio
import json
import time
from collections import defaultdict
from pathlib import Path

import jiwer
import numpy as np
from whisper_normalizer.english import EnglishTextNormalizer

from livekit_vibeasr.core.audio import SAMPLE_RATE, Pcm, to_samples, to_seconds
from livekit_vibeasr.core.protocol import Audio, Commit, Open
from livekit_vibeasr.media import read_audio
from livekit_vibeasr.server import Server
from livekit_vibeasr.server.transcriptions import live_model
from tests.server.client import connected
from tests.server.test_transcriptions import create, to_wav
from tests.support.parakeet import parakeet

LIVE_EVERY_S = 3.0


def join_files(folder: Path, num_files: int) -> tuple[str, Pcm]:
    words = defaultdict(list)
    rows = json.loads((folder / "reference.json").read_bytes())
    for row in sorted(rows, key=lambda row: row["start_time"]):
        track = folder / f"{row['session_id']}.{row['speaker']}.flac"
        words[track if track.exists() else folder / f"{row['session_id']}.flac"] += [row["words"]]
    files = sorted(words)[:num_files]
    pcm = np.concatenate([piece for file in files for piece in read_audio(file)])
    return " ".join(text for file in files for text in words[file]), pcm


async def final_delay_s(server: Server, pcm: Pcm) -> float:
    async with connected(server, Open(interims=False)) as client:
        began = time.perf_counter()
        await client.send(Audio(0, 0, pcm), Commit(utterance=0))
        await client.receive("ack")
        return time.perf_counter() - began


async def main(folder: Path, num_files: int, lengths_s: list[float]) -> None:
    reference, pcm = join_files(folder, num_files)
    normalise = EnglishTextNormalizer()
    loudest = max(0, int(pcm.argmax()) - SAMPLE_RATE // 2)
    speech = pcm[loudest : loudest + SAMPLE_RATE]
    async with Server(parakeet(), port=0) as server:
        print(f"{to_seconds(len(pcm)):.0f} s, {len(reference.split())} words")
        print(f"A live final alone: {await final_delay_s(server, speech):.2f} s")
        for length_s in lengths_s:
            live_model.SHORT_PIECE_SAMPLES = live_model.LONG_PIECE_SAMPLES = to_samples(length_s)
            began, delays_s = time.perf_counter(), []
            upload = asyncio.create_task(create(server, to_wav(pcm), language="en"))
            while not upload.done():
                delays_s.append(await final_delay_s(server, speech))
                await asyncio.wait([upload], timeout=LIVE_EVERY_S)
            error_rate = jiwer.wer(normalise(reference), normalise(upload.result().text))
            took_s = time.perf_counter() - began
            print(
                f"Pieces of up to {length_s:.0f} s: WER {100 * error_rate:.1f}%, "
                f"took {took_s:.0f} s, slowest live final {max(delays_s):.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", type=int, default=20)
    parser.add_argument("--piece-s", type=float, nargs="+", default=[12, 30])
    arguments = parser.parse_args()
    asyncio.run(main(arguments.folder, arguments.files, arguments.piece_s))
