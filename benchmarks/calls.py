"""Scores `vibeasr transcribe` on two-track calls, and counts the words it hears in non-speech.

    python -m benchmarks.calls DIR

DIR holds bank-calls/ (`<session>.<speaker>.flac` and a SegLST reference.json) and non-speech/
(`*.ogg`). The server is VIBEASR_URL, or else one is started.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks.conversations import read_reference
from livekit_vibeasr import private_server
from livekit_vibeasr.evaluation.scoring import Row, cpwer


def transcribe(files: Iterable[Path]) -> list[Row]:
    command = [sys.executable, "-m", "livekit_vibeasr.cli", "transcribe", "--format=seglst"]
    result = subprocess.run([*command, *sorted(files)], stdout=subprocess.PIPE, check=True)
    return json.loads(result.stdout)


def score_calls(folder: Path) -> None:
    reference, heard = read_reference(folder), []
    for session in sorted({row["session_id"] for row in reference}):
        rows = transcribe(folder.glob(f"{session}.*.flac"))
        said = [row for row in reference if row["session_id"] == session]
        print(f"{session}: cpWER {cpwer(said, rows):.1f}%", flush=True)
        heard += rows
    print(f"All calls: cpWER {cpwer(reference, heard):.1f}%", flush=True)


def count_phantom_words(folder: Path) -> None:
    total = 0
    for file in sorted(folder.glob("*.ogg")):
        words = [word for row in transcribe([file]) for word in row["words"].split()]
        print(f"{file.name}: {len(words)} words", *words, flush=True)
        total += len(words)
    print(f"All non-speech: {total} words")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with private_server():
        score_calls(folder / "bank-calls")
        count_phantom_words(folder / "non-speech")


if __name__ == "__main__":
    main()
