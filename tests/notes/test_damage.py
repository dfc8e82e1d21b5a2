"""One damaged file costs only what no other file holds, and no audio is removed because of it."""

import json
import os
import shutil
from datetime import datetime
from functools import partial

import pytest

from livekit_vibeasr import Speaker
from livekit_vibeasr.core.audio import to_seconds
from livekit_vibeasr.notes.meetings.fixing import fix
from livekit_vibeasr.notes.minutes import load_minutes
from livekit_vibeasr.notes.store import flac, reconcile
from livekit_vibeasr.notes.store.folder import MeetingFolder
from tests.notes.minutes.meeting import Replier
from tests.notes.support import (
    FINAL,
    LIVE,
    TALK,
    at,
    expire_all,
    finish,
    record,
    recorded,
    serving,
    shout,
    turns,
)
from tests.notes.test_finishing import NOTES, age
from tests.notes.test_reruns import unreachable
from tests.notes.test_store import STORED
from tests.support.serving import free_port

DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
}
NAMED = {Speaker(identity, identity.title()): pcm for identity, pcm in TALK.items()}

each_damage = pytest.mark.parametrize(
    "damage",
    [
        pytest.param(damage, id=name, marks=() if name == "halved" else pytest.mark.slow)
        for name, damage in DAMAGE.items()
    ],
)


@pytest.fixture
async def server():
    """Its offline model gives each word a segment, and so an exact time."""
    async with serving(partial(shout, per_segment=1)) as server:
        yield server


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def said(minutes):
    return [(name.lower(), text.lower()) for name, text in turns(minutes)]


def damaged_copies(folder, damage, names=None):
    for number, name in enumerate(names or files_in(folder)):
        copy = shutil.copytree(folder, folder.with_name(f"copy-{number}"))
        damage(copy / name)
        yield name, copy


def cut_off(folder):
    """Leave a recording as a kill does: with no end in the journal, and no length in its takes."""
    journal = folder / "journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(line for line in lines if '"ended"' not in line))
    for take in folder.glob("audio/*.flac"):
        take.write_bytes(take.read_bytes()[:22] + bytes(4) + take.read_bytes()[26:])


async def finished(server, directory, **options):
    """Return the folder of a meeting with a pause, a new name and a summary."""

    def pause(listener, taker):
        at(listener, 6.5, taker.pause)
        at(listener, 7.0, taker.resume)

    folder = await recorded(server.url, directory, NAMED, prepare=pause, **options)
    with MeetingFolder.open(folder) as meeting:
        fix(meeting, rename={"ben": "Benjamin"})
    assert (await finish(server.url, folder, llm=Replier(NOTES))).open_questions
    return folder


@each_damage
async def test_a_recording_keeps_its_words_and_its_audio(server, tmp_path, command, damage):
    folder = await recorded(server.url, tmp_path, NAMED, keep_audio_days=0, title="Plans")
    names = [name for name in files_in(folder) if name != ".lock"]

    for name, copy in damaged_copies(folder, damage, names):
        before = files_in(copy)
        await command("minutes", copy, "--url", server.url)

        minutes = load_minutes(copy)
        assert (minutes.title, said(minutes), minutes.gaps) == ("Plans", LIVE, ()), name
        assert [each.name for each in minutes.attendees] == ["Ana", "Ben"], name
        assert any(line.text.isupper() for line in minutes.lines), name
        assert set(before) <= set(files_in(copy)), name


@each_damage
@pytest.mark.parametrize("has_audio", [True, False])
async def test_finished_minutes_come_back_whole(server, tmp_path, damage, has_audio):
    folder = await finished(server, tmp_path, keep_audio_days=None if has_audio else 0)
    whole, page = load_minutes(folder), (folder / "minutes.md").read_text()

    for name, copy in damaged_copies(folder, damage):
        minutes = await finish(server.url, copy)

        if name == "minutes.json":
            assert [path.read_text() for path in copy.glob("earlier/*/minutes.md")] == [page]
            assert (minutes.lines, minutes.gaps) == (whole.lines, whole.gaps)
        else:
            assert minutes == whole, name
        if has_audio:
            assert (copy / whole.audio).read_bytes() == (folder / whole.audio).read_bytes(), name


@each_damage
async def test_audio_outlasts_its_days_in_a_damaged_folder(server, tmp_path, damage):
    folder = await finished(server, tmp_path, keep_audio_days=7)
    age(folder, 8)
    names = ["meeting.json", "journal.jsonl", "final.json", "minutes.json", "audio/00001.flac"]
    copies = dict(damaged_copies(folder, damage, names))

    await expire_all(tmp_path)

    assert not (folder / "audio").exists()
    assert [name for name, copy in copies.items() if not (copy / "audio").exists()] == []


async def test_a_journal_that_lost_whole_lines_is_not_taken_for_a_kill(server, tmp_path):
    folder = await recorded(server.url, tmp_path, keep_audio_days=0)
    journal = folder / "journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(e for e in lines if '"said"' not in e and '"ended"' not in e))

    minutes = await finish(server.url, folder)

    assert (turns(minutes), minutes.gaps, (folder / "audio").exists()) == (FINAL, (), True)


