"""Times the index and searches over a store of hour-long meetings.

    python -m benchmarks.meeting_search MINUTES_FOLDER [--meetings 2000]

MINUTES_FOLDER holds ami/ and icsi/, each with a reference.json. Their transcripts are cut into
hours, which are repeated, two to a day. Every search opens the index and lists the store anew.
"""

import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import typer

from livekit_vibeasr import Minutes, Speaker, Utterance, list_meetings, search_meetings
from livekit_vibeasr.notes.meetings import index
from livekit_vibeasr.notes.minutes import build_minutes
from livekit_vibeasr.notes.store.schema import Header, State

START = datetime(2024, 1, 1, tzinfo=UTC)
WORDS_PER_HOUR = 9000
SEARCHES: list[tuple[str, dict[str, Any]]] = [
    ("the", {}),
    ("remote control battery", {}),
    ("kubernetes", {}),
    ("yeah okay the banana", {}),
    ("the", {"speaker": "nobody"}),
    ("think", {"speaker": "mn015", "since": date(2024, 2, 1), "until": date(2024, 3, 1)}),
    ("迁移文档", {}),
]


def hours(folder: Path) -> list[Minutes]:
    """Each line is one person's turn."""
    files = sorted(folder.glob("*/reference.json"))
    acts = [act for file in files for act in json.loads(file.read_bytes())]
    acts.sort(key=lambda act: (act["session_id"], act["start_time"]))
    found, lines, at_s = [], list[Utterance](), 0.0
    for who, turn in itertools.groupby(acts, lambda act: act["speaker"]):
        text = " ".join(act["words"] for act in turn)
        start_s, at_s = at_s, at_s + len(text.split()) * 3600 / WORDS_PER_HOUR
        lines.append(Utterance(str(len(lines)), Speaker(who, who), text, start_s, at_s))
        if at_s >= 3600:
            lines.append(
                Utterance("last", Speaker("mei", "李梅"), "我来写迁移文档。", at_s, at_s + 2)
            )
            found.append(build_minutes(lines, title="Hour", started_at=START, status="final"))
            lines, at_s = [], 0.0
    return found


def store(root: Path, number: int, hour: Minutes) -> None:
    started_at = START + timedelta(hours=12 * number)
    (folder := root / f"{started_at:%Y-%m-%d_%H%M%S}").mkdir()
    for name, value in {
        "meeting.json": Header(title=hour.title, started_at=started_at),
        "state.json": State(finished_at=started_at),
        "minutes.json": hour.model_copy(update={"started_at": started_at}),
    }.items():
        (folder / name).write_text(value.model_dump_json(), "utf-8")


def timed(call: Callable[[], list[Any]]) -> tuple[float, int]:
    began = time.perf_counter()
    count = len(call())
    return time.perf_counter() - began, count


def main(folder: Path, meetings: int = 2000) -> None:
    texts = hours(folder)
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        for number in range(meetings):
            store(root, number, texts[number % len(texts)])
        cpu_s = time.process_time()
        took_s, count = timed(partial(list_meetings, root))
        print(
            f"{count} meetings, from {len(texts)} different hours: indexed in {took_s:.0f} s "
            f"({time.process_time() - cpu_s:.0f} s of CPU), "
            f"{(root / index.INDEX).stat().st_size / 1e6:.0f} MB",
            flush=True,
        )
        for words, options in SEARCHES:
            runs = [timed(partial(search_meetings, root, words, **options)) for _ in range(5)]
            times_s = [took_s for took_s, _ in runs]
            print(
                f"{words!r} {options}: {runs[0][1]} hits, median {statistics.median(times_s):.2f} "
                f"s, slowest {max(times_s):.2f} s"
            )
        store(root, meetings, texts[0])
        with mock.patch.object(index, "read_preview", wraps=index.read_preview) as read:
            took_s, _ = timed(partial(search_meetings, root, "the"))
        print(f"after adding one: {took_s:.2f} s, {read.call_count} meeting read")


if __name__ == "__main__":
    typer.run(main)
