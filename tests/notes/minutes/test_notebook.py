"""Whatever an LLM says about its notes, none is lost without a checked successor."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livekit_vibeasr import Utterance
from livekit_vibeasr.notes.minutes.checks import Checker
from livekit_vibeasr.notes.minutes.notebook import Notebook

from .meeting import ANA, entry, minutes_of

SECTIONS = {"d": "decisions", "a": "action_items", "q": "open_questions"}


def reconcile(kinds, *changes):
    """Note n is on line n: a decision, action, question or point, or (e) a typed decision."""
    said = [f"Statement number {n} stands" for n in range(1, len(kinds) + 1)]
    chat = [
        Utterance("", ANA, f"/decision {n + 1}", 5.0 * n, 5.0 * n)
        for n, kind in enumerate(kinds)
        if kind == "e"
    ]
    talk = [(ANA, "" if kind == "e" else text) for kind, text in zip(kinds, said, strict=True)]
    minutes = minutes_of(talk, chat=chat)
    notebook = Notebook(minutes)
    for n, (kind, text) in enumerate(zip(kinds, said, strict=True), 1):
        note = entry(str(n), [n], text)
        topic = {"topics": [note | {"text": "Topic", "points": [note]}]}
        if kind != "e":
            reply = topic if kind == "p" else {SECTIONS[kind]: [note]}
            notebook.add(reply, Checker(minutes.lines, minutes.attendees))
    reply = {"changes": [{"note": note, "is": what, "by": by} for note, what, by in changes]}
    notebook.apply(reply, notebook.standing)
    return notebook.sections()


def outcome(sections):
    """Such as "d3<1<2": decision 3 stands, with 1 and 2 as its history."""
    return " ".join(
        "<".join([kind + item.text, *(old.text for old in item.replaces)])
        for kind, section in SECTIONS.items()
        for item in sections[section]
    )


@pytest.mark.parametrize(
    ("kinds", "changes", "expected"),
    [
        ("ddd", [(1, "replaced", 2), (2, "replaced", 3)], "d3<1<2"),
        ("ddd", [(2, "replaced", 3), (1, "replaced", 2)], "d3<1<2"),
        ("ddd", [(1, "replaced", 3), (1, "repeated", 2)], "d3<2"),
        ("ddd", [(1, "replaced", 2), (2, "replaced", 3), (3, "repeated", 1)], "d3<2"),
        ("ddd", [(1, "replaced", 2), (1, "replaced", 3)], "d2<1 d3"),
        ("dd", [(1, "repeated", 2), (2, "repeated", 1)], "d2"),
        ("dd", [(2, "replaced", 1)], "d1 d2"),
        ("dd", [(1, "answered", 2), (1, "replaced", 1), (1, "replaced", 9), (0, "x", 1)], "d1 d2"),
        ("dp", [(1, "replaced", 2)], "d2<1"),
        ("dp", [(1, "repeated", 2)], "d1"),
        ("ad", [(1, "repeated", 2)], "a1"),
        ("ad", [(1, "replaced", 2)], "d2<1"),
        ("qp", [(1, "answered", 2)], ""),
        ("qq", [(1, "answered", 2), (2, "answered", 1)], "q2"),
        ("ed", [(1, "repeated", 2)], "d1"),
        ("ed", [(1, "replaced", 2)], "d1 d2"),
    ],
)
def test_what_stands_after_changes(kinds, changes, expected):
    assert outcome(reconcile(kinds, *changes)) == expected


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ({1: [], 2: [1]}, "d2<1"),
        ({3: [2], 2: [1], 1: []}, "d3<1<2"),
        ({1: [1], 2: []}, "d1 d2"),
    ],
)
def test_a_reply_that_lists_a_decision_and_gives_it_as_history_shows_it_once(listed, expected):
    minutes = minutes_of([(ANA, f"Statement number {n} stands") for n in (1, 2, 3)])
    notes = {n: entry(str(n), [n], f"Statement number {n} stands") for n in (1, 2, 3)}
    decisions = [notes[n] | {"replaces": [notes[e] for e in old]} for n, old in listed.items()]
    notebook = Notebook(minutes)

    notebook.add({"decisions": decisions}, Checker(minutes.lines, minutes.attendees))

    assert outcome(notebook.sections()) == expected


_NUMBERS = st.integers(-1, 7)
_CHANGES = st.tuples(_NUMBERS, st.sampled_from(["repeated", "replaced", "answered"]), _NUMBERS)


@given(st.text("daqpe", min_size=1, max_size=6), st.lists(_CHANGES, max_size=8))
def test_no_changes_lose_a_persons_item_or_list_one_twice(kinds, changes):
    sections = reconcile(kinds, *changes)
    listed = [item for section in SECTIONS.values() for item in sections[section]]
    assert sum(item.entered for item in listed) == kinds.count("e")
    assert len({item.text for item in listed}) == len(listed)
    assert listed or not set(kinds) & set("da")
