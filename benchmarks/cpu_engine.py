"""Parakeet's accuracy and cost on whole utterances, without the server.

Usage: python -m benchmarks.cpu_engine SPEECH_FOLDER
"""

import asyncio
import time
from pathlib import Path

import psutil
import typer

from benchmarks.compose import read_audio
from benchmarks.conversations import read_reference
from livekit_vibeasr.core.audio import to_seconds
from livekit_vibeasr.core.protocol import Open, join_text
from livekit_vibeasr.engines.base import Engine, Priority
from livekit_vibeasr.engines.load import CPU_MODEL, load_engine
from livekit_vibeasr.engines.plan import Placement
from livekit_vibeasr.evaluation.scoring import Errors, word_errors


async def score(engine: Engine, folder: Path) -> None:
    errors, audio_s, cpu_s = Errors(), 0.0, 0.0
    for row in read_reference(folder):
        language = row.get("language", "en")
        audio = read_audio(next(folder.glob(f"{row['session_id']}.*")))
        started = time.process_time()
        decoded = await engine.open(Open(language=language)).decode_tail(audio, Priority.FINAL)
        cpu_s += time.process_time() - started
        audio_s += to_seconds(len(audio))
        errors += word_errors([row], [{**row, "words": join_text(decoded.segments)}], [language])
    wer = errors.percent
    print(f"{folder.name}: WER {wer:.1f}%, {cpu_s / audio_s:.2f} CPU s per second of audio")


def main(speech: Path) -> None:
    started = time.process_time()
    engine = load_engine(Placement(CPU_MODEL))
    print(f"load: {time.process_time() - started:.0f} CPU s")
    for name in ("read-english", "read-european"):
        asyncio.run(score(engine, speech / name))
    memory = psutil.Process().memory_info()
    print(
        f"resident: {memory.rss / 1e9:.1f} GB, of which mapped files {memory.shared / 1e9:.1f} GB"
    )


if __name__ == "__main__":
    typer.run(main)
