"""Scores an LLM's minutes of real meetings against those that people wrote.

    python benchmarks/minutes_quality.py CORPUS --url http://localhost:11434/v1 --model qwen3

CORPUS holds reference.json, which is SegLST with an `id` on each segment, and minutes.json. That
has a row for each `session_id`, whose `decisions` and `actions` each list their `evidence` ids.
The server's key is VIBEASR_LLM_API_KEY.
"""

import argparse
import asyncio
import json
import os
import re
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from livekit_vibeasr import Speaker, Utterance, openai_llm
from livekit_vibeasr.notes.minutes import Item, Minutes, build_minutes, save_minutes, summarize
from livekit_vibeasr.notes.minutes.render import to_markdown

ROLES = {
    "PM": "Project Manager",
    "ID": "Industrial Designer",
    "UI": "Interface Designer",
    "ME": "Marketing Expert",
}
NEAR_LINES = 2
"""An item finds a person's sentence if it cites a line this close to one that they linked."""


@dataclass
class AnnotatedMeeting:
    """A transcript as minutes, and the lines behind each decision and action that people noted."""

    minutes: Minutes
    decisions: list[set[int]]
    actions: list[set[int]] | None
    """None where a corpus lists actions among its decisions."""


def load_corpus(folder: Path, names: list[str] | None = None) -> dict[str, AnnotatedMeeting]:
    acts = json.loads((folder / "reference.json").read_text("utf-8"))
    rows = {e["session_id"]: e for e in json.loads((folder / "minutes.json").read_text("utf-8"))}
    if unknown := set(names or ()) - set(rows):
        raise SystemExit(f"{folder} has no meeting called {', '.join(sorted(unknown))}")
    return {
        name: _meeting(rows[name], [act for act in acts if act["session_id"] == name])
        for name in names or rows
    }


def _meeting(row: dict[str, Any], acts: list[dict[str, Any]]) -> AnnotatedMeeting:
    def speaker(key: str) -> Speaker:
        return Speaker(key, ROLES.get(row.get("roles", {}).get(key), key))

    def linked(section: str) -> list[set[int]]:
        lines = ({number[e] for e in each["evidence"] if e in number} for each in row[section])
        return [each for each in lines if each]

    acts = [act for act in acts if act["words"].strip()]
    acts.sort(key=lambda act: (act["start_time"], act["end_time"]))
    number = {act["id"]: at for at, act in enumerate(acts, 1)}
    said = [
        Utterance(str(e["id"]), speaker(e["speaker"]), e["words"], e["start_time"], e["end_time"])
        for e in acts
    ]
    started_at = datetime(2005, 1, 1, tzinfo=UTC)
    minutes = build_minutes(said, title=row["session_id"], started_at=started_at, status="final")
    actions = linked("actions") if "actions" in row else None
    return AnnotatedMeeting(minutes, linked("decisions"), actions)


def score(meeting: AnnotatedMeeting, minutes: Minutes) -> dict[str, int]:
    decided = minutes.decisions + (minutes.action_items if meeting.actions is None else ())
    return {
        "decisions found": _num_found(meeting.decisions, decided),
        "of decisions": len(meeting.decisions),
        "actions found": _num_found(meeting.actions or [], minutes.action_items),
        "of actions": len(meeting.actions or []),
        "decisions listed": len(minutes.decisions),
        "actions listed": len(minutes.action_items),
        "questions listed": len(minutes.open_questions),
        "rejected": sum(minutes.rejected.values()),
        "lines without notes": sum(e.last_line - e.first_line + 1 for e in minutes.failed_parts),
    }


def _num_found(wanted: list[set[int]], items: tuple[Item, ...]) -> int:
    cited = {number for item in items for number in item.lines}
    return sum(any(abs(a - b) <= NEAR_LINES for a in lines for b in cited) for lines in wanted)


def words_before_first_decision(minutes: Minutes) -> int | None:
    """In minutes.md, counting the title, the date, any notices and the citations."""
    before, heading, _ = to_markdown(minutes).partition("## Decisions")
    return len(re.findall(r"\S*\w\S*", before + heading)) if heading else None


async def run(args: argparse.Namespace) -> None:
    total: Counter[str] = Counter()
    async with openai_llm(args.url, args.model, os.environ.get("VIBEASR_LLM_API_KEY")) as llm:
        for name, meeting in load_corpus(args.corpus, args.meeting).items():
            began_s = time.monotonic()
            minutes = await summarize(meeting.minutes, llm, context_tokens=args.context)
            total.update(counts := score(meeting, minutes))
            more = {
                "words before the first decision": words_before_first_decision(minutes),
                "failure": minutes.notes_failure,
                "seconds": round(time.monotonic() - began_s),
            }
            print(json.dumps({"meeting": name} | counts | more), flush=True)
            if args.out:
                save_minutes(minutes, args.out / name)
    print(json.dumps({"meeting": "all", **total}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--url", required=True, help="An OpenAI-compatible server.")
    parser.add_argument("--model", required=True)
    parser.add_argument("--context", type=int, help="The model's context, in tokens.")
    parser.add_argument("--meeting", action="append", help="Only this one. Repeat it for more.")
    parser.add_argument("--out", type=Path, help="Keep each meeting's minutes in this folder.")
    asyncio.run(run(parser.parse_args()))


if __name__ == "__main__":
    main()
