"""What is kept, what is withheld, and what a failing disk costs."""

import errno
import logging
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from livekit import rtc

from livekit_vibeasr import NoteTaker, RoomListener, Speaker, TrackAudio
from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.notes.recording import notice, takes, writer
from tests.notes.support import (
    FINAL,
    LIVE,
    TALK,
    all_text,
    at,
    audio_of,
    journal_of,
    record,
    recorded,
    serving,
    texts_of,
    turns,
    words_in,
)
from tests.support.rooms import open_stage
from tests.support.serving import tone_stt, until
from tests.support.sessions import HummingTTS
from tests.support.tones import say, script, silence

OPTED_OUT = {"vibeasr.opt_out": "true"}


async def test_each_track_is_recorded_exactly_with_its_finals(server, tmp_path):
    folder = await recorded(server.url, tmp_path)

    audio = audio_of(folder)
    assert all(np.array_equal(audio[name][: len(pcm)], pcm) for name, pcm in TALK.items())
    assert [(line.speaker.name, line.text) for line in journal_of(folder).finals] == LIVE


async def test_someone_who_opted_out_leaves_no_sound_or_words_but_is_heard(server, tmp_path):
    tracks = {Speaker("ana", "ana", attributes=OPTED_OUT): TALK["ana"], "ben": TALK["ben"]}
    captions = []
    taker = await record(
        server.url, tmp_path, tracks, prepare=lambda ear, _: ear.on("utterance", captions.append)
    )

    minutes = await taker.write_minutes()

    assert "good morning" in [each.text for each in captions]
    assert list(audio_of(taker.folder)) == ["ben"]
    assert "morning" not in all_text(taker.folder)
    assert turns(minutes) == [("ben", "HELLO THERE TEN THANKS")]
    assert [(gap.speaker_id, "opted out" in gap.reason) for gap in minutes.gaps] == [("ana", True)]


async def test_opting_out_holds_from_that_moment_and_can_be_undone(server, tmp_path):
    def prepare(listener, _):
        at(listener, 1.2, lambda: listener.note_present(Speaker("ana", "ana", None, OPTED_OUT)))
        at(listener, 3.0, lambda: listener.note_present(Speaker("ana", "ana")))

    tracks = {"ana": script(0.2, "one", 1.5, "stop please", 1.5, "two", 1.0)}
    folder = await recorded(server.url, tmp_path, tracks, prepare=prepare)

    assert words_in(audio_of(folder)["ana"]) == "one two"
    assert [line.text for line in journal_of(folder).finals] == ["one", "two"]


async def test_a_pause_keeps_out_words_that_arrive_after_it(server, tmp_path):
    def prepare(listener, taker):
        server.engine.running.clear()
        at(listener, 1.5, taker.pause)
        at(listener, 3.5, taker.resume)
        at(listener, 6.0, server.engine.running.set)

    taker = await record(server.url, tmp_path, prepare=prepare)
    minutes = await taker.write_minutes()

    assert turns(minutes) == [("ana", "GOOD MORNING WHAT TIME IS IT"), ("ben", "TEN THANKS")]
    assert "hello" not in all_text(taker.folder) + words_in(audio_of(taker.folder)["ben"])
    [gap] = minutes.gaps
    assert (round(gap.start_s, 1), round(gap.end_s, 1), gap.speaker_id) == (1.6, 3.6, None)


async def test_a_pause_in_mid_sentence_keeps_only_the_words_before_it(server, tmp_path):
    tracks = {"ana": script(0.5, "one two three stop please", 1.0)}

    taker = await record(
        server.url, tmp_path, tracks, prepare=lambda ear, t: at(ear, 1.15, t.pause)
    )
    minutes = await taker.write_minutes()

    assert turns(minutes) == [("ana", "ONE TWO THREE")]
    assert "please" not in all_text(taker.folder)


async def test_echo_is_kept_apart_and_not_at_all_when_it_is_of_withheld_words(server, tmp_path):
    listener = RoomListener(tone_stt(server.url))
    taker = NoteTaker(listener, directory=tmp_path)
    await taker.start()
    ana, ben = Speaker("ana", "ana"), Speaker("ben", "ben")

    def leak(at_s, word, lag_s=0.0):
        spoken = TrackAudio(ana, "a", False, to_samples(at_s), say(word), say(word))
        listener.emit("audio", spoken)
        echo = replace(spoken, speaker=ben, track_id="b", without_echo=silence(0.2))
        listener.emit("audio", replace(echo, offset=to_samples(at_s + lag_s)))

    leak(0, "hello")
    listener.note_present(replace(ana, attributes=OPTED_OUT))
    leak(1, "stop", lag_s=0.5)
    await taker.aclose()

    assert words_in(audio_of(taker.folder)["ben"]) == "hello"
    assert words_in(audio_of(taker.folder, cleaned=True)["ben"]) == ""


async def test_no_key_address_or_attribute_is_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("VIBEASR_WEBHOOK_SECRET", "secret-2")
    who = Speaker("ana", "ana", attributes={"token": "secret-3"})
    async with serving(api_key="secret-1") as server:
        taker = await record(
            tone_stt(server.url, api_key="secret-1"),
            tmp_path,
            {who: TALK["ana"]},
            offline_url=f"{server.url}?secret-4",
            webhook=f"{server.url.replace('ws', 'http')}/secret-5",
        )
        assert (await taker.write_minutes()).status == "final"

    assert "secret-" not in all_text(tmp_path)
    assert "127.0.0.1" not in all_text(tmp_path)


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]


async def test_a_nearly_full_disk_is_one_error_and_the_text_goes_on(
    server, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))

    minutes = await (await record(server.url, tmp_path)).write_minutes()

    [error] = errors(caplog)
    assert "No space left on device" in error
    assert (minutes.status, turns(minutes)) == ("final", LIVE)
    assert all(line.live for line in minutes.lines)


