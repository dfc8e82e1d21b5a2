"""What the minutes say of the room, and of who was in it and when."""

import json
from datetime import UTC, datetime

import pytest

from livekit_vibeasr import NoteTaker, RoomListener, Speaker, Utterance
from livekit_vibeasr.notes.minutes import build_minutes
from livekit_vibeasr.notes.recording.attributes import KeptAttributes
from livekit_vibeasr.notes.store.journal import Journal, encode
from livekit_vibeasr.notes.store.schema import Attendance, Ended, Visit
from livekit_vibeasr.room import participants
from tests.notes.support import all_text, finish, journal_of
from tests.notes.test_outages import take_notes
from tests.support.rooms import open_stage
from tests.support.serving import tone_stt, until

NUMBER = "+15550100123"


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_the_minutes_have_the_room_each_stay_and_only_the_named_attributes(
    is_real, request, server, tmp_path, hook, monkeypatch
):
    monkeypatch.setattr(participants, "LEAVE_GRACE_S", 0.01)
    async with open_stage(request.getfixturevalue("livekit_server") if is_real else None) as stage:
        given = {"email": "old@example.com", "token": "hunter2"}
        ana = await stage.join("ana", "Ana", attributes=given, source=None)
        room = stage.room.name, await stage.room.sid
        listener, taker = await take_notes(
            stage, server, tmp_path, attributes=["email", "team"], webhook=hook.url
        )
        times_s = []

        async def then(step, num_present):
            times_s.append(listener.now_s)
            done = await step
            await until(lambda: len(listener.speakers) == num_present)
            return done

        await until(lambda: listener.speakers)
        ben = await then(stage.join("ben", "Ben", source=None), 2)
        await then(ben.leave(), 1)
        await then(stage.join("ben", "Ben", source=None), 2)
        times_s.append(listener.now_s)
        await ana.set_attributes({"email": "ana@example.com"})
        await until(lambda: "ana@" in str(journal_of(taker.folder).attributes))
        minutes = await taker.write_minutes()

    [(_, body)] = hook.posts
    posted = json.loads(body)
    ana, ben = posted["attendees"]
    assert (posted["room_name"], posted["room_sid"]) == room
    assert (ana["attributes"], ben["attributes"]) == ({"email": "ana@example.com"}, {})
    assert [visit["left_s"] for visit in ana["visits"]] == [None]
    *changes_s, last_s = (at_s for visit in ben["visits"] for at_s in visit.values())
    assert (len(changes_s), last_s) == (3, None)
    for before_s, at_s, after_s in zip(times_s, changes_s, times_s[1:], strict=False):
        assert before_s - 0.001 <= at_s <= after_s + 0.001
    assert "hunter2" not in all_text(taker.folder)
    assert "example.com" not in (taker.folder / "minutes.html").read_text()

    (taker.folder / "journal.jsonl").unlink()
    assert (await finish(server.url, taker.folder)).attendees == minutes.attendees


@pytest.mark.parametrize(
    ("value", "is_number"),
    [
        ("+44 20 7946 0958", True),
        (f"<sip:{NUMBER}@example.com>", True),
        ("(555) 010-0123", True),
        ("order 98765432", False),
        ("ana+1234567@example.com", False),
    ],
)
def test_a_phone_number_in_an_attribute_is_kept_only_if_asked_for(value, is_number, caplog):
    caller = Speaker("sip_1", "Caller 1", attributes={"sip.phoneNumber": NUMBER, "note": value})

    assert KeptAttributes(["note"]).of(caller) == ({} if is_number else {"note": value})
    assert KeptAttributes(["note"], phone_numbers=True).of(caller) == {"note": value}
    assert ("holds a phone number" in caplog.text, value in caplog.text) == (is_number, False)


@pytest.mark.parametrize(
    ("attributes", "complaint"), [("email", "a list"), (["sip.phoneNumber"], "phone numbers")]
)
async def test_attributes_that_would_never_be_kept_are_refused(server, attributes, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        NoteTaker(RoomListener(tone_stt(server.url)), attributes=attributes)


def test_a_stay_ends_where_a_bot_was_cut_off():
    records = [
        Attendance(type="joined", at_s=1, identity="ana", name="Ana"),
        Attendance(type="joined", at_s=5, identity="ben", name="Ben"),
        Ended(type="returned", at_s=30),
        Attendance(type="joined", at_s=31, identity="ben", name="Ben"),
    ]

    assert Journal.parse(map(encode, records)).visits == {
        "ana": [Visit(joined_s=1, left_s=5)],
        "ben": [Visit(joined_s=5, left_s=5), Visit(joined_s=31)],
    }


def test_people_on_a_shared_microphone_have_its_stays_and_attributes():
    room = Speaker("room", "Room", attributes={"token": "hunter2"})
    minutes = build_minutes(
        [Utterance("1", room.with_voice("S0"), "Hello", 1, 2)],
        title="",
        started_at=datetime.now(UTC),
        status="final",
        attendees=[room],
        visits={"room": [Visit(joined_s=0.5)]},
        attributes={"room": {"site": "Oslo"}},
    )

    assert [(e.id, e.visits, e.attributes) for e in minutes.attendees] == [
        ("room#S0", (Visit(joined_s=0.5),), {"site": "Oslo"})
    ]
