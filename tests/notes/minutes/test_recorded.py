"""Three real meetings, with replies that a model wrote. recorded/README.md describes them."""

import json
from pathlib import Path

import pytest

from benchmarks.minutes_quality import load_corpus, score, words_before_first_decision
from livekit_vibeasr.core.text import tokenize
from livekit_vibeasr.notes.minutes import summarize

from .meeting import Replier


def with_quotes(value, lines):
    if isinstance(value, list):
        return [with_quotes(each, lines) for each in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("quote"), list):
        number, first, count = value["quote"]
        text = lines[number - 1].text
        quoted = tokenize(text)[first : first + count]
        value = value | {"quote": text[quoted[0].start : quoted[-1].end]}
    return {key: with_quotes(each, lines) for key, each in value.items()}


@pytest.mark.parametrize("name", ["ES2011b", "IS1008d", "Bed017"])
async def test_a_capable_models_notes_arrive_whole_current_and_early(data, name):
    recorded = json.loads(
        Path(__file__).with_name("recorded").joinpath(f"{name}.json").read_bytes()
    )
    meeting = load_corpus(data / "minutes" / recorded["corpus"], [name])[name]
    replies = [with_quotes(each["reply"], meeting.minutes.lines) for each in recorded["exchanges"]]
    asked = []

    def answer(rules, rows):
        asked.append([rows[0].number, rows[-1].number])
        return replies[len(asked) - 1]

    llm = Replier(answer)
    minutes = await summarize(meeting.minutes, llm, context_tokens=recorded["context_tokens"])

    print(name, score(meeting, minutes), words_before_first_decision(minutes), "words before")
    assert asked == [each["rows"] for each in recorded["exchanges"]], "record the replies again"
    assert (minutes.rejected, minutes.notes_failure) == ({}, None)
    still_open = {number for item in minutes.open_questions for number in item.lines}
    assert still_open and not still_open & set(recorded["answered_questions"])
    for copies in recorded["repeated_decisions"]:
        assert sum(item.line in copies for item in minutes.decisions) == 1
    for section, num_repeats in [
        ("decisions", len(recorded["repeated_decisions"])),
        ("action_items", 0),
    ]:
        num_written = sum(len(reply.get(section, ())) for reply in replies)
        assert len(getattr(minutes, section)) == num_written - num_repeats
    assert words_before_first_decision(minutes) <= 120
    assert 5 <= len(minutes.topics) <= 8 and all(topic.points for topic in minutes.topics)
