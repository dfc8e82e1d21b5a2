"""Corrections reach every file, and last."""

import json
import re
from dataclasses import replace

import pytest

from livekit_vibeasr import Speaker, TimedWord, Utterance, fix_meeting
from livekit_vibeasr.notes.minutes import load_minutes
from livekit_vibeasr.notes.minutes.corrections import correct_lines
from livekit_vibeasr.notes.store.schema import CorrectedLine, Correction
from tests.notes.minutes.meeting import Replier, entry
from tests.notes.support import finish, recorded

from .support import STORED, TALK, append, copy_of, said, traces

FIXED = [
    ("Zofia Quarrel", "good morning bye"),
    ("Cy", "Kubeflow there yes"),
    ("Zofia Quarrel", "seven nine six"),
    ("Benjamin", "ten thanks Zofia"),
]


def fix_all(folder):
    fix_meeting(folder, replace={"hello": "Kubeflow"}, rename={"Ben": "Benjamin"})
    return fix_meeting(folder, speaker="Cy", lines=[2])


async def test_corrections_reach_every_file_and_the_notes(folder, command):
    word = await command("meetings", "fix", folder, "--replace", "hello=Kubeflow")
    moved = await command(
        "meetings", "fix", folder, "--speaker", "Cy", "--lines", "2", "--rename", "Ben=Benjamin"
    )

    minutes = load_minutes(folder)
    [task] = minutes.action_items
    assert (word.status, moved.out) == (0, f"{folder}/minutes.md\n")
    assert (said(minutes), minutes.revision) == (FIXED, 3)
    assert (task.text, task.owner) == ("Cy is to greet Zofia, Kubeflow", "Cy")
    assert task.quote == "Kubeflow there yes"
    assert set(traces(folder, re.compile(b"hello"))) == {
        "journal.jsonl",
        "final.json",
        "state.json",
    }


@pytest.mark.parametrize("lost", [None, "final.json", "state.json", "journal.jsonl"])
async def test_corrections_and_notes_last_through_a_new_pass_or_a_lost_file(folder, server, lost):
    fixed = fix_all(folder)
    if lost:
        (folder / lost).unlink()

    again = await finish(server.url, folder)

    assert said(again) == FIXED
    assert again.action_items == fixed.action_items
    assert lost or again.revision == fixed.revision


async def test_a_new_summary_is_written_from_the_corrected_lines(new, server):
    fix_all(new)
    llm = Replier({"decisions": [entry("Use Kubeflow", [2], "Kubeflow there yes")]})

    minutes = await finish(server.url, new, llm=llm)

    assert (said(minutes), minutes.decisions[0].text) == (FIXED, "Use Kubeflow")
    assert "hello" not in llm.requests[0][1]


async def test_corrections_before_the_pass_reach_its_minutes(server, root):
    folder = await recorded(server.url, root, TALK)

    assert fix_all(folder).status == "live"
    assert said(await finish(server.url, folder)) == FIXED


async def test_a_correction_is_posted_as_a_later_revision(root, command, hook):
    fix_meeting(folder := copy_of(STORED, root), replace={"hello": "Kubeflow"})

    await command("minutes", "--pending", folder.parent, "--webhook", hook.url)

    [(_, body)] = hook.posts
    assert (b'"revision":2' in body.replace(b" ", b""), b"Kubeflow" in body) == (True, True)


async def test_a_word_is_replaced_only_in_the_lines_that_are_named(new, server):
    append(new, {"type": "typed", "at_s": 7.5, "identity": "ben", "text": "hello again"})
    await finish(server.url, new)

    fix_meeting(new, replace={"hello": "Kubeflow"}, lines=[5])

    texts = [line.text for line in (await finish(server.url, new)).lines]
    assert (texts[1], texts[4]) == ("hello there yes", "Kubeflow again")


def test_a_correction_that_is_given_twice_is_made_once(new):
    first = fix_meeting(new, replace={"Zofia": "Zofia Quarrel"})

    assert fix_meeting(new, replace={"Zofia": "Zofia Quarrel"}) == first
    assert first.lines[3].text == "ten thanks Zofia Quarrel"


def test_a_correction_that_a_kill_kept_from_the_minutes_is_not_lost(new):
    before = (new / "minutes.json").read_bytes()
    fix_meeting(new, replace={"hello": "Kubeflow"})
    (new / "minutes.json").write_bytes(before)

    minutes = fix_meeting(new, replace={"yes": "no"})

    assert minutes.lines[1].text == "Kubeflow there no"
    assert len(json.loads((new / "state.json").read_text())["corrections"]) == 2


def test_a_line_that_a_new_pass_cut_differently_is_divided():
    words = tuple(TimedWord(text, n, n + 0.9) for n, text in enumerate("a b c d".split()))
    line = Utterance("1", Speaker("room", "Room (S3)", "S3"), "a b c d", 0, 3.9, words=words)
    elsewhere = replace(line, speaker=Speaker("cy", "Cy"))
    passage = CorrectedLine(speaker_id="room#S0", start_s=2, end_s=4)
    move = Correction(number=1, new="Ben", speaker_id="ben", passages=(passage,))

    parts = [(each.speaker.id, each.text) for each in correct_lines([line, elsewhere], move)]

    assert parts == [("room#S3", "a b"), ("ben", "c d"), ("cy", "a b c d")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "say what to correct"),
        (["--replace", "hello"], "OLD=NEW"),
        (["--replace", "hello=hi", "--replace", "hell=x"], "no 'hell' to replace"),
        (["--replace", "hello=hi", "--rename", "Cy=Di"], "no speaker is called 'Cy'"),
        (["--replace", "hello=hi", "--lines", "1"], "in those lines"),
        (["--replace", "six=ten", "--replace", "ten=six"], "what 'six' becomes"),
        (["--rename", "Ben=Cy", "--lines", "2"], "a new name is for all"),
        (["--speaker", "Zofia", "--lines", "2"], "could mean 'Zofia Quarrel'"),
        (["--speaker", "Ben"], "give both"),
        (["--speaker", "Ben", "--lines", "4-5"], "no line 5"),
        (["--speaker", "Ben", "--lines", "3-1"], "12,15-17"),
    ],
)
async def test_a_bad_correction_says_why_and_changes_nothing(new, command, options, message):
    before = [path.read_bytes() for path in sorted(new.glob("*.json"))]

    result = await command("meetings", "fix", new, *options)

    assert (result.status != 0, message in result.err) == (True, True), result.err
    assert [path.read_bytes() for path in sorted(new.glob("*.json"))] == before
