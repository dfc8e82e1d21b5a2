"""Erases each of two real speakers, and has Parakeet transcribe the take that remains.

    python -m benchmarks.erasure FOLDER

FOLDER has a track for each speaker, as headsets/ does, whose microphones hear each other. The take
is transcribed as it is stored, with no echo removed. The erased person's words are counted only
if the other person does not say them too.
"""

import asyncio
import itertools
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import typer

from benchmarks.conversations import read_reference
from livekit_vibeasr import STT, forget_person
from livekit_vibeasr.evaluation.scoring import normalise
from livekit_vibeasr.media import read_audio
from tests.notes.support import audio_of, record
from tests.support.parakeet import parakeet
from tests.support.serving import serve, transcribe


async def measure(folder: Path) -> Counter[str]:
    reference, counts = read_reference(folder), Counter[str]()
    async with serve(parakeet()) as server:
        stt = STT(url=server.url, language="en", interim_results=False)
        for session in sorted({row["session_id"] for row in reference}):
            files = sorted(folder.glob(f"{session}.*.flac"))
            tracks = {e.stem.rpartition(".")[2]: np.concatenate([*read_audio(e)]) for e in files}
            said = {who: Counter[str]() for who in tracks}
            for row in (row for row in reference if row["session_id"] == session):
                said[row["speaker"]].update(normalise(row["words"]).split())
            with tempfile.TemporaryDirectory() as root:
                taker = await record(stt, Path(root), tracks)
                await taker.write_minutes()
                for which, (erased, other) in enumerate(itertools.permutations(tracks), 1):
                    copy = shutil.copytree(taker.folder, Path(root, str(which)))
                    await asyncio.to_thread(forget_person, copy, erased)
                    theirs = Counter(
                        {w: n for w, n in said[erased].items() if w not in said[other]}
                    )
                    for when, each in (("before", taker.folder), ("after", copy)):
                        lines = await transcribe(stt, {other: audio_of(each)[other]})
                        heard = Counter(normalise(" ".join(line.text for line in lines)).split())
                        row = f"erasing speaker {which}, {when}"
                        counts[f"{row}, theirs"] += (heard & theirs).total()
                        counts[f"{row}, the other's"] += (heard & said[other]).total()
    return counts


def main(folder: Path) -> None:
    for name, count in sorted(asyncio.run(measure(folder)).items()):
        print(f"{name}: {count} words")


if __name__ == "__main__":
    typer.run(main)
