"""What happens to tracks in a room, on local tracks and on a real server."""

import asyncio

import numpy as np
import pytest
from livekit import rtc
from livekit.agents.testing import fake_job_context

from benchmarks.compose import Echo, leak, read_audio
from livekit_vibeasr import RoomListener
from livekit_vibeasr.client.frames import to_frame
from livekit_vibeasr.core.audio import to_pcm, to_samples
from livekit_vibeasr.room.reader import GRACE_S, TrackReader
from tests.support.listening import Heard, listening
from tests.support.rooms import LocalStage, ServerStage
from tests.support.serving import serve, tone_stt, until
from tests.support.tones import ToneEngine, say, script

SCREEN = rtc.TrackSource.SOURCE_SCREENSHARE_AUDIO


async def test_people_who_came_before_and_after_are_heard_by_name_from_their_first_word(stage):
    ana = await stage.join("ana", "Ana")
    async with listening(stage.room) as heard:
        ben = await stage.join("ben", "Ben", source=rtc.TrackSource.SOURCE_UNKNOWN)
        began_s = heard.listener.now_s
        await asyncio.gather(ana.say(say("good morning")), ben.say(say("hello there")))
        await heard.wait_for("Ana", "good morning")
        await heard.wait_for("Ben", "hello there")

        assert heard.names("joined") == ["Ana", "Ben"]
        assert {(u.speaker.identity, u.track_id) for u in heard.finals} == {
            ("ana", ana.track_id),
            ("ben", ben.track_id),
        }
        assert all(began_s - 0.5 < u.start_s < heard.listener.now_s for u in heard.finals)
        assert {stream.keyterms for stream in heard.engine.streams} == {("Ana", "Ben")}


async def test_muting_ends_the_sentence_and_nothing_is_heard_until_unmuting(stage):
    async with listening(stage.room) as heard:
        ana = await stage.join("ana", "Ana")
        await ana.say(script("one two", 0.2))
        ana.mute()
        await heard.wait_for("Ana", "one two")
        await ana.say(script(0.4, "no", 0.6))
        ana.unmute()
        await ana.say(script(0.1, "three four"))
        await heard.wait_for("Ana", "one two three four")
        assert heard.finals[1].start_s - heard.finals[0].end_s > 1.0


async def test_what_was_said_while_muted_stays_unheard_when_frames_had_stopped():
    stage, pushed = LocalStage(), []
    ana = await stage.join("ana")
    reader = TrackReader(
        ana.track, muted=True, push=pushed.append, flush=lambda: None, report_lost=lambda *_: None
    )
    await ana.say(say("no no"))
    await reader.aclose(0)  # No more frames come.
    await asyncio.sleep(GRACE_S)
    reader.unmute()
    await stage.aclose()
    assert pushed == []


@pytest.mark.parametrize("unheard", [{"kind": "agent"}, {"identity": "ignored"}], ids=str)
async def test_the_echo_of_someone_who_is_not_listened_to_is_not_taken_for_speech(unheard, golden):
    stage = LocalStage(queue_s=6)
    voice = read_audio(golden / "clips/meeting.wav")[: to_samples(2.0)]
    echo = leak(voice, Echo(lag_s=(0.22, 0.22)), np.random.default_rng(0))
    async with listening(stage.room, ignore=["ignored"]) as heard:
        ana, other = (
            await stage.join("ana", "Ana"),
            await stage.join(**{"identity": "bot"} | unheard),
        )
        for person, audio in ((other, voice), (ana, echo)):
            await person.source.capture_frame(to_frame(to_pcm(audio)))
        await ana.source.wait_for_playout()
    await stage.aclose()
    arrived, kept = (
        sum(np.square(getattr(block, name), dtype=float).sum() for block in heard.events["audio"])
        for name in ("pcm", "without_echo")
    )
    assert kept < 0.95 * arrived  # How much goes is for the tests of echo removal.
    assert set(heard.names("audio") + heard.names("joined")) == {"Ana"}
    assert {speaker.name for speaker in heard.events["connected"]} == {"Ana"}


