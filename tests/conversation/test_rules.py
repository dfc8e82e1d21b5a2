"""The pure rules, and the benchmark that scores them."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import turn_taking
from benchmarks.floor_delay import SCENARIOS
from livekit_vibeasr import Addressed, Scene, Speaker, Turn
from livekit_vibeasr.conversation.language import english
from livekit_vibeasr.conversation.language.sentences import is_request, is_unfinished
from livekit_vibeasr.conversation.language.words import split
from livekit_vibeasr.core.endpointing import MAX_TURN_CHARS

ANA = Speaker("ana", "Ana")


def decide(text, name="Nova", other="Ben", **scene):
    room = Scene(1.0, (ANA, Speaker("other", other)), **scene)
    return Addressed(name).decide(Turn(ANA, text, 0.0, 1.0), room)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Nova", "NOVA!!! WHAT TIME IS IT"),
        ("Nova", "No-va — what time is it?"),
        ("Zoë", "zoe what time is it"),
        ("Sophia", "Sofiya, what time is it?"),
        ("R2D2", "Hey R2D2, what time is it?"),
        ("小娜", "小娜，现在几点？"),
        ("Nova", "Nova, wie spät ist es?"),
    ],
)
def test_a_name_is_heard_however_it_is_written(name, text):
    assert decide(text, name).answers


def test_a_look_alike_is_the_agent_unless_someone_present_has_that_name():
    assert decide("Nora, can you check?").answers
    assert not decide("Nora, can you check?", other="Nora Diaz").answers


def test_an_everyday_word_is_the_name_only_before_a_comma_and_a_request():
    assert decide("Never, tell us a story.").answers
    assert not decide("Never tell him that.").answers
    assert not decide("Never, I hate it.").answers


@pytest.mark.parametrize(
    ("text", "answered"),
    [
        ("Not yet, I asked, Nover about the numbers yesterday.", False),
        ("We told, Nova, about the delay.", False),
        ("I wanted to ask, Nova, about the numbers.", True),
        ("That is not what I asked, Nova, I meant Friday.", True),
        ("As I asked, Nova, in dollars please.", True),
    ],
)
def test_a_stray_comma_does_not_make_a_call_of_a_report(text, answered):
    assert decide(text).answers == answered


def test_a_person_with_the_agents_own_name_makes_it_unsure():
    assert decide("Nova, can you check?", other="Nova").action == "unsure"


@pytest.mark.parametrize(
    ("text", "unfinished"),
    [
        ("Send it to.", True),
        ("What is the weather in", True),
        ("I want the, uh", True),
        ("What is it for", False),
        ("Turn the lights on.", False),
        ("Who is it from?", False),
        ("Set a timer", False),
    ],
)
def test_an_unfinished_sentence_is_told_from_its_last_words(text, unfinished):
    assert is_unfinished(split(text)) == unfinished


VOCABULARY = st.sampled_from(sorted(english.EVERYDAY)) | st.sampled_from(
    ["Nova", "nova's", "Ben", "no va", ",", ".", "?", "and", "hey"]
)


@given(st.text() | st.lists(VOCABULARY, max_size=12).map(" ".join))
def test_any_text_gets_a_decision(text):
    is_unfinished(split(text))
    assert decide(text, answered_s={"ana": 0.0}).reason


@pytest.mark.parametrize("word", ["just ", "and ", "nova ", "okay "])
def test_a_recognisers_repetition_loop_gets_a_decision(word):
    text = "I'll " + word * (MAX_TURN_CHARS // len(word))
    assert decide(text, answered_s={"ana": 0.0}).reason
    assert not is_request(split(text)[1:])


def run_benchmark(monkeypatch, capsys, path):
    monkeypatch.setattr(sys, "argv", ["turn_taking.py", str(path)])
    turn_taking.main()
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def test_addressed_meets_its_targets_on_the_development_scenarios(monkeypatch, capsys):
    assert sum(len(scenario.turns) for scenario in turn_taking.load(SCENARIOS)) >= 200
    rates = run_benchmark(monkeypatch, capsys, SCENARIOS)
    assert rates["false_answers"] <= 0.05
    assert rates["missed_answers"] <= 0.10


def test_the_benchmark_counts_mistakes_and_takes_an_answer_to_last_two_seconds(
    monkeypatch, capsys, tmp_path
):
    lines = [
        ("Nova, hello.", 0, "listen"),
        ("Is it late?", 12.5, "answer"),
        ("Is it dark?", 26, "answer"),
        ("Good night.", 40, "listen"),
    ]
    turns = [
        {"speaker": "Ana", "text": t, "start": s, "end": s + 1, "expect": e} for t, s, e in lines
    ]
    path = tmp_path / "scenarios.jsonl"
    path.write_text(
        json.dumps({"agent": "Nova", "people": ["Ana", "Ben"], "turns": turns}) + "\n\n"
    )
    assert run_benchmark(monkeypatch, capsys, path) == {"false_answers": 0.5, "missed_answers": 0.5}

    path.write_text('{"agent": "Nova"}')
    with pytest.raises(SystemExit, match="line 1"):
        run_benchmark(monkeypatch, capsys, path)
