"""Parakeet's accuracy and cost on whole utterances, and what keyterms change, without the server.

Usage: python -m benchmarks.cpu_engine SPEECH_FOLDER

keyterms/read-english.json gives each utterance's `keyterms`, and which of them are `spoken`.
"""

import asyncio
import json
import time
from collections import Counter
from pathlib import Path

import psutil
import typer

from benchmarks.compose import read_audio
from benchmarks.conversations import read_reference
from livekit_vibeasr.core.audio import to_seconds
from livekit_vibeasr.core.protocol import MAX_KEYTERMS, Open, join_text
from livekit_vibeasr.core.text import word_keys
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


async def score_keyterms(engine: Engine, speech: Path) -> None:
    lists = json.loads((speech / "keyterms/read-english.json").read_bytes())
    totals = {"no keyterms": Counter(), "keyterms": Counter()}
    for row in read_reference(speech / "read-english"):
        audio = read_audio(speech / "read-english" / f"{row['session_id']}.flac")
        spoken, listed = (lists[row["session_id"]][key] for key in ("spoken", "keyterms"))
        given = [*spoken, *(term for term in listed if term not in spoken)][:MAX_KEYTERMS]
        said = Counter(word_keys(row["words"]))
        rare, terms = (set(word_keys(" ".join(each))) for each in (spoken, given))
        for total, keyterms in zip(totals.values(), ((), given), strict=True):
            recognizer = engine.open(Open(language="en", keyterms=keyterms))
            text = join_text((await recognizer.decode_tail(audio, Priority.FINAL)).segments)
            heard = Counter(word_keys(text))
            total["rare words"] += sum(said[key] for key in rare)
            total["missed"] += sum((said - heard)[key] for key in rare)
            total["distractors written"] += sum(heard[key] for key in terms - set(said))
            total["all errors"] += word_errors([row], [{**row, "words": text}], ["en"]).count
    for name, total in totals.items():
        print(f"{name}: " + ", ".join(f"{count:.0f} {what}" for what, count in total.items()))


def main(speech: Path) -> None:
    started = time.process_time()
    engine = load_engine(Placement(CPU_MODEL))
    print(f"load: {time.process_time() - started:.0f} CPU s")
    for name in ("read-english", "read-european"):
        asyncio.run(score(engine, speech / name))
    asyncio.run(score_keyterms(engine, speech))
    memory = psutil.Process().memory_info()
    print(
        f"resident: {memory.rss / 1e9:.1f} GB, of which mapped files {memory.shared / 1e9:.1f} GB"
    )


if __name__ == "__main__":
    typer.run(main)