async def test_a_listener_that_closes_while_its_job_connects_reads_no_track(monkeypatch):
    stage, listener = LocalStage(), RoomListener()
    await stage.room.disconnect()
    with fake_job_context(room=stage.room) as ctx:
        monkeypatch.setattr(ctx, "connect", listener.aclose)
        with pytest.raises(RuntimeError, match="closed"):
            await listener.start(ctx)
    assert listener.room is None


async def test_a_republished_microphone_is_the_same_person(stage):
    async with listening(stage.room) as heard:
        ana = await stage.join("ana", "Ana")
        await ana.say(script("one two", 0.3))
        await ana.unpublish()
        await ana.publish()
        await ana.say(say("three"))
        await heard.wait_for("Ana", "one two three")
        assert heard.finals[0].track_id != heard.finals[1].track_id == ana.track_id
        assert (heard.names("joined"), heard.names("left")) == (["Ana"], [])


async def test_the_last_words_before_leaving_are_kept_and_a_rejoin_is_heard(stage):
    async with listening(stage.room) as heard:
        ana = await stage.join("ana", "Ana")
        await ana.say(script("thanks bye", 0.2))
        await ana.leave()
        await heard.wait_for("Ana", "thanks bye")
        await until(lambda: heard.names("left"))
        assert heard.listener.speakers == []

        ana = await stage.join("ana", "Ana")
        await ana.say(say("hello"))
        await heard.wait_for("Ana", "thanks bye hello")
        assert heard.names("joined") == ["Ana", "Ana"]


async def test_a_rename_reaches_utterances_and_keyterms(stage):
    async with listening(stage.room) as heard:
        guest = await stage.join("guest_17")
        await until(lambda: heard.engine.streams)
        assert heard.engine.streams[0].keyterms == ()
        await guest.rename("Chidi")
        await until(lambda: heard.names("updated"))
        await guest.say(say("hello"))
        await heard.wait_for("Chidi", "hello")
        assert heard.engine.streams[0].keyterms == ("Chidi",)


async def test_callers_are_heard_without_their_number_and_agents_and_screens_are_not(stage, caplog):
    caplog.set_level("INFO", "livekit_vibeasr.room.participants")
    async with listening(stage.room) as heard:
        people = await asyncio.gather(
            stage.join("sip_+15550100123", "Phone +15550100123", kind="sip"),
            stage.join("other-agent", kind="agent"),
            stage.join("avatar", attributes={"lk.publish_on_behalf": "other-agent"}),
            stage.join("stream", kind="ingress"),
            stage.join("ana", "Ana", source=SCREEN),
        )
        words = ["hello", "one", "four", "seven", "bye"]
        await asyncio.gather(*(one.say(say(word)) for one, word in zip(people, words, strict=True)))
        await heard.wait_for("Caller 1", "hello")
        assert set(heard.names("audio")) == {"Caller 1"}
        assert sorted(heard.names("joined")) == ["Ana", "Caller 1"]
        assert heard.engine.streams[0].keyterms == ("Ana",)
    logged = [line for line in caplog.messages if "not transcribed" in line]
    for person, reason in zip(people[1:], ["AGENT", "avatar", "INGRESS", "screen"], strict=True):
        assert [reason in line for line in logged if f" {person.track_id} " in line] == [True]
    assert len(logged) == 4
    assert not any("Ana" in line or "555010" in line for line in logged)


async def test_screen_share_audio_is_heard_on_request(stage):
    async with listening(stage.room, screen_share=True) as heard:
        ana = await stage.join("ana", "Ana", source=SCREEN)
        await ana.say(say("hello"))
        await heard.wait_for("Ana", "hello")


async def test_whom_to_hear_can_change_during_the_call(stage):
    ana, ben = await stage.join("ana", "Ana"), await stage.join("ben", "Ben")
    async with listening(stage.room, listen_to=["ana"]) as heard:
        await asyncio.gather(ana.say(say("one")), ben.say(say("two")))
        await heard.wait_for("Ana", "one")
        heard.listener.update_options(listen_to=None, ignore=["ana"])
        await asyncio.gather(ana.say(say("three five")), ben.say(script(0.1, "four")))
        await heard.wait_for("Ben", "four")
        await until(lambda: heard.names("left") == ["Ana"])
        assert heard.text("Ana") == "one"


