"""Workers keep one bot in each room. benchmarks/bots.py runs the same at full size."""

import asyncio
import contextlib
import os
import signal

import pytest
from livekit import api

from livekit_vibeasr.notes.recording import outages, returning
from tests.notes.fleet import Fleet, eventually, full_server, send
from tests.notes.support import journal_of, turns
from tests.support.tones import script

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SETTLE_S = 8
"""Long enough for the workers to have sent a bot, if they were going to."""


@pytest.fixture
async def fleet(server, tmp_path):
    async with contextlib.aclosing(Fleet(tmp_path, server.url)) as fleet:
        await fleet.start_livekit()
        yield fleet
    print(fleet.log())


async def begin(fleet, metadata=""):
    meeting = fleet.meeting()
    meeting.invitation = await meeting.dispatch(metadata)
    meeting.talk()
    await meeting.is_heard()
    return meeting


def reasons(minutes):
    return [gap.reason for gap in minutes.gaps if not gap.speaker_id]


async def test_two_workers_keep_one_bot_in_each_room_that_should_have_one(fleet):
    await asyncio.gather(*(fleet.start_worker(NOTETAKER_ROOMS="x, team-*") for _ in range(2)))

    async def killed():
        meeting = await begin(fleet, '{"ticket": 7}')
        ben = await meeting.join("ben")
        await eventually(lambda: ben.chat)
        await ben.type("/optout")
        await eventually(lambda: journal_of(meeting.folders()[0]).switches)
        send(meeting.jobs()[0], signal.SIGKILL)
        await eventually(lambda: len(meeting.jobs()) == 2)
        await meeting.is_heard()
        await ben.say(script(0.3, "bye bye bye", 1.0))
        [minutes] = await meeting.end()
        assert (reasons(minutes)[:1], minutes.metadata) == ([returning.HOLE], {"ticket": 7})
        assert {name for name, _ in turns(minutes)} == {"Ana"}
        assert meeting.unaccounted([minutes]) == []

    async def dispatched_twice():
        meeting = fleet.meeting()
        await asyncio.gather(meeting.dispatch(), meeting.dispatch())
        await eventually(lambda: meeting.jobs() and "a note-taker already" in fleet.log())
        await asyncio.sleep(SETTLE_S)
        assert len(await meeting.bots()) == len(meeting.folders()) == 1

    async def matched_removed_and_invited_back():
        meeting = fleet.meeting()
        meeting.name = meeting.stage.name = "team-a"
        await meeting.join()
        await eventually(meeting.jobs)
        await asyncio.sleep(SETTLE_S)
        await meeting.remove_bot()
        await asyncio.sleep(20)
        assert (await meeting.bots(), len(meeting.jobs())) == ([], 1)
        await meeting.dispatch()
        await eventually(lambda: len(meeting.jobs()) == 2)
        first, _ = await meeting.end()
        assert reasons(first) == [outages.REMOVED]

    async def dispatch_deleted():
        meeting = fleet.meeting()
        meeting.name = meeting.stage.name = "team-b"
        invitation = await meeting.dispatch()
        await meeting.join()
        await eventually(meeting.jobs)
        async with fleet.livekit.api() as client:
            await client.agent_dispatch.delete_dispatch(invitation.id, meeting.name)
        await asyncio.sleep(20)
        assert (await meeting.bots(), len(meeting.jobs())) == ([], 1)
        [minutes] = await meeting.end()
        assert reasons(minutes) == [outages.REMOVED]

    async def latecomer():
        meeting = fleet.meeting()
        async with fleet.livekit.api() as client:
            await client.room.create_room(
                api.CreateRoomRequest(name=meeting.name, empty_timeout=10)
            )
            await meeting.dispatch('{"ticket": 8}')

            async def has_closed():
                listed = await client.room.list_rooms(api.ListRoomsRequest(names=[meeting.name]))
                return not listed.rooms

            await eventually(has_closed)
        meeting.talk()
        await meeting.is_heard()
        last = (await meeting.end())[-1]
        assert (last.title, last.metadata) == (meeting.name, {"ticket": 8})

    async def uninvited():
        meeting = fleet.meeting()
        await meeting.join()
        await asyncio.sleep(20)
        assert (await meeting.bots(), meeting.folders()) == ([], [])

    await asyncio.gather(
        killed(),
        dispatched_twice(),
        matched_removed_and_invited_back(),
        dispatch_deleted(),
        latecomer(),
        uninvited(),
    )


async def test_a_burst_of_rooms_is_recorded_while_the_model_server_is_full(tmp_path):
    async with full_server() as server, contextlib.aclosing(Fleet(tmp_path, server.url)) as fleet:
        await fleet.start_livekit()
        await fleet.start_worker()

        meetings = await fleet.burst(5)

        assert [len(await meeting.bots()) for meeting in meetings] == [1] * 5
        assert "Dispatching a bot" not in fleet.log()  # The worker took every job at once.


async def test_a_meeting_outlives_livekit_and_its_worker_and_is_drained(fleet):
    first = await fleet.start_worker()
    meeting = await begin(fleet, '{"ticket": 7}')
    fleet.kill_livekit()
    fleet.kill_worker(first)
    await fleet.start_livekit()
    second = await fleet.start_worker()
    await meeting.is_heard()
    os.killpg(second, signal.SIGTERM)
    await meeting.is_heard(2)

    [minutes] = await meeting.end()

    assert (reasons(minutes), minutes.metadata) == ([returning.HOLE], {"ticket": 7})
    assert meeting.unaccounted([minutes]) == []
    await eventually(lambda: "shutting down worker" in fleet.log())


async def test_a_bot_with_another_directory_records_a_later_part_under_the_same_consent(fleet):
    first = await fleet.start_worker(NOTETAKER_KEEP_DAYS="0")
    meeting = await begin(fleet)
    await meeting.ana.type("/optout")
    await asyncio.gather(asyncio.sleep(3), fleet.start_worker(NOTETAKER_DIRECTORY="elsewhere"))
    fleet.kill_worker(first)
    await eventually(lambda: len(meeting.jobs()) == 2)
    await fleet.start_worker()  # It finishes the first part, once the room has emptied.
    await asyncio.sleep(4)
    assert not (meeting.folders()[0] / "minutes.json").exists()

    earlier, later = await meeting.end()

    await eventually(lambda: not (meeting.folders()[0] / "audio").exists())
    assert earlier.lines
    assert (later.lines, reasons(later)) == ((), [returning.LATER_PART])
