"""Scores the `Addressed` policy, with no LLM, beside answer-everything and a plain wake word.

    python benchmarks/turn_taking.py benchmarks/scenarios/development.jsonl [--mistakes]

The file has one scenario a line; docs/floor-policies.md gives the format.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from livekit_vibeasr import Addressed, Decision, Speaker, Turn
from livekit_vibeasr.conversation.floor.floor import AgentStatus, Floor
from livekit_vibeasr.core.languages import plain_words
from livekit_vibeasr.core.text import find_phrase

ANSWER_S = 2.0


class Line(BaseModel):
    speaker: str
    text: str
    start: float
    end: float
    expect: Literal["answer", "listen"]


class Scenario(BaseModel):
    agent: str
    people: list[str]
    turns: list[Line]
    language: str | None = None


Decider = Callable[[Scenario], Iterator[tuple[Line, Decision]]]


def answer_everything(scenario: Scenario) -> Iterator[tuple[Line, Decision]]:
    for line in scenario.turns:
        yield line, Decision("answer", "every turn")


def wake_word(scenario: Scenario) -> Iterator[tuple[Line, Decision]]:
    for line in scenario.turns:
        found = find_phrase(plain_words(scenario.agent), plain_words(line.text)) is not None
        yield line, Decision("answer" if found else "listen", "the wake word")


def addressed(scenario: Scenario) -> Iterator[tuple[Line, Decision]]:
    """The floor sees its own earlier decisions, never the expected ones."""
    floor = Floor(Addressed(scenario.agent, language=scenario.language))
    for name in scenario.people:
        floor.speaker_joined(Speaker(name, name))
    free_s = 0.0
    for line in sorted(scenario.turns, key=lambda line: line.end):
        while floor.answering and free_s <= line.end:
            free_s = _answer_next(floor, free_s)
        turn = Turn(Speaker(line.speaker, line.speaker), line.text, line.start, line.end)
        floor.speaker_joined(turn.speaker)
        decision = floor.consider(turn, line.end)
        floor.turn_decided(turn, decision)
        if decision.action == "interrupt" or not floor.answering:
            free_s = _answer_next(floor, line.end)
        yield line, decision


def _answer_next(floor: Floor, now_s: float) -> float:
    """End any answer, begin the next, and return when that one will end."""
    floor.agent_changed(AgentStatus(), now_s)
    if floor.waiting:
        floor.answer_began(floor.waiting[0])
        floor.agent_changed(AgentStatus(floor.answering, working=True, speaking=True), now_s)
    return now_s + ANSWER_S


def score(decider: Decider, scenarios: list[Scenario]) -> dict[str, float]:
    results = [result for scenario in scenarios for result in decider(scenario)]
    false = [decision.answers for line, decision in results if line.expect == "listen"]
    missed = [not decision.answers for line, decision in results if line.expect == "answer"]
    return {
        "false_answers": sum(false) / max(1, len(false)),
        "missed_answers": sum(missed) / max(1, len(missed)),
    }


def load(path: Path) -> list[Scenario]:
    scenarios = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), start=1):
        try:
            if line.strip():
                scenarios.append(Scenario.model_validate_json(line))
        except ValidationError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    if not any(scenario.turns for scenario in scenarios):
        raise ValueError(f"{path} has no turns")
    return scenarios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--mistakes", action="store_true", help="list the wrong decisions")
    arguments = parser.parse_args()
    try:
        scenarios = load(arguments.file)
    except (OSError, ValueError) as error:
        sys.exit(str(error))

    for scenario in scenarios if arguments.mistakes else ():
        for line, decision in addressed(scenario):
            if decision.answers != (line.expect == "answer"):
                print(f"{scenario.agent}: {decision.action} ({decision.reason}): {line.text}")
    expected = [line.expect for scenario in scenarios for line in scenario.turns]
    print(f"{expected.count('answer')} turns to answer, {expected.count('listen')} to listen to")
    print(f"{'':<18}{'false answers':>15}{'missed answers':>16}")
    deciders = {
        "answer everything": answer_everything,
        "wake word": wake_word,
        "Addressed": addressed,
    }
    for name, decider in deciders.items():
        rates = score(decider, scenarios)
        print(f"{name:<18}{rates['false_answers']:>15.1%}{rates['missed_answers']:>16.1%}")
    print(json.dumps(score(addressed, scenarios)))


if __name__ == "__main__":
    main()
