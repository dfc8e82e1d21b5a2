"""One meeting of tones, in which Ben says Zofia's name."""

import json
import re
import shutil
from pathlib import Path

import numpy as np

from livekit_vibeasr import Speaker
from livekit_vibeasr.engines.base import OfflineResult
from livekit_vibeasr.media import read_audio
from tests.notes.minutes.meeting import entry
from tests.notes.support import shout, words_in
from tests.support.tones import script

ZOFIA, BEN = Speaker("zofia-q", "Zofia Quarrel"), Speaker("ben", "Ben")
TALK = {
    ZOFIA: script(0.5, "good morning bye", 3.0, "seven nine six", 3.5),
    BEN: script(2.0, "hello there yes", 3.5, "ten thanks stop", 1.5),
}
OPTIONS = {"title": "Review with Zofia", "metadata": {"host": "zofia-q"}}
NOTES = {
    "summary": [entry("Zofia Quarrel and Ben met", [2], "hello there yes")],
    "decisions": [entry("It is seven nine six", [3], "seven nine six")],
    "action_items": [entry("Ben is to greet Zofia, hello", [2], "hello there yes", owner="Ben")],
}
[STORED] = Path(__file__).with_name("stored-0.1.0").glob("*/")
BENS = [("Ben", "hello there yes"), ("Ben", "ten thanks [erased]")]
BENS_AUDIO = ["hello there yes ten thanks stop"] * 2  # His take, and the mix.
HERS = re.compile(rb"(?i)zofia|quarrel|morn|seven")


def hear(audio, context=""):
    """The offline model writes the tone for "stop" as her name."""
    segments = shout(audio).segments
    texts = (each.text.lower().replace("stop", "Zofia") for each in segments)
    return OfflineResult(
        tuple(e.model_copy(update={"text": text}) for e, text in zip(segments, texts, strict=True))
    )


def copy_of(folder, root):
    return Path(shutil.copytree(folder, root / folder.name))


def said(minutes):
    return [(line.speaker, line.text) for line in minutes.lines]


def traces(root, pattern=HERS):
    """Return the files and folders that have a pattern in their name or their bytes."""
    return [
        str(path.relative_to(root))
        for path in root.rglob("*")
        if pattern.search(path.name.encode() + (path.read_bytes() if path.is_file() else b""))
    ]


def heard(folder):
    """Return the words in each audio file."""
    files = sorted(folder.glob("audio/*"))
    return [words_in(np.concatenate([*read_audio(path)])) for path in files]


def append(folder, *records):
    with (folder / "journal.jsonl").open("a") as journal:
        journal.writelines(f"{json.dumps(record)}\n" for record in records)
