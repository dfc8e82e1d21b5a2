"""A bot goes on with the meeting of one that was killed. test_fleet.py has real workers."""

import contextlib
import json
import shutil
from types import SimpleNamespace
from unittest import mock

import pytest
from livekit.agents.testing import fake_job_context

from livekit_vibeasr import NoteTaker, RoomListener
from livekit_vibeasr.notes.dispatch.bot import Bot
from livekit_vibeasr.notes.finisher import Finisher
from livekit_vibeasr.notes.minutes import load_minutes
from livekit_vibeasr.notes.pending import PendingPass
from livekit_vibeasr.notes.recording import notice, returning
from livekit_vibeasr.notes.store.store import open_store
from tests.notes.support import all_text, journal_of, turns
from tests.notes.test_consent import sent
from tests.support.rooms import open_stage
from tests.support.serving import tone_stt, until
from tests.support.tones import script

FIRST_CALLER, SECOND_CALLER = "sip_+15550100123", "sip_+15550100456"


@contextlib.asynccontextmanager
async def bot_in_room(server, directory, *people, sid="RM_1"):
    """Yield a note-taker that is a `NoteTakerServer`'s job, with its `stage` and `people`."""
    bot = SimpleNamespace(
        agent_name="notetaker",
        is_later_part=False,
        consent=returning.Consent(),
        join=mock.AsyncMock(),
        watch=mock.Mock(),
    )
    async with open_stage() as stage:
        taker = NoteTaker(RoomListener(tone_stt(server.url)), directory=directory)
        taker.stage, taker.people = stage, [await stage.join(each) for each in people]
        with fake_job_context(room=stage.room) as ctx, mock.patch.object(Bot, "of", lambda _: bot):
            ctx.job.room.name, ctx.job.room.sid = "standup", sid
            await taker.start(ctx)
        async with contextlib.aclosing(taker):
            yield taker


async def speak(taker, person, text):
    await person.say(script(0.3, text, 0.3))
    await until(lambda: text in [final.text for final in journal_of(taker.folder).finals])


def as_if_killed(taker, directory):
    """Copy the folder as it is now, with half a record at the journal's end."""
    folder = shutil.copytree(taker.folder, directory / taker.folder.name)
    with (folder / "journal.jsonl").open("a") as journal:
        journal.write('{"type": "sa')
    return folder


@pytest.mark.parametrize("sid", ["RM_1", "RM_after_a_restart"])
async def test_one_set_of_minutes_has_both_parts_and_a_gap_between(server, tmp_path, sid):
    async with bot_in_room(server, tmp_path / "a", "ana") as first:
        await speak(first, first.people[0], "good morning")
        folder = as_if_killed(first, tmp_path / "b")
    async with bot_in_room(server, tmp_path / "b", "ana", sid=sid) as second:
        await second.people[0].say(script(1.0))
        await speak(second, second.people[0], "hello there")
        minutes = await second.write_minutes()

    [gap], journal = minutes.gaps, journal_of(folder)
    before, after = journal.finals
    assert turns(minutes) == [("ana", "GOOD MORNING HELLO THERE")]
    assert gap.reason == returning.HOLE
    assert gap.start_s < before.end_s + 2 and before.end_s < gap.end_s < after.end_s
    assert [take.number for take in journal.takes] == [*range(len(journal.takes))]
    assert (second.folder, journal.is_damaged) == (folder, False)


async def test_other_people_in_a_new_room_of_that_name_have_a_new_meeting(server, tmp_path):
    async with bot_in_room(server, tmp_path, "ana") as first:
        pass
    async with bot_in_room(server, tmp_path, "ben", sid="RM_2") as second:
        minutes = await second.write_minutes()

    assert (second.folder != first.folder, minutes.title, minutes.gaps) == (True, "standup", ())


async def test_a_folder_that_is_held_gives_a_later_part_its_consent(server, tmp_path, monkeypatch):
    monkeypatch.setattr(returning, "BUSY_S", 0.0)
    async with bot_in_room(server, tmp_path, "ana") as first:
        await first.people[0].type("/pause")
        await until(lambda: journal_of(first.folder).switches)
        async with bot_in_room(server, tmp_path, "ana") as second:
            minutes = await second.write_minutes()

    assert (minutes.title, second.paused) == ("standup (later part)", True)
    assert returning.LATER_PART in [gap.reason for gap in minutes.gaps]


async def test_opt_outs_a_pause_and_callers_names_hold(server, tmp_path):
    async with bot_in_room(server, tmp_path / "a", "ana", "ben") as first:
        opted_out = {"vibeasr.opt_out": "true"}
        await first.stage.join(FIRST_CALLER, kind="sip", attributes=opted_out)
        await first.stage.join(SECOND_CALLER, kind="sip")
        await first.people[1].type("/optout")
        await first.people[0].type("/pause")
        await until(lambda: len(journal_of(first.folder).switches) == 3)
        folder = as_if_killed(first, tmp_path / "b")
        names = journal_of(folder).names
    async with bot_in_room(server, tmp_path / "b", "ana", "ben") as second:
        ana, ben = second.people
        other, caller = [
            await second.stage.join(e, kind="sip") for e in (SECOND_CALLER, FIRST_CALLER)
        ]
        await ben.type("/resume")
        await until(lambda: notice.STILL_PAUSED in sent(second.stage))
        await ana.type("/resume")
        await until(lambda: not second.paused)
        await ben.say(script(0.3, "no thanks"))
        await caller.say(script(0.3, "stop please"))
        await speak(second, other, "hello there")
        minutes = await second.write_minutes()

    assert turns(minutes) == [("Caller 2", "HELLO THERE")]
    assert journal_of(folder).names == names
    assert "5550100" not in all_text(folder)


async def test_a_meeting_is_not_finished_as_pending_while_a_bot_may_come_back(server, tmp_path):
    async with bot_in_room(server, tmp_path, "ana") as first:
        pass
    pending = PendingPass(open_store(tmp_path), Finisher(tone_stt(server.url)))

    await pending.run()
    assert not (first.folder / "minutes.json").exists()

    header = json.loads((path := first.folder / "meeting.json").read_text())
    path.write_text(json.dumps(header | {"started_at": "2020-01-01T00:00:00Z"}))
    await pending.run()
    assert load_minutes(first.folder).status == "final"
