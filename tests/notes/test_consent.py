"""Opting out, pausing, callers, encrypted rooms and the chat. Tokens have the default grants."""

import asyncio
import json

import numpy as np
import pytest
from livekit import rtc

from livekit_vibeasr import NoteTaker, RoomListener
from livekit_vibeasr.core.transcript import Spans
from livekit_vibeasr.notes.recording import chat, notice, outages
from livekit_vibeasr.room import participants
from tests.notes.support import all_text, audio_of, finish, journal_of, texts_of, turns
from tests.notes.test_outages import reasons, take_notes
from tests.support.jitter import delay_tracks
from tests.support.rooms import ServerStage, open_stage
from tests.support.serving import tone_stt, until
from tests.support.tones import script

NUMBER = "5550100123"


@pytest.fixture(params=["local", pytest.param("server", marks=pytest.mark.slow)])
async def stage(request):
    livekit = request.getfixturevalue("livekit_server") if request.param == "server" else None
    async with open_stage(livekit) as stage:
        yield stage


@pytest.fixture
async def local():
    async with open_stage() as stage:
        yield stage


def sent(stage, topic="lk.chat"):
    return [each.text for each in stage.room.local_participant.texts if each.topic == topic]


async def join(stage, identity, **options):
    """Return someone with the `chat` and the `captions` that they are sent."""
    person = await stage.join(identity, identity.title(), source=None, **options)
    if isinstance(stage, ServerStage):
        chat, captions = texts_of(person), texts_of(person, "lk.transcription")
        person.chat, person.captions = lambda: chat, lambda: captions
    else:
        texts, first = stage.room.local_participant.texts, len(sent(stage))
        stage.room.emit("participant_active", person.participant)
        person.chat = lambda: [
            each.text
            for each in [each for each in texts if each.topic == "lk.chat"][first:]
            if identity in (each.destination_identities or [identity])
        ]
        person.captions = lambda: sent(stage, "lk.transcription")
    await person.publish()
    return person


async def speak(listener, person, text):
    finals = []
    listener.on("utterance", lambda each: each.is_final and finals.append(each.text))
    await person.say(script(0.3, text, 0.3))
    await until(lambda: text in finals)


async def test_an_opt_out_is_confirmed_stops_captions_and_outlasts_a_reload(
    stage, server, tmp_path
):
    listener, taker = await take_notes(stage, server, tmp_path)
    ana, ben = await join(stage, "ana"), await join(stage, "ben")
    await ana.type("/optout")
    await until(lambda: notice.OPTED_OUT in ana.chat())
    await ana.leave()
    await until(lambda: len(listener.speakers) == 1)
    ana = await join(stage, "ana")
    await until(lambda: listener.speakers[1:])
    await ana.type("a secret")
    await speak(listener, ana, "stop please")
    await ana.type(" /OptIn ")
    await until(lambda: notice.OPTED_IN in ana.chat())
    await speak(listener, ana, "good morning")
    await until(lambda: "good morning" in ben.captions())

    minutes = await taker.write_minutes()

    assert turns(minutes) == [("Ana", "GOOD MORNING")]
    assert not any("stop" in caption for caption in ben.captions())
    assert ("secret" in all_text(taker.folder), notice.OPTED_OUT in ben.chat()) == (False, False)
    assert notice.OPTED_OUT in ana.chat()
    assert [gap.speaker_id for gap in minutes.gaps if "opted out" in gap.reason] == ["ana"]


@pytest.mark.parametrize(("stop", "start"), [("/optout", "/optin"), ("/pause", "/resume")])
@pytest.mark.parametrize("is_stalled", [False, True], ids=["late", "stalled"])
async def test_delayed_words_from_before_recording_starts_again_are_not_kept(
    local, server, tmp_path, monkeypatch, stop, start, is_stalled
):
    counters = delay_tracks(monkeypatch, 0.03 if is_stalled else 2.0)
    listener, taker = await take_notes(local, server, tmp_path)
    ana = await join(local, "ana")
    await ana.type(stop)
    await counters.polled()
    counters.flowing = not is_stalled
    await ana.say(script(1.0))
    await ana.type(start)
    started_s = listener.now_s
    counters.arrive(burst_s=2.0 * is_stalled)
    await speak(listener, ana, "stop")
    await ana.say(script(2.0))
    await speak(listener, ana, "good morning")

    minutes = await taker.write_minutes()

    assert turns(minutes) == [("Ana", "GOOD MORNING")]
    assert any("stop" in caption for caption in ana.captions()) == (stop == "/pause")
    late = Spans((gap.start_s, gap.end_s) for gap in minutes.gaps if "resumed late" in gap.reason)
    assert late.within(started_s + 1.0, started_s + 1.1)


