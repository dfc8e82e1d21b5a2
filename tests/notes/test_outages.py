"""Any time in which the note-taker did not hear, or could not save, is a gap with its reason."""

import asyncio
import contextlib
import time

import pytest
from livekit import rtc

from livekit_vibeasr import NoteTaker, RoomListener, Speaker
from livekit_vibeasr.core.transcript import Spans
from livekit_vibeasr.notes.recording import notice, outages, stops, writer
from livekit_vibeasr.room import participants, reader
from tests.notes.support import finish, journal_of, turns
from tests.support.livekit_server import FROZEN_S, freeze, run_livekit_server
from tests.support.rooms import open_stage
from tests.support.serving import free_port, tone_stt, until
from tests.support.tones import script

Reason = rtc.DisconnectReason


async def take_notes(stage, server, directory, **options):
    listener = RoomListener(tone_stt(server.url))
    taker = NoteTaker(listener, directory=directory, **options)
    await taker.start(stage.room)
    return listener, taker


def reasons(taker):
    return [gap.reason for gap in journal_of(taker.folder).lost]


@pytest.fixture
async def meeting(server, tmp_path, monkeypatch):
    """A stage that Ana is on, with its listener and note-taker."""
    monkeypatch.setattr(outages, "POLL_S", 0.02)
    monkeypatch.setattr(writer, "PERIOD_S", 0.02)
    async with open_stage() as stage:
        stage.ana = await stage.join("ana")
        listener, taker = await take_notes(stage, server, tmp_path)
        await asyncio.sleep(0.1)
        yield stage, listener, taker
        await taker.aclose()


async def test_a_server_that_stops_answering_is_a_gap_before_the_sdk_notices(meeting):
    stage, listener, taker = meeting
    stage.room.server_answers, from_s = False, listener.now_s
    await until(lambda: reasons(taker))
    stage.room.server_answers, to_s = True, listener.now_s
    await until(lambda: journal_of(taker.folder).lost[0].end_s > to_s)

    [gap] = (await taker.write_minutes()).gaps

    assert (gap.reason, gap.speaker_id) == (outages.AWAY, None)
    assert gap.start_s <= from_s < to_s <= gap.end_s


async def test_after_a_reconnect_each_person_has_a_gap_until_they_are_back(meeting):
    stage, listener, taker = meeting
    await stage.ana.leave()
    stage.room.emit("reconnecting")
    stage.room.emit("reconnected")
    await until(lambda: outages.NOT_BACK in reasons(taker))
    back_s = listener.now_s
    await stage.join("ana")

    ana, everyone = sorted((await taker.write_minutes()).gaps, key=lambda gap: not gap.speaker_id)

    assert (everyone.reason, ana.speaker_id) == (outages.AWAY, "ana")
    assert ana.start_s <= everyone.end_s < back_s <= ana.end_s


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([("reconnecting",)], [outages.GONE]),
        ([("reconnecting",), ("disconnected", Reason.CLIENT_INITIATED)], [outages.GONE]),
        ([("disconnected", Reason.SERVER_SHUTDOWN)], [outages.GONE]),
        ([("disconnected", Reason.PARTICIPANT_REMOVED)], [outages.REMOVED]),
        ([("disconnected", Reason.ROOM_DELETED)], []),
    ],
)
async def test_a_meeting_that_was_not_heard_to_its_end_says_so(meeting, events, expected):
    stage, _, taker = meeting
    for event in events:
        stage.room.emit(*event)

    assert [gap.reason for gap in (await taker.write_minutes()).gaps] == expected


@pytest.mark.parametrize("is_reported", [True, False])
async def test_a_track_that_cannot_be_subscribed_to_is_a_gap(meeting, monkeypatch, is_reported):
    stage, _, taker = meeting
    ana = stage.ana
    ana.publication.track, ana.publication.set_subscribed = None, lambda _: None
    if is_reported:
        stage.room.emit("track_subscription_failed", ana.participant, ana.track_id, "no")
    else:
        monkeypatch.setattr(participants, "SUBSCRIBED_S", 0.1)
        stage.room.emit("track_unsubscribed", ana.track, ana.publication, ana.participant)
    await until(lambda: reasons(taker))

    [gap] = (await taker.write_minutes()).gaps

    assert (gap.speaker_id, gap.reason) == ("ana", participants.UNREADABLE)


async def test_an_outage_that_began_before_the_recording_is_a_gap(server, tmp_path):
    async with open_stage() as stage:
        stage.room.connection_state = rtc.ConnectionState.CONN_RECONNECTING
        _, taker = await take_notes(stage, server, tmp_path)
        await until(lambda: reasons(taker) == [outages.AWAY])
        await taker.aclose()


async def test_a_stopped_process_is_a_gap(meeting, monkeypatch):
    _, _, taker = meeting
    real = time.monotonic
    monkeypatch.setattr(outages, "STOPPED_S", 10)
    for clock in ("time.monotonic", f"{stops.__name__}.monotonic"):
        monkeypatch.setattr(clock, lambda: real() + 20)
    monkeypatch.setattr(asyncio.get_running_loop(), "time", real)

    [gap] = (await taker.write_minutes()).gaps

    assert gap.reason == outages.STOPPED
    assert gap.end_s - gap.start_s >= 20