async def test_a_kill_is_a_gap_that_outlasts_the_audio(server, tmp_path):
    folder = await recorded(server.url, tmp_path, keep_audio_days=0)
    cut_off(folder)

    minutes = await finish(server.url, folder)

    [gap] = minutes.gaps
    assert (gap.reason, gap.speaker_id) == (reconcile.CUT_OFF, None)
    assert gap.start_s == pytest.approx(to_seconds(len(TALK["ana"])), abs=0.1)
    assert (turns(minutes), (folder / "audio").exists()) == (FINAL, False)
    assert await finish(server.url, folder) == minutes


async def test_a_halved_take_is_noticed_after_a_kill(server, tmp_path):
    folder = await recorded(server.url, tmp_path, keep_audio_days=0)
    cut_off(folder)
    DAMAGE["halved"](folder / "audio/00000.flac")

    assert (said(await finish(server.url, folder)), (folder / "audio").exists()) == (LIVE, True)


@pytest.mark.parametrize("damage", ["zeroed", "halved"])
async def test_speech_with_no_text_and_no_audio_is_a_gap(server, tmp_path, damage):
    folder = await recorded(server.url, tmp_path)
    journal = folder / "journal.jsonl"
    records = list(map(json.loads, journal.read_text().splitlines()))
    [lost] = [each for each in records if each.get("text") == "what time is it"]
    lost |= {"type": "missed", "reason": "the model server was away"}
    journal.write_text("".join(f"{json.dumps(each)}\n" for each in records))
    DAMAGE[damage](folder / "audio/00000.flac")

    [gap] = (await finish(server.url, folder)).gaps

    assert (gap.speaker_id, gap.end_s, gap.reason) == ("ana", lost["end_s"], reconcile.AUDIO_LOST)


async def test_live_minutes_hold_the_words_of_a_lost_journal_that_had_no_audio(server, tmp_path):
    folder = await recorded(server.url, tmp_path)
    await finish(f"ws://127.0.0.1:{free_port()}", folder)
    (folder / "audio/00001.flac").unlink()  # As if the disk had been too full for it.
    (folder / "journal.jsonl").unlink()

    assert turns(await finish(server.url, folder)) == [FINAL[0], LIVE[1], FINAL[2], LIVE[3]]


@pytest.mark.parametrize("copied", [False, True])
async def test_takes_of_the_first_release_go_to_unknown_speakers(server, tmp_path, copied):
    folder = shutil.copytree(STORED, tmp_path / "meeting")
    (folder / "journal.jsonl").unlink()
    started_at = datetime.fromisoformat("2026-01-02T03:04:05+01:00").timestamp()
    if not copied:
        os.utime(folder / "meeting.json", (started_at, started_at))
        for path, start_s in zip(
            sorted(folder.glob("audio/*")), (0.1, 0, 0.4, 10, 10), strict=True
        ):
            ended_at = started_at + start_s + to_seconds(flac.count_samples(path))
            os.utime(path, (ended_at, ended_at))

    minutes = await finish(server.url, folder)

    starts = {line.text: line.start_s for line in minutes.lines}
    assert {"GOOD MORNING", "HELLO THERE", "YES PLEASE", "BYE"} <= starts.keys()
    assert all(line.speaker.startswith("Unknown speaker") for line in minutes.lines)
    if not copied:
        assert starts["YES PLEASE"] == pytest.approx(10.4, abs=0.2)
        assert [gap.reason for gap in minutes.gaps] == [reconcile.JOURNAL_LOST, reconcile.CUT_OFF]


async def test_a_first_release_folder_with_no_header_is_found(server, tmp_path, command):
    folder = shutil.copytree(STORED, tmp_path / "2026-01-02_030405_Planning_1a2b3c")
    (folder / "meeting.json").unlink()

    await command("minutes", "--pending", tmp_path, "--url", server.url)

    minutes = load_minutes(folder)
    assert (minutes.title, minutes.started_at.hour, len(minutes.lines)) == ("Planning", 3, 5)


async def test_a_pass_that_is_run_again_never_costs_the_final_minutes(server, tmp_path):
    folder = await finished(server, tmp_path)
    whole = load_minutes(folder)
    (folder / "final.json").unlink()

    failed = await finish(f"ws://127.0.0.1:{free_port()}", folder)
    assert (failed.status, load_minutes(folder)) == ("failed", whole)

    (folder / "audio/00000.flac").write_bytes(b"")
    assert await finish(server.url, folder) != whole
    assert list(map(load_minutes, folder.glob("earlier/*"))) == [whole]


async def test_audio_stays_until_the_webhook_has_the_minutes(server, tmp_path, hook, command):
    hook.statuses = [404]
    taker = await record(server.url, tmp_path, webhook=hook.url, keep_audio_days=0)
    await taker.write_minutes()
    (taker.folder / "state.json").unlink()
    await finish(server.url, taker.folder)
    assert (taker.folder / "audio").exists()

    await command("minutes", "--pending", tmp_path, "--webhook", hook.url)

    assert (len(hook.posts), (taker.folder / "audio").exists()) == (2, False)


async def test_audio_stays_while_notes_are_owed(server, tmp_path):
    folder = await recorded(server.url, tmp_path, keep_audio_days=0)

    await finish(server.url, folder, llm=Replier(unreachable))
    assert (folder / "audio").exists()
    await finish(server.url, folder, llm=Replier(NOTES))
    assert not (folder / "audio").exists()
