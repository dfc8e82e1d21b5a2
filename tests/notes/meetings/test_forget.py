"""Erasing a person leaves nothing of theirs, and all of everyone else's."""

import io
import json
import os
import re
import shutil

import numpy as np
import pytest

from livekit_vibeasr import Speaker, fix_meeting, forget_person, list_meetings, search_meetings
from livekit_vibeasr.core.text import loose_keys
from livekit_vibeasr.engines.base import OfflineResult
from livekit_vibeasr.notes.meetings.erasure import ERASED
from livekit_vibeasr.notes.meetings.naming import forms_of, ordinary_words, split_names
from livekit_vibeasr.notes.minutes import load_minutes
from livekit_vibeasr.notes.store.erased import erase_in_text, record_of
from livekit_vibeasr.notes.store.folder import MeetingError, MeetingFolder
from tests.notes.support import finish, recorded, serving, shout
from tests.notes.test_damage import cut_off
from tests.support.tones import ToneEngine, script

from .support import (
    BEN,
    BENS,
    BENS_AUDIO,
    STORED,
    TALK,
    ZOFIA,
    append,
    copy_of,
    heard,
    said,
    traces,
)


def only_meeting(root):
    [folder] = root.glob("*/")
    return folder


def without(name, text):
    names, _ = split_names(forms_of(name), ["Ben Lee"])
    words = ordinary_words(names, [text])
    return erase_in_text(record_of(map(loose_keys, names), map(loose_keys, words)), text)


async def test_nothing_of_theirs_is_left_and_the_others_are_whole(folder, root, tmp_path, command):
    fix_meeting(folder, replace={"seven": "Sevenoaks"}, rename={"zofia-q": "Zofia Q. Marsh"})
    for name in ("earlier/1/minutes.json", "progress/a", "final.json.1.damaged", ".a.draft-1"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "minutes.json", folder / name)
    assert search_meetings(root, "morning") and search_meetings(tmp_path, "morning")

    result = await command("meetings", "forget", root, "Zofia Q. Marsh", "--yes")

    assert (result.status, traces(tmp_path), traces(tmp_path, re.compile(b"Marsh"))) == (0, [], [])
    assert "lines 2, notes 2, takes 1" in result.out
    assert "cannot reach minutes that were delivered" in result.out
    minutes = load_minutes(folder := only_meeting(root))
    assert (said(minutes), heard(folder)) == (BENS, BENS_AUDIO)
    assert [(e.text, e.line) for e in minutes.action_items] == [
        ("Ben is to greet [erased], hello", 1)
    ]
    assert [gap.reason for gap in minutes.gaps] == [ERASED] * 2
    assert (minutes.revision, len(search_meetings(root, "hello"))) == (3, 2)


@pytest.mark.parametrize("lost", [None, "final.json", "journal.jsonl"])
async def test_finishing_again_brings_nothing_back_and_keeps_the_notes(folder, root, server, lost):
    forget_person(root, "zofia-q")
    erased = load_minutes(folder := only_meeting(root))
    if lost:
        (folder / lost).unlink()

    again = await finish(server.url, folder)

    assert (traces(root), said(again), again.action_items) == ([], BENS, erased.action_items)
    assert lost or again.revision == erased.revision


async def test_chat_attributes_and_records_of_a_later_release_go_too(new, root, server):
    hers, his = {"identity": "zofia-q", "at_s": 7.5}, {"identity": "ben", "at_s": 7.6}
    append(
        new,
        hers | {"type": "renamed", "name": "Zofia Quarrel", "attributes": {"email": "zq@a.test"}},
        his | {"type": "renamed", "name": "Ben", "attributes": {"manager": "Zofia"}},
        hers | {"type": "typed", "text": "/decision Every morning"},
        his | {"type": "typed", "text": "/action Zofia to write from zq@a.test"},
        hers | {"type": "stopped", "cause": "opted_out"},
        his | {"type": "stopped", "cause": "paused", "identity": None, "by": ["zofia-q"]},
        hers | {"type": "reaction", "text": "morning"},
        his | {"type": "reaction", "text": "Bravo, Zofia"},
    )
    await finish(server.url, new)

    forget_person(root, "Zofia Quarrel")

    minutes = await finish(server.url, folder := only_meeting(root))
    assert traces(root) == traces(root, re.compile(b"zq@")) == []
    assert minutes.lines[-1].text == "/action [erased] to write from [erased]"
    assert minutes.action_items[-1].owner != "Ben"
    assert "Bravo, [erased]" in (folder / "journal.jsonl").read_text()