async def test_delayed_words_stay_out_if_their_speaker_opts_in_and_leaves(
    local, server, tmp_path, monkeypatch
):
    counters = delay_tracks(monkeypatch, 2.0)
    _, taker = await take_notes(local, server, tmp_path)
    ana = await join(local, "ana")
    await ana.type("/optout")
    await counters.polled()
    speaking = asyncio.create_task(ana.say(script(0.2, "no please stop", 0.3)))
    await ana.type("/optin")
    await asyncio.sleep(0.3)
    await ana.leave()
    await speaking

    assert (await taker.write_minutes()).lines == ()


async def test_an_opt_out_by_attribute_outlasts_a_quick_reload(local, server, tmp_path):
    listener, taker = await take_notes(local, server, tmp_path)
    ana = await join(local, "ana")
    await ana.set_attributes({"vibeasr.opt_out": "true"})
    await ana.leave()
    await speak(listener, await join(local, "ana"), "stop")

    assert (await taker.write_minutes()).lines == ()


async def test_only_whoever_paused_resumes_unless_they_have_left(stage, server, tmp_path):
    listener, taker = await take_notes(stage, server, tmp_path)
    ana, ben = await join(stage, "ana"), await join(stage, "ben")
    await ana.type("/pause")
    await until(lambda: taker.paused)
    await ben.type("/resume")
    await until(lambda: notice.STILL_PAUSED in ben.chat())
    assert taker.paused
    await ana.type("/resume")
    await until(lambda: not taker.paused)
    await ana.type("/pause")
    await until(lambda: taker.paused)
    await ana.leave()
    await until(lambda: len(listener.speakers) == 1)
    await ben.type("/resume")
    await until(lambda: not taker.paused)
    await taker.aclose()


async def test_the_chat_cannot_end_a_pause_that_the_application_began(local, server, tmp_path):
    _, taker = await take_notes(local, server, tmp_path, chat=False)
    await join(local, "ana")
    taker.pause()
    for text in ("/pause", "off the record", "/resume"):
        taker.add_message("ana", text)

    assert (taker.paused, local.room.text_handlers) == (True, {})
    assert (await taker.write_minutes()).lines == ()


async def test_the_chat_is_in_the_minutes_with_its_decisions(stage, server, tmp_path):
    listener, taker = await take_notes(stage, server, tmp_path)
    ana, bot = await join(stage, "ana"), await stage.join("bot", kind="agent", source=None)
    await until(lambda: listener.speakers)
    await bot.type("/pause")
    typed = ["https://example.com/a?b=1", "/decision Ship on Friday", "/action Book a room"]
    for number, text in enumerate([*typed, "x" * 20_000], 1):
        await ana.type(text)
        await until(lambda n=number: len(journal_of(taker.folder).chat) == n)

    minutes = await taker.write_minutes()

    *lines, long = minutes.lines
    assert [(e.speaker, e.text, e.typed) for e in lines] == [("Ana", e, True) for e in typed]
    assert [item.text for item in minutes.decisions] == ["Ship on Friday"]
    assert [item.text for item in minutes.action_items] == ["Book a room"]
    assert long.text.startswith("x" * chat.MAX_MESSAGE_CHARS + " [cut")
    (taker.folder / "journal.jsonl").unlink()
    assert (await finish(server.url, taker.folder)).lines == minutes.lines


async def test_a_chat_that_other_code_reads_is_left_to_it(local, server, tmp_path, monkeypatch):
    def refuse(*_):
        raise ValueError("already set")

    monkeypatch.setattr(local.room, "register_text_stream_handler", refuse)
    _, taker = await take_notes(local, server, tmp_path)
    ana = await join(local, "ana")
    await until(ana.chat)
    await taker.aclose()

    assert set(ana.chat()) == {notice.RECORDING}


