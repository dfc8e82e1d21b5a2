"""Measures the time from a listener's final to the LLM's request, in a real `AgentSession`.

    python -m benchmarks.floor_delay [--turns 100] [--people 8]

The history is full, a bystander is in mid-sentence, and no preflight gives a head start. The
figure includes LiveKit's own share, so it is an upper bound on what the floor adds. Nothing
on the way waits, so the wall time exceeds the event loop's CPU time only on a busy machine.
"""

import argparse
import asyncio
import json
import logging
import time
from pathlib import Path

import numpy as np

from benchmarks.turn_taking import load
from tests.support.conversations import Call

NAMES = "Ana Ben Carla Dev Elif Farid Grace Hiro Ines Jamal Kemi Lars Mei Nils Omar Priya".split()
SCENARIOS = Path(__file__).parent / "scenarios" / "development.jsonl"


def clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.thread_time()])


async def measure(turns: int, people: list[str]) -> list[np.ndarray]:
    scenarios = [scenario for scenario in load(SCENARIOS) if scenario.agent != "Nova"]
    side_talk = [line.text for s in scenarios for line in s.turns if line.expect == "listen"]
    call = await Call().start(people=people)
    requested_at = []
    chat = call.llm.chat

    def timed_chat(**options):
        requested_at.append(clocks())
        call.llm.requests.clear()
        return chat(**options)

    call.llm.chat = timed_chat
    for number in range(500):
        call.say(people[1].lower(), side_talk[number % len(side_talk)])
    delays_ms = []
    for number in range(turns):
        call.skip(11)
        asker, bystander = (people[(number + n) % len(people)].lower() for n in (0, 1))
        remark = side_talk[number % len(side_talk)]
        call.begin(bystander, remark)
        await call.settle()
        requested_at.clear()
        began_at = clocks()
        await call.ask(asker, f"Could you tell us what item {number} on the agenda is, Nova?")
        delays_ms.append(1000 * (requested_at[0] - began_at))
        call.say(bystander, remark)
    await call.aclose()
    return delays_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=100)
    parser.add_argument("--people", type=int, default=8, choices=range(2, len(NAMES) + 1))
    arguments = parser.parse_args()
    logging.getLogger("livekit.agents").setLevel(logging.ERROR)
    delays_ms = asyncio.run(measure(arguments.turns, NAMES[: arguments.people]))
    percentiles = {
        f"{clock}_p{p}_ms": round(float(value), 1)
        for p in (50, 95)
        for clock, value in zip(("wall", "cpu"), np.percentile(delays_ms, p, axis=0), strict=True)
    }
    print(json.dumps({"turns": len(delays_ms), **percentiles}))


if __name__ == "__main__":
    main()
