"""The pure rules, and the benchmark that scores them."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import turn_taking
from benchmarks.floor_delay import SCENARIOS
from livekit_vibeasr import Addressed, Decision, Ruling, Scene, Speaker, Turn
from livekit_vibeasr.conversation.language import only_calls
from livekit_vibeasr.core.endpointing import MAX_TURN_CHARS
from livekit_vibeasr.core.languages import every_language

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
    "text",
    [
        "Nova, apply the discount",
        "Nova, focus on the budget",
        "Nova, embed the chart",
        "nova apply the discount",
        "Nova focus on the budget.",
        "And Nova Copy the finance team.",
        "Hallo Nova, was steht auf meiner Liste?",
        "Nova, dis-moi l'heure",
        "Nova, kun je dat opzoeken?",
        "Nova, voisitko tarkistaa?",
        "Novert, should we wait?",
        "Do you agree with that, Nelver?",
        "Pineover, find a recipe.",
        "Alone over, are you there?",
        "Nova reserva la sala.",
        "Nova, actually, just cancel it.",
        "ノバ、英語でありがとうは何と言えばいい？",
        "Nova work out the annual price.",
        "Insiste com eles, Nova, e diz que é urgente.",
        "Nova prépare l'ordre du jour.",
        "Redige uma notificação pra eles Nova.",
        "えーとNova今の在庫数わかる？",
        "Нова, который час?",
        "ノヴァさん、今何時？",
        "노바야 지금 몇 시야",
        "노바 이 문서 요약해 줘",
        "诺娃，现在几点？",
        "Tell us a joke. Never",
    ],
)
def test_a_name_that_is_set_off_is_a_call_in_any_language(text):
    assert decide(text).answers


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("Nova said so.", "listen"),
        ("Frag doch Nova.", "listen"),
        ("Moreover, can we afford it?", "listen"),
        ("노바가 틀렸어요.", "listen"),
        ("Precisamos de uma sala nova.", "listen"),
        ("カサノバ、見た？", "listen"),
        ("아까 제가 노바, 서버 재시작해 줘, 했더니 권한이 없대요.", "listen"),
        ("Nova cut me off.", "unsure"),
        ("Today we launch Nova.", "unsure"),
        ("Chi è squalificato Nova?", "unsure"),
        ("Marketing wants to sponsor Nova.", "unsure"),
        ("you know ar are you planning to enter?", "unsure"),
        ("Nova explained the difference.", "unsure"),
        ("never focus on the budget.", "unsure"),
        ("Nova reserva siempre la sala.", "unsure"),
        ("Nova heeft dat gisteren gezegd.", "unsure"),
    ],
)
def test_only_certain_signs_rule_out_a_call_and_doubt_is_unsure(text, action):
    assert decide(text).action == action


@pytest.mark.parametrize(
    ("text", "other", "answered"),
    [
        ("Und am Freitag?", "Ben", True),
        ("Ja genau", "Ben", False),
        ("Great, thanks.", "Ben", False),
        ("はいありがとうございます", "Ben", False),
        ("Ah, that explains it.", "Ben", False),
        ("Thanks, can you move it?", "Ben", True),
        ("Menos mal.", "Ben", False),
        ("Um, Tuesday.", "Ben", True),
        ("Oh, I said Tuesday.", "Ben", True),
        ("Okay, the second one.", "Ben", True),
        ("Ah non, mercredi, mardi c'est férié.", "Ben", True),
        ("È via Verdi quindici, correggilo.", "Ben", True),
        ("Okay, and on Friday", "Ben", True),
        ("No, it's on Friday.", "Ben", True),
        ("Okay, that gives them two more days.", "Ben", False),
        ("Mike, can you do that?", "Michael", False),
        ("田中さん、どうですか？", "田中太郎", False),
        ("田中さんにも送って。", "田中太郎", True),
    ],
)
def test_a_follow_up_is_told_from_talk_to_the_others(text, other, answered):
    assert decide(text, other=other, answered_s={"ana": 0.0}).answers == answered


def test_thanks_in_the_middle_of_an_answer_end_it():
    assert decide("Okay, thanks.", answering=ANA, answered_s={"ana": 1.0}).answers


@pytest.mark.parametrize(("answer_end_s", "action"), [(-2.0, "unsure"), (-0.5, "answer")])
def test_a_question_after_someone_else_has_spoken_may_be_for_them(answer_end_s, action):
    remark = Turn(Speaker("other", "Ben"), "That ticket is mine.", -1.5, -1.0)
    scene = {
        "recent": (Ruling(remark, Decision("listen", "")),),
        "answered_s": {"ana": answer_end_s},
    }
    assert decide("Can you close it this week?", **scene).action == action


@pytest.mark.parametrize(
    ("before", "agent_said", "answered"),
    [
        ("These lines are paths.", "I see.", False),
        ("These lines are paths.", "Which ones?", True),
        ("Nova, the map.", "Here it is.", True),
        ("Can you zoom in?", "Done.", True),
    ],
)
def test_one_answer_does_not_lead_to_one_for_each_sentence_of_a_talk(before, agent_said, answered):
    recent = (Ruling(Turn(ANA, before, -6, -4), Decision("answer", "")),)
    scene = {"recent": recent, "answered_s": {"ana": -1.0}, "agent_said": agent_said}
    assert decide("The street network.", **scene).answers == answered


@pytest.mark.parametrize(
    ("before", "action", "text"),
    [
        ("Monday.", "answer", "No, sorry, Tuesday."),
        ("Monday.", "answer", "Yes."),
        ("Great, thanks.", "listen", "Can you also order lunch?"),
    ],
)
def test_a_short_answer_or_thanks_leave_the_exchange_open(before, action, text):
    recent = (Ruling(Turn(ANA, before, -6, -4), Decision(action, "")),)
    assert decide(text, recent=recent, answered_s={"ana": -5.0}).answers


@pytest.mark.parametrize("text", ["Hey Nova", "Also, Nova,", "ねえノバさん", "노바야"])
def test_a_bare_call_is_told_from_one_with_its_request(text):
    assert only_calls(text, ["Nova"])
    assert not only_calls(f"{text} stop", ["Nova"])


VOCABULARY = st.sampled_from(sorted(every_language().common.words)) | st.sampled_from(
    ["Nova", "nova's", "Ben", "no va", ",", ".", "?", "and", "hey"]
)


@given(st.text() | st.lists(VOCABULARY, max_size=12).map(" ".join))
def test_any_text_gets_a_decision(text):
    only_calls(text, ["Nova"])
    assert decide(text, answered_s={"ana": 0.0}).reason


@pytest.mark.parametrize("word", ["just ", "and ", "nova ", "okay ", "ノバ"])
def test_a_recognisers_repetition_loop_gets_a_decision(word):
    text = "I'll " + word * (MAX_TURN_CHARS // len(word))
    assert decide(text, answered_s={"ana": 0.0}).reason


def run_benchmark(monkeypatch, capsys, path):
    monkeypatch.setattr(sys, "argv", ["turn_taking.py", str(path)])
    turn_taking.main()
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def test_addressed_meets_its_targets_on_the_development_scenarios(monkeypatch, capsys):
    assert sum(len(scenario.turns) for scenario in turn_taking.load(SCENARIOS)) >= 200
    rates = run_benchmark(monkeypatch, capsys, SCENARIOS)
    assert rates["false_answers"] <= 0.05
    assert rates["missed_answers"] <= 0.10


@pytest.mark.parametrize("given", [True, False])
def test_addressed_meets_its_targets_in_ten_languages_given_or_not(given):
    scenarios = turn_taking.load(SCENARIOS.with_name("languages.jsonl"))
    assert len({scenario.language for scenario in scenarios}) == 10
    for scenario in scenarios:
        scenario.language = scenario.language if given else None
    rates = turn_taking.score(turn_taking.addressed, scenarios)
    assert rates["false_answers"] <= 0.04
    assert rates["missed_answers"] <= 0.06


def test_calls_are_answered_as_parakeet_wrote_them(monkeypatch, capsys):
    rates = run_benchmark(monkeypatch, capsys, SCENARIOS.with_name("calls_heard.jsonl"))
    assert rates["missed_answers"] <= 0.05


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