@pytest.mark.parametrize("asked", [False, True])
async def test_a_callers_number_is_kept_only_if_asked_for(local, server, tmp_path, hook, asked):
    local.room.name = f"call_+1{NUMBER}_Xy3"
    listener, taker = await take_notes(
        local, server, tmp_path, webhook=hook.url, phone_numbers=asked
    )
    caller = await local.join(f"sip_+1{NUMBER}", f"Phone +1{NUMBER}", kind="sip")
    await speak(listener, caller, "hello")

    minutes = await taker.write_minutes()

    [(headers, body)] = hook.posts
    assert turns(minutes) == [("Caller 1", "HELLO")]
    assert len(json.loads(body)["attendees"]) == 1
    for text in (body.decode(), str(dict(headers)), all_text(taker.folder)):
        assert (NUMBER in text) == asked


async def test_a_caller_is_played_a_notice_and_a_room_with_none_is_not(
    local, server, tmp_path, monkeypatch
):
    async def capture(_, frame):
        played.append(frame.duration)

    played = []
    monkeypatch.setattr(notice, "SPEAK_AFTER_S", 0.0)
    monkeypatch.setattr(rtc.AudioSource, "capture_frame", capture)
    _, taker = await take_notes(local, server, tmp_path)
    await until((await join(local, "ana")).chat)
    assert not local.room.local_participant.track_publications

    await join(local, "sip_1", kind="sip")
    await until(lambda: sum(played) > 4)
    await taker.aclose()


@pytest.mark.slow
async def test_a_caller_hears_the_notice_with_no_tts(livekit_server, server, tmp_path):
    async with open_stage(livekit_server) as stage:
        _, taker = await take_notes(stage, server, tmp_path)
        caller = await stage.join(f"sip_+1{NUMBER}", kind="sip", source=None)
        agent = await until(lambda: caller.room.remote_participants.get("agent"))
        [publication] = (await until(lambda: agent.track_publications)).values()
        publication.set_subscribed(True)
        stream, loud_s = rtc.AudioStream(await until(lambda: publication.track)), 0.0
        async with asyncio.timeout(30):
            async for event in stream:
                loud_s += event.frame.duration * (np.abs(event.frame.data).max() > 1000)
                if loud_s > 2:
                    break
        await stream.aclose()
        await taker.write_minutes()

    assert NUMBER not in all_text(taker.folder)


async def test_an_encrypted_track_is_refused_with_the_reason(
    local, server, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(outages, "POLL_S", 0.02)
    local.encryption_type = rtc.EncryptionType.GCM
    _, taker = await take_notes(local, server, tmp_path)
    ana = await join(local, "ana")
    await until(lambda: notice.UNHEARD.format(participants.NO_KEY) in ana.chat())

    [gap] = (await taker.write_minutes()).gaps

    assert (gap.speaker_id, gap.reason) == ("ana", participants.NO_KEY)
    assert "ERROR" in [e.levelname for e in caplog.records if participants.NO_KEY in e.message]
    assert audio_of(taker.folder) == {}


def encryption(key):
    return key and rtc.E2EEOptions(rtc.KeyProviderOptions(shared_key=key))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "reason"),
    [(b"right", None), (None, participants.NO_KEY), (b"wrong", participants.WRONG_KEY)],
    ids=["right", "none", "wrong"],
)
async def test_an_encrypted_room_needs_its_key(livekit_server, server, tmp_path, key, reason):
    stage = ServerStage(livekit_server)
    stage.encryption = encryption(b"right")
    try:
        ana = await join(stage, "ana")
        await stage.connect(encryption=encryption(key))
        await ana.say(script(0.5, "one two", 1.0))  # The room is heard before notes are taken.
        listener = RoomListener(tone_stt(server.url))
        taker = NoteTaker(listener, directory=tmp_path)
        await taker.start(stage.room)
        await ana.say(script(2.0, "good morning", 1.0))
        await until(lambda: reasons(taker) if reason else journal_of(taker.folder).finals)
        if key is None:
            await until(lambda: notice.UNHEARD.format(reason) in ana.chat())
        minutes = await taker.write_minutes()
    finally:
        await stage.aclose()

    assert turns(minutes) == ([] if reason else [("Ana", "GOOD MORNING")])
    assert [gap.reason for gap in minutes.gaps] == ([reason] if reason else [])


async def test_a_message_does_not_overtake_its_senders_opt_out(local, server, tmp_path):
    _, taker = await take_notes(local, server, tmp_path)
    ana = await join(local, "ana")
    await ana.type("/optout", takes_s=0.05)
    await ana.type("a secret")
    await until(lambda: notice.OPTED_OUT in ana.chat())
    await taker.write_minutes()

    assert "secret" not in all_text(taker.folder)
