"""Counts an agent's answers in meetings at which no agent was present, so that each is false.

    python -m benchmarks.false_calls ami/reference.json icsi/reference.json [--name Nova]

The files are transcripts in SegLST, and each segment is taken as one turn.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.turn_taking import Line, Scenario, addressed


def meetings(path: Path) -> list[list[Line]]:
    lines = defaultdict(list)
    for segment in json.loads(path.read_text(encoding="utf-8-sig")):
        lines[segment["session_id"]].append(
            Line(
                speaker=segment["speaker"],
                text=segment["words"],
                start=segment["start_time"],
                end=segment["end_time"],
                expect="listen",
            )
        )
    return list(lines.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--name", default="Nova")
    arguments = parser.parse_args()
    hours, counts = 0.0, Counter[str]()
    for lines in (each for path in arguments.files for each in meetings(path)):
        people = sorted({line.speaker for line in lines})
        hours += max(line.end for line in lines) / 3600
        for line, decision in addressed(Scenario(agent=arguments.name, people=people, turns=lines)):
            counts["answers" if decision.answers else decision.action] += 1
            if decision.action != "listen":
                print(f"{decision.action} ({decision.reason}): {line.text}")
    totals = {"hours": round(hours, 1), "answers": counts["answers"], "unsure": counts["unsure"]}
    print(json.dumps(totals))


if __name__ == "__main__":
    main()