async def test_an_attribute_gives_the_number_of_people_on_a_microphone(stage):
    async with listening(stage.room, ToneEngine(labels=True)) as heard:
        blocks = []
        heard.listener.on("audio", blocks.append)
        table = await stage.join("table", "Table")
        for value, expected in [("3", (True, 3)), ("many", (False, None))]:
            await table.set_attributes({"vibeasr.num_speakers": value})
            await table.say(say("one"))
            await until(
                lambda e=expected: [(b.shared_mic, b.num_speakers) for b in blocks[-1:]] == [e]
            )


async def test_an_attribute_marks_a_microphone_as_shared(stage):
    async with listening(stage.room, ToneEngine(labels=True)) as heard:
        table = await stage.join("table", "Table")
        await table.say(say("one"))
        await heard.wait_for("Table", "one")
        await table.set_attributes({"vibeasr.shared_mic": "true"})
        await until(lambda: heard.engine.streams[-1].options.shared_mic)
        await table.say(say("two"))
        await heard.wait_for("Table (S0)", "two")
        assert heard.finals[-1].speaker.id == "table#S0"


async def test_a_full_reconnect_is_not_everyone_leaving():
    stage = LocalStage()
    async with listening(stage.room) as heard:
        ana = await stage.join("ana", "Ana")
        await ana.say(say("one"))
        await ana.leave()
        stage.room.emit("reconnecting")
        await heard.wait_for("Ana", "one")
        await asyncio.sleep(0.6)
        stage.room.emit("reconnected")
        ana = await stage.join("ana", "Ana")
        await ana.say(say("two"))
        await heard.wait_for("Ana", "one two")
        assert (heard.names("joined"), heard.names("left")) == (["Ana"], [])


async def test_a_real_full_reconnect_is_survived(livekit_server):
    stage = await ServerStage(livekit_server).connect()
    async with listening(stage.room) as heard:
        ana = await stage.join("ana", "Ana")
        await ana.say(say("one"))
        await heard.wait_for("Ana", "one")
        reconnected = asyncio.Event()
        stage.room.on("reconnected", reconnected.set)
        await stage.room.simulate_scenario(rtc.SimulateScenarioKind.SIMULATE_FULL_RECONNECT)
        await reconnected.wait()
        await until(lambda: len(heard.engine.streams) == 2)
        await ana.say(script(0.5, "two"))
        await heard.wait_for("Ana", "one two")
        assert (heard.names("joined"), heard.names("left")) == (["Ana"], [])
    await stage.aclose()


async def test_the_listener_subscribes_where_the_room_does_not(livekit_server):
    stage = await ServerStage(livekit_server).connect(auto_subscribe=False)
    async with listening(stage.room) as heard:
        ana = await stage.join("ana", "Ana")
        await ana.say(say("hello"))
        await heard.wait_for("Ana", "hello")
    await stage.aclose()


async def test_a_disconnect_ends_iteration_after_the_last_words(stage):
    async with listening(stage.room) as heard:
        utterances = aiter(heard.listener)
        ana = await stage.join("ana", "Ana")
        await ana.say(say("one two three"))
        await until(lambda: any("three" in u.text for u in heard.events["utterance"]))
        await stage.room.disconnect()
        assert [u.text async for u in utterances if u.is_final] == ["one two three"]


async def test_a_disconnect_that_only_changes_the_state_closes_the_listener_too():
    stage = LocalStage()
    async with listening(stage.room) as heard:
        closed = []
        heard.listener.on("closed", lambda: closed.append(True))
        stage.room.emit("connection_state_changed", rtc.ConnectionState.CONN_DISCONNECTED)
        assert await until(lambda: closed, 5)


async def test_the_listener_closes_with_its_job():
    stage = LocalStage()
    async with serve(ToneEngine()) as server:
        listener = RoomListener(tone_stt(server.url))
        heard = Heard(listener)
        with fake_job_context(room=stage.room) as ctx:
            await listener.start(ctx)
            await listener.start(ctx)
            ana = await stage.join("ana", "Ana")
            await ana.say(script("bye", 0.15))
            (callback,) = ctx._shutdown_callbacks
            await callback("job ended")
        assert heard.text("Ana") == "bye"
        with pytest.raises(RuntimeError, match="closed"):
            await listener.start(stage.room)