@pytest.mark.parametrize("is_finished", [True, False])
async def test_their_echo_goes_from_the_other_takes(server, root, is_finished):
    echo = np.roll(TALK[ZOFIA], 2400) // 20  # It is too faint to be transcribed.
    folder = await recorded(server.url, root, TALK | {BEN: TALK[BEN] + echo[: len(TALK[BEN])]})
    if is_finished:
        await finish(server.url, folder)
    assert "morning" in heard(folder)[1]

    forget_person(root, "zofia-q")

    assert set(heard(folder)) - {""} == set(BENS_AUDIO)


async def test_live_text_of_their_echo_goes_from_the_journal(new, root):
    line = {"type": "said", "identity": "ben", "track_id": "ben", "name": "Ben"}
    append(new, line | {"start_s": 0.6, "end_s": 2.7, "text": "good morning hello there yes"})

    forget_person(root, "zofia-q")

    assert (traces(root), heard(only_meeting(root))) == ([], BENS_AUDIO)


@pytest.mark.parametrize("has_echo", [True, False])
async def test_a_line_that_is_only_their_echo_goes_with_them(root, has_echo):
    tracks = TALK | {BEN: script(0.6, "good morning", 1.0, "hello there yes", 4.0)}
    async with serving(None) as server:
        await finish(server.url, folder := await recorded(server.url, root, tracks))
    if has_echo:  # The remover found some later, and has left a take of its own.
        take = {"type": "take", "identity": "ben", "track_id": "ben", "cleaned": True}
        append(folder, take | {"number": 9, "offset": 120_000})

    forget_person(root, "zofia-q")

    left = "hello there yes" if has_echo else "good morning hello there yes"
    assert " ".join(line.text for line in load_minutes(folder).lines) == heard(folder)[0] == left
    assert bool(traces(root)) != has_echo


async def test_on_a_shared_microphone_their_lines_are_silenced(root):
    def label(audio, context):
        segments = shout(audio, per_segment=2).segments
        return OfflineResult(
            tuple(e.model_copy(update={"label": n % 2}) for n, e in enumerate(segments))
        )

    room = script(2.0, "hello there", 4.0, "good morning", 1.0, "bye thanks", 3.0)
    async with serving(label, ToneEngine(labels=True)) as server:
        folder = await recorded(server.url, root, {"room": room}, shared_mics=["room"])
        minutes = await finish(server.url, folder)
    fix_meeting(folder, rename={minutes.lines[1].speaker_id: "Zofia"})

    [removal] = forget_person(root, "Zofia")

    assert (traces(root), heard(folder)) == ([], ["hello there bye thanks"] * 2)
    assert [line.text for line in load_minutes(folder).lines] == ["HELLO THERE", "BYE THANKS"]
    assert "shared a microphone" in removal.unreachable[0]


async def test_lines_are_theirs_as_they_were_corrected(new, root, server):
    fix_meeting(new, speaker="Zofia Quarrel", lines=[2])
    fix_meeting(new, speaker="Ben", lines=[3])

    forget_person(root, "zofia-q")

    minutes = await finish(server.url, folder := only_meeting(root))
    assert said(minutes) == [("Ben", "seven nine six"), BENS[1]]
    assert traces(root, re.compile(b"(?i)zofia|morning|hello")) == []
    assert heard(folder) == ["ten thanks stop"] * 2