async def test_a_full_disk_is_one_error_and_recording_resumes_with_no_text_lost(
    server, tmp_path, disk, caplog
):
    listener = RoomListener(tone_stt(server.url))
    taker = NoteTaker(listener, directory=tmp_path)
    await taker.start()
    finals = []
    listener.on("utterance", lambda each: each.is_final and finals.append(each.text))
    feed = listener.add_track(Speaker("ana", "ana"), "TR_1")

    async def speak(text):
        feed.push(script(1.0, text, 1.5))
        await until(lambda: text in finals)

    await speak("good morning")
    await until(lambda: journal_of(taker.folder).finals)
    disk.full = True
    await speak("hello there")
    await until(lambda: errors(caplog))
    await until(lambda: disk.journal_refused)
    disk.full = False
    await until(lambda: len(journal_of(taker.folder).finals) == 2)
    await speak("bye")
    minutes = await taker.write_minutes()

    assert len(errors(caplog)) == 1
    assert turns(minutes) == [("ana", "GOOD MORNING hello there BYE")]
    assert (journal_of(taker.folder).num_damaged, minutes.gaps) == (0, ())


async def test_a_stuck_disk_blocks_no_caption_and_its_queue_is_bounded(
    server, tmp_path, monkeypatch, caplog
):
    freed, write_audio, queued = threading.Event(), takes.FolderAppender.write_audio, []

    def stick(self, blocks):
        queued.append(sum(len(block.pcm) for block in blocks))
        freed.wait(30)
        write_audio(self, blocks)

    monkeypatch.setattr(takes.FolderAppender, "write_audio", stick)
    monkeypatch.setattr(writer, "MAX_QUEUED_SAMPLES", to_samples(2))
    taker = await record(server.url, tmp_path)
    freed.set()
    minutes = await taker.write_minutes()

    assert max(queued) <= to_samples(2)
    assert ["too slow" in error for error in errors(caplog)] == [True]
    assert [(name, text.lower()) for name, text in turns(minutes)] == LIVE


async def test_a_disk_that_is_full_at_the_start_leaves_the_captions(
    server, tmp_path, monkeypatch, caplog
):
    def refuse(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", refuse)
    async with open_stage() as stage:
        listener = RoomListener(tone_stt(server.url))
        taker = NoteTaker(listener, directory=tmp_path)
        await taker.start(stage.room)
        await (await stage.join("ana")).say(say("hello"))
        await until(lambda: "hello" in [each.text for each in stage.room.local_participant.texts])
        await listener.aclose()

    assert await taker.write_minutes() is None
    assert ["is full" in error for error in errors(caplog)] == [True]


@pytest.mark.slow
async def test_a_real_room_is_told_recorded_and_given_minutes(livekit_server, server, tmp_path):
    async with open_stage(livekit_server) as stage:
        ana = await stage.join("ana", "Ana")
        ana_saw, voice = texts_of(ana), HummingTTS(0.02)
        listener = RoomListener(tone_stt(server.url))
        taker = NoteTaker(listener, directory=tmp_path, tts=voice)
        await taker.start(stage.room)
        await until(lambda: ana_saw)
        ben = await stage.join("ben", "Ben", source=None)
        ben_saw = texts_of(ben)
        await ben.publish()
        await ana.say(script(0.3, "good morning", 0.3))
        await ben.say(script(0.3, "hello there", 0.6))
        await until(lambda: voice.texts and ben_saw)
        [heard] = ana.room.remote_participants["agent"].track_publications.values()
        taker.pause()
        await until(lambda: notice.PAUSED in ben_saw and notice.PAUSED in ana_saw)
        await ben.leave()
        await until(lambda: len(listener.speakers) == 1)
        minutes = await taker.write_minutes()

    assert ana_saw == ben_saw == [f"{notice.RECORDING} {notice.COMMANDS}", notice.PAUSED]
    assert (voice.texts[0], heard.kind) == (notice.RECORDING, rtc.TrackKind.KIND_AUDIO)
    assert (minutes.title, minutes.status) == (stage.name, "final")
    assert turns(minutes) == [(name.title(), text) for name, text in FINAL[:2]]
    assert '"left"' in (taker.folder / "journal.jsonl").read_text()


async def test_a_late_joiner_is_told_how_things_stand(server, tmp_path):
    async with open_stage() as stage:
        taker = NoteTaker(RoomListener(tone_stt(server.url)), directory=tmp_path, notice="On air")
        await taker.start(stage.room)
        texts = stage.room.local_participant.texts
        for identity in ("ana", "ben"):
            person = await stage.join(identity, source=None)
            stage.room.emit("participant_active", person.participant)
            await until(lambda i=identity: [i] in [each.destination_identities for each in texts])
            taker.pause()
        await taker.aclose()

    told = [(e.text, *e.destination_identities) for e in texts if e.destination_identities]
    assert told == [("On air", "ana"), (notice.PAUSED, "ben")]
    assert {each.topic for each in texts} == {"lk.chat"}


@pytest.mark.parametrize(
    "options",
    [
        {"webhook": "example"},
        {"offline_url": "gpu:8765"},
        {"keep_audio_days": -1},
        {"metadata": {"not": object()}},
        {"llm": "openai/gpt"},
        {"directory": "ftp://host/meetings"},
        {"directory": Path("ftp://host")},
        {"directory": f"{__file__}/meetings"},
    ],
)
async def test_a_wrong_option_is_refused_before_the_meeting(options):
    with pytest.raises((ValueError, TypeError)):
        NoteTaker(RoomListener(tone_stt("ws://127.0.0.1:1")), **options)