@pytest.mark.parametrize("is_muted", [False, True])
async def test_a_hole_in_a_track_is_a_gap_unless_it_was_muted(meeting, monkeypatch, is_muted):
    stage, listener, taker = meeting
    offsets = []
    listener.on("audio", lambda audio: offsets.append(audio.offset))
    await until(lambda: offsets)
    monkeypatch.setattr(outages, "STOPPED_S", 60)
    if is_muted:
        stage.ana.mute()
        await asyncio.sleep(2 * reader.GRACE_S)
    listener.continue_meeting(listener.now_s + 100, {}, str)  # No frame comes for 100 s.
    if is_muted:
        stage.ana.unmute()
    await until(lambda: offsets[-1] > 100 * 24_000)
    await taker.stop()

    assert reasons(taker) == ([] if is_muted else [outages.STOPPED])


async def test_a_disk_that_stays_full_to_the_end_is_a_gap(server, tmp_path, disk):
    async with open_stage() as stage:
        await stage.join("ben", source=None)
        listener, taker = await take_notes(stage, server, tmp_path, keep_audio_days=0)
        feed, texts = listener.add_track(Speaker("ana", "ana"), "TR_1"), []
        listener.on("utterance", lambda each: each.is_final and texts.append(each))
        feed.push(script(1.0, "good morning", 1.5))
        await until(lambda: journal_of(taker.folder).finals)
        disk.full = True
        feed.push(script(1.0, "hello there", 1.5))
        told = stage.room.local_participant.texts
        await until(lambda: len(texts) == 2 and notice.NOT_SAVED in [each.text for each in told])
        await taker.aclose()

    minutes = await finish(server.url, taker.folder)

    [gap] = [gap for gap in minutes.gaps if gap.reason == writer.UNSAVED]
    assert turns(minutes) == [("ana", "GOOD MORNING")]
    assert gap.start_s <= texts[1].start_s < texts[1].end_s <= gap.end_s == minutes.duration_s


SENTENCES = ["good morning", "hello there", "what time is it", "yes please", "no thanks"]


async def keep_talking(person, now_s, spoken):
    while True:
        text, start_s = SENTENCES[len(spoken) % len(SENTENCES)], now_s()
        await person.say(script(text))
        spoken.append((text, start_s, now_s()))
        await person.say(script(1.0))


def unaccounted(spoken, minutes, slack_s=1.0):
    """Return the sentences that are neither in the minutes at about their time, nor in a gap."""
    gaps = Spans((gap.start_s, gap.end_s) for gap in minutes.gaps)

    def heard(start_s, end_s):
        lines = (
            e for e in minutes.lines if start_s - slack_s < e.end_s and e.start_s < end_s + slack_s
        )
        return " ".join(line.text.lower() for line in lines)

    return [e for e in spoken if e[0] not in heard(*e[1:]) and not gaps.within(e[1], e[2] + 0.3)]


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.usefixtures("livekit_server")  # For its skip.
@pytest.mark.parametrize("fault", ["muted", "frozen", "restarted", "gone"])
async def test_every_sentence_is_in_the_minutes_or_in_a_gap(server, tmp_path, fault):
    port, spoken = free_port(), []
    with contextlib.ExitStack() as servers:
        livekit = servers.enter_context(run_livekit_server(tmp_path / "first.log", port))
        async with open_stage(livekit) as stage:
            ana = await stage.join("ana")
            listener, taker = await take_notes(stage, server, tmp_path)
            talking = asyncio.create_task(keep_talking(ana, lambda: listener.now_s, spoken))
            await until(lambda: len(spoken) >= 2)
            if fault == "muted":
                talking.cancel()
                await asyncio.sleep(1)
                ana.mute()
                await asyncio.sleep(8)
            elif fault == "frozen":
                await freeze(livekit)
            else:
                servers.close()
                await asyncio.sleep(2)
            if fault == "restarted":
                restarted = run_livekit_server(tmp_path / "second.log", port)
                await asyncio.to_thread(servers.enter_context, restarted)
            if fault == "gone":
                await until(lambda: not stage.room.isconnected(), 300)
            elif fault != "muted":
                num_finals = len(journal_of(taker.folder).finals)
                await until(lambda: len(journal_of(taker.folder).finals) >= num_finals + 3, 120)
            talking.cancel()
            await asyncio.sleep(1)
            minutes = await taker.write_minutes()

    print(len(spoken), "spoken;", len(minutes.lines), "lines;", minutes.gaps)
    expected = {"muted": [], "gone": [outages.GONE]}.get(fault, [outages.AWAY])
    assert [gap.reason for gap in minutes.gaps if not gap.speaker_id] == expected
    assert unaccounted(spoken, minutes, 1.0 + FROZEN_S * (fault == "frozen")) == []


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["mute", "leave"])
@pytest.mark.usefixtures("livekit_server")  # For its skip.
async def test_the_last_words_after_a_freeze_are_accounted_for(server, tmp_path, ending):
    with run_livekit_server(tmp_path / "livekit.log", free_port()) as livekit:
        async with open_stage(livekit) as stage:
            ana, spoken = await stage.join("ana"), []
            listener, taker = await take_notes(stage, server, tmp_path)
            talking = asyncio.create_task(keep_talking(ana, lambda: listener.now_s, spoken))
            await until(lambda: len(spoken) >= 2)
            await freeze(livekit)
            await until(lambda: len(spoken) >= len(SENTENCES))
            talking.cancel()
            if ending == "mute":
                ana.mute()
            else:
                await asyncio.sleep(0.6)
                await ana.leave()
            await asyncio.sleep(1.0 + FROZEN_S)
            minutes = await taker.write_minutes()

    assert unaccounted(spoken, minutes, 1.0 + FROZEN_S) == []