async def test_a_meeting_that_was_cut_off_is_erased_and_can_be_finished(server, root):
    cut_off(folder := await recorded(server.url, root, TALK))

    forget_person(root, "zofia-q")

    minutes = await finish(server.url, folder)
    assert (traces(root), said(minutes)) == ([], BENS)
    assert any("cut off" in gap.reason for gap in minutes.gaps)


async def test_a_meeting_whose_audio_has_expired_is_erased(folder, root, server):
    shutil.rmtree(folder / "audio")

    forget_person(root, "zofia-q")

    minutes = await finish(server.url, folder := only_meeting(root))
    assert (traces(root), said(minutes), minutes.audio) == ([], BENS, None)
    assert 'digests": []' in (folder / "journal.jsonl").read_text()


async def test_erasing_everyone_leaves_a_meeting_that_opens(new, root, server):
    forget_person(root, "zofia-q")
    forget_person(root, "Ben")

    minutes = await finish(server.url, folder := only_meeting(root))
    assert (minutes.lines, minutes.attendees, minutes.audio, heard(folder)) == ((), (), None, [])


@pytest.mark.parametrize(
    ("step", "is_one"),
    [(7, True), *(pytest.param(1, each, marks=pytest.mark.slow) for each in (True, False))],
)
def test_a_kill_at_any_step_is_finished_by_running_it_again(tmp_path, monkeypatch, step, is_one):
    """The disk is copied before each change to it, which is what a kill there would leave."""
    root, kills = tmp_path / "meetings", []
    target = copy_of(STORED, root).name if is_one else ""
    if not is_one:
        shutil.copytree(copy_of(STORED, root), root / "second")
    list_meetings(root)

    def copying(change):
        def changed(path, *args, **options):
            if os.path.lexists(path):
                kills.append(shutil.copytree(root, tmp_path / f"kill-{len(kills)}"))
            return change(path, *args, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        forget_person(root / target, "Zofia Quarrel")

    assert len(kills) > 15
    for left in kills[::-step]:
        forget_person(left / target, "Zofia Quarrel")
        assert traces(left) == [], left
        for folder in left.glob("*/"):
            assert (said(load_minutes(folder)), heard(folder)) == (BENS, BENS_AUDIO), left
            assert not (folder / "forgetting.json").exists()


async def test_a_half_erased_meeting_is_not_used(new, root, command, hook):
    (new / "state.json").write_text('{"finished_at": "2026-01-02T03:04:05Z", "undelivered": true}')
    (new / "forgetting.json").write_text("{}")

    pending = await command("minutes", "--pending", root, "--webhook", hook.url)

    assert ("forget` again" in pending.err, hook.posts) == (True, [])
    assert ([e.state for e in list_meetings(root)], search_meetings(root, "six")) == (
        ["erasing"],
        [],
    )


@pytest.mark.parametrize(("answer", "status"), [(None, 1), ("n\n", 1), ("y\n", 0)])
async def test_it_shows_what_goes_and_asks_first(new, root, command, monkeypatch, answer, status):
    (new / "my notes.html").write_text("Mine")
    stdin = io.StringIO(answer)
    stdin.isatty = lambda: answer is not None
    monkeypatch.setattr("sys.stdin", stdin)

    result = await command("meetings", "forget", root, "zofia-q")

    assert (result.status, bool(traces(root))) == (status, bool(status))
    assert "Leaves: ten thanks [erased]" in result.out
    assert "not looked into: my notes.html" in result.out


async def test_a_name_that_is_unclear_erases_nobody(new, root, server):
    other = await recorded(server.url, root, {Speaker("zq2", "Zofia Quarrel"): script(0.2, "yes")})

    for name, message in [("Zofia", "could mean"), ("Zofia Quarrel", "zq2"), ("", "nobody")]:
        with pytest.raises(ValueError, match=message):
            forget_person(root, name)
    assert len(load_minutes(new).lines) == 4
    assert [each.location for each in forget_person(root, "zq2")] == [str(other)]
    assert len(forget_person(root, "zofia", every=True)) == 1


def test_a_meeting_in_use_is_reported_and_the_others_are_done(new, root):
    other = copy_of(STORED, root / "old").parent

    with MeetingFolder.open(new), pytest.raises(MeetingError, match=r"incomplete.*another process"):
        forget_person(root, "zofia-q")

    assert traces(other) == []
    forget_person(root, "zofia-q")
    assert traces(root) == []


def test_minutes_that_were_delivered_are_owed_again(new, root):
    header = json.loads((new / "meeting.json").read_text())
    (new / "meeting.json").write_text(json.dumps(header | {"has_webhook": True}))

    forget_person(root, "zofia-q")

    assert [each.state for each in list_meetings(root)] == ["undelivered"]


@pytest.mark.parametrize(
    ("name", "text", "left"),
    [
        (
            "José Núñez",
            "jose's plan, Mr NUNEZ, Josephine",
            "[erased]'s plan, Mr [erased], Josephine",
        ),
        ("Will Hart", "Will you ask Will? I will.", "Will you ask [erased]? I will."),
        ("王小明", "请小明和王小明看", "请[erased]和[erased]看"),
        ("Ana Lee", "Ana Lee, Ana, Ben Lee", "[erased], [erased], Ben Lee"),
        ("Guest 7", "A guest has 7, says Guest 7", "A guest has 7, says [erased]"),
    ],
)
def test_only_their_name_goes_from_what_others_said(name, text, left):
    assert without(name, text) == left


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Will Hart", "I told <Will> that it is late. Will you go? <Will> is out."),
        ("Mark Cook", "Mark the date, <Mark>, and cook for Mr <Cook>."),
        ("Wei He", "He said so. He asked Dr. <He>, and <Wei He> agreed."),
        ("Can Demir", "Can we start? I can't see <Can>."),
        ("Mark Cook", "write to <mark>@a.test or @<mark>"),
        ("Mark Cook", "<mark>-weekly"),
        ("Gabriel García de la Cruz", "El señor <García> de la oficina"),
        ("Ana Ruiz | Acme", "Ms <Ruiz> is from Acme"),
        ("Ana's iPhone", "<Ana> has an iPhone"),
        ("ana.ruiz@acme.test", "<Ana> of Acme is <ana.ruiz@acme.test>"),
        ("Patient", "The patient is here"),
    ],
)
def test_a_name_is_told_from_a_word_and_from_the_rest_of_a_display_name(name, text):
    assert without(name, re.sub("[<>]", "", text)) == re.sub("<.*?>", "[erased]", text)


async def test_a_name_that_the_meeting_uses_as_a_word_stays_as_that(new, root, server):
    fix_meeting(
        new, replace={"there": "Es blanco, Blanco, muy blanco"}, rename={"zofia-q": "Blanco"}
    )

    [removal] = forget_person(root, "Blanco")

    minutes = await finish(server.url, only_meeting(root))
    assert minutes.lines[0].text == "hello Es blanco, [erased], muy blanco yes"
    assert "ordinary word: Blanco" in removal.unreachable[0]


async def test_a_correction_to_a_word_that_is_also_their_name_lasts(new, root, server):
    fix_meeting(new, replace={"there": "cook"}, rename={"zofia-q": "Zofia Cook"}, lines=[2])

    forget_person(root, "zofia-q")

    assert (await finish(server.url, only_meeting(root))).lines[0].text == "hello cook yes"


def test_someone_else_who_was_given_the_same_identity_is_not_erased(root):
    copy_of(STORED, root)
    fix_meeting(other := copy_of(STORED, root / "other"), rename={"zofia-q": "Piotr Quarrel"})

    with pytest.raises(ValueError, match="Piotr Quarrel"):
        forget_person(root, "Zofia Quarrel")

    assert len(load_minutes(other).lines) == 4
