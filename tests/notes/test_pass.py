"""The offline pass, on tones. Live words are in small letters, and offline ones in capitals."""

import asyncio
import contextlib
import json
import os
from unittest import mock

import numpy as np
import pytest

from livekit_vibeasr import NoteTaker, RoomListener, Speaker
from livekit_vibeasr.client.servers import Endpoint, private_environment
from livekit_vibeasr.core.audio import to_samples, to_seconds
from livekit_vibeasr.core.transcript import NO_WORDS
from livekit_vibeasr.engines.base import OfflineResult
from livekit_vibeasr.notes.final_pass import run
from livekit_vibeasr.notes.minutes import load_minutes
from tests.notes.support import (
    FINAL,
    LIVE,
    TALK,
    finish,
    record,
    recorded,
    serving,
    shout,
    turns,
)
from tests.support import tones
from tests.support.offline import ScriptedOffline
from tests.support.serving import free_port, serve, tone_stt, until
from tests.support.tones import ToneEngine, read, script


def forget_live_text(folder, keep=lambda line: False):
    """Leave the journal as a model server's outage and a kill would."""
    journal = folder / "journal.jsonl"
    records = map(json.loads, journal.read_text().splitlines())
    kept = (each for each in records if each["type"] != "said" or keep(each))
    journal.write_text("".join(f"{json.dumps(each)}\n" for each in kept))


async def test_segments_that_span_people_are_split_and_timed_on_the_meeting_clock(server, tmp_path):
    minutes = await (await record(server.url, tmp_path)).write_minutes()

    assert (minutes.status, minutes.speech_model) == ("final", "scripted-offline")
    assert turns(minutes) == FINAL
    assert not any(line.live for line in minutes.lines)
    assert minutes.lines[0].start_s == pytest.approx(0.5, abs=0.05)
    assert minutes.lines[-1].end_s == pytest.approx(5.08, abs=0.05)
    assert minutes.duration_s == pytest.approx(to_seconds(len(TALK["ana"])), abs=0.05)


async def test_the_model_hears_one_recording_with_no_crosstalk_or_long_silence(server, tmp_path):
    tracks = {"ana": script(1.0, "one two three four", 20.0, "bye"), "ben": script(1.3, "yes no")}
    stt = tone_stt(server.url, keyterms=["Kubernetes"])

    minutes = await (await record(stt, tmp_path, tracks, agenda="The launch")).write_minutes()

    [(audio, context)] = server.offline.calls
    assert [word.text for word in read(audio)] == "one two three four yes no bye".split()
    assert to_seconds(len(audio)) < 5
    assert context == "ana, ben, Kubernetes\nThe launch"
    assert [(e.speaker, e.text) for e in minutes.lines if e.speaker == "ben"] == [("ben", "YES NO")]


async def test_speech_with_no_live_text_goes_one_track_at_a_time(server, tmp_path):
    server.offline.script = lambda audio, _: shout(audio, per_segment=4)
    folder = await recorded(server.url, tmp_path)
    forget_live_text(folder, keep=lambda line: line["start_s"] < 1)

    minutes = await finish(server.url, folder)

    heard = [" ".join(word.text for word in read(audio)) for audio, _ in server.offline.calls]
    assert sorted(heard) == ["good morning", "hello there ten thanks", "what time is it"]
    assert (turns(minutes), minutes.gaps) == (FINAL, ())


async def test_without_an_offline_model_the_live_one_redoes_all_and_fills_gaps(tmp_path):
    async with serving(None) as server:
        folder = await recorded(server.url, tmp_path)
        forget_live_text(folder, keep=lambda line: line["identity"] == "ana")
        minutes = await finish(server.url, folder)

    assert (minutes.status, minutes.speech_model, turns(minutes)) == ("final", "tones", LIVE)
    assert not any(line.live for line in minutes.lines)


async def test_the_live_model_hears_a_persons_turns_as_one_stretch(tmp_path):
    async with serving(None) as server:
        folder = await recorded(server.url, tmp_path)
        server.engine.calls.clear()
        server.engine.streams.clear()
        minutes = await finish(server.url, folder)

    assert [(e.finished, e.options.settle_early) for e in server.engine.streams] == [(1, False)] * 2
    assert turns(minutes) == LIVE
    assert [e.start_s for e in minutes.lines] == pytest.approx([0.5, 2.0, 3.94, 4.64], abs=0.05)


@pytest.mark.parametrize("heard_live", [True, False])
async def test_words_that_the_pass_misses_stay_as_heard_live_or_else_are_a_gap(
    tmp_path, monkeypatch, heard_live
):
    text = "hello there good morning yes no please stop one two three four five six seven"
    async with serving(None) as server:
        folder = await recorded(server.url, tmp_path, {"ana": script(0.5, text, 1.0)})
        forget_live_text(folder, keep=lambda line: heard_live)
        missed = text.split()[8:]
        monkeypatch.setattr(tones, "read", lambda a: [w for w in read(a) if w.text not in missed])
        minutes = await finish(server.url, folder)

    assert minutes.status == "final"
    assert turns(minutes) == [("ana", text if heard_live else " ".join(text.split()[:8]))]
    assert [gap.reason for gap in minutes.gaps] == [NO_WORDS] * (not heard_live)


async def test_the_minutes_hold_what_was_said_while_the_server_was_down(tmp_path):
    port = free_port()
    listener = RoomListener(tone_stt(f"ws://127.0.0.1:{port}"))
    taker = NoteTaker(listener, directory=tmp_path)
    await taker.start()
    finals, blocks = [], []
    listener.on("utterance", lambda utterance: utterance.is_final and finals.append(utterance))
    listener.on("audio", blocks.append)
    feed = listener.add_track(Speaker("ana", "ana"), "TR_1")
    async with serving(port=port):
        feed.push(script(0.2, "good morning", 0.8))
        await until(lambda: finals)
    feed.push(script(0.2, "is it ten", 0.8))
    await listener.aclose(timeout_s=0.1)

    async with serving(port=port):
        minutes = await taker.write_minutes()

    assert [final.text for final in finals] == ["good morning"]
    assert (turns(minutes), minutes.gaps) == ([("ana", "GOOD MORNING IS IT TEN")], ())


async def test_a_stretch_that_the_model_failed_on_keeps_its_live_text_marked(tmp_path):
    def loop_on_the_second_piece(audio, context):
        first, second, *rest = shout(audio, per_segment=2).segments
        return OfflineResult((first, *rest), (range(second.start, second.end),))

    async with serving(loop_on_the_second_piece) as server:
        minutes = await (await record(server.url, tmp_path)).write_minutes()

    assert (minutes.status, turns(minutes)) == ("final", [FINAL[0], LIVE[1], *FINAL[2:]])
    assert [line.text for line in minutes.lines if line.live] == ["hello there"]


async def test_speech_that_the_model_skips_without_saying_so_is_not_lost(tmp_path):
    async with serving(lambda audio, _: OfflineResult(shout(audio, "", 2).segments[:2])) as server:
        minutes = await (await record(server.url, tmp_path)).write_minutes()

    assert turns(minutes) == [*FINAL[:2], *LIVE[2:]]


async def test_the_live_model_fills_a_gap_that_the_offline_model_failed_on(tmp_path):
    async with serving(lambda audio, _: OfflineResult((), (range(len(audio)),))) as server:
        folder = await recorded(server.url, tmp_path)
        forget_live_text(folder, keep=lambda line: line["identity"] == "ana")
        minutes = await finish(server.url, folder)

    assert (minutes.status, turns(minutes), minutes.gaps) == ("final", LIVE, ())
    assert [line.live for line in minutes.lines] == [True, False, True, False]


async def test_speech_that_no_model_can_do_leaves_the_pass_unfinished(tmp_path):
    async with serving(None) as server:
        folder = await recorded(server.url, tmp_path, {"ana": script(0.5, "one two six ten yes")})
        forget_live_text(folder)
        server.engine.failures = [RuntimeError()] * 10
        failed = await finish(server.url, folder)
        server.engine.failures.clear()
        await until(lambda: not server.fault)
        again = await finish(server.url, folder)

    assert (failed.status, [gap.speaker_id for gap in failed.gaps]) == ("failed", ["ana"])
    assert (again.status, turns(again)) == ("final", [("ana", "one two six ten yes")])


async def test_a_long_meeting_goes_in_parts_and_resumes_after_the_last_that_finished(
    server, tmp_path, monkeypatch
):
    monkeypatch.setattr(run, "PART_S", 3.0)
    folder = await recorded(server.url, tmp_path)
    server.offline.script = lambda *heard: (server.offline.gate.clear(), shout(*heard))[1]
    finishing = asyncio.create_task(finish(server.url, folder))
    await until(lambda: len(server.offline.calls) == 2)
    finishing.cancel()
    await asyncio.wait([finishing])
    cut_off = load_minutes(folder)
    server.offline.script, server.offline.calls = shout, []
    server.offline.gate.set()

    minutes = await finish(server.url, folder)

    assert (cut_off.status, turns(cut_off)) == ("live", LIVE)
    assert (minutes.status, turns(minutes)) == ("final", FINAL)
    assert all(len(audio) <= to_samples(3) for audio, _ in server.offline.calls)
    assert not any(w.text == "morning" for audio, _ in server.offline.calls for w in read(audio))
    assert not (folder / "progress").exists()


async def test_a_part_that_fails_does_not_stop_the_others(server, tmp_path, monkeypatch):
    def fail_on_the_first(audio, context):
        if read(audio)[0].text == "good":
            raise MemoryError
        return shout(audio)

    monkeypatch.setattr(run, "PART_S", 3.0)
    server.offline.script = fail_on_the_first
    taker = await record(server.url, tmp_path)
    failed = await taker.write_minutes()
    server.offline.script = shout

    assert (failed.status, turns(failed)) == ("failed", [*LIVE[:2], *FINAL[2:]])
    assert "HTTP 500" in failed.failure
    assert turns(await finish(server.url, taker.folder)) == FINAL


async def test_with_no_server_the_minutes_are_the_live_ones_and_say_why(server, tmp_path):
    folder = await recorded(server.url, tmp_path)

    minutes = await finish(f"ws://127.0.0.1:{free_port()}", folder)

    assert (minutes.status, minutes.speech_model, turns(minutes)) == ("failed", "tones", LIVE)
    assert "vibeasr serve" in minutes.failure
    assert all(line.live for line in minutes.lines)
    assert load_minutes(folder) == minutes


async def test_offline_url_names_a_second_server_which_must_have_the_model(tmp_path):
    async with (
        serving(None, api_key="k") as live,
        serve(None, offline=ScriptedOffline(shout), api_key="k") as second,
    ):
        stt = tone_stt(live.url, api_key="k")
        minutes = await (await record(stt, tmp_path, offline_url=second.url)).write_minutes()
        folder = await recorded(stt, tmp_path)
        wrong = await finish(live.url, folder, offline=Endpoint.resolve(live.url, "k"))

    assert turns(minutes) == FINAL
    assert (wrong.status, "no offline model" in wrong.failure) == ("failed", True)


async def test_a_line_whose_audio_is_missing_stays_and_is_not_doubled(server, tmp_path):
    folder = await recorded(server.url, tmp_path)
    first = folder / "audio" / "00000.flac"
    first.write_bytes(first.read_bytes()[: first.stat().st_size * 2 // 3])

    minutes = await finish(server.url, folder)

    assert turns(minutes) == [*FINAL[:2], LIVE[2], FINAL[3]]


@pytest.mark.parametrize("missing_s", [0.15, 0.3])
async def test_a_line_stays_if_even_part_of_a_word_has_no_audio(server, tmp_path, missing_s):
    folder = await recorded(server.url, tmp_path, {"ana": script("one two six ten yes", 1.0)})
    journal = folder / "journal.jsonl"
    late = journal.read_text().replace('"offset": 0,', f'"offset": {to_samples(missing_s)},')
    journal.write_text(late)

    assert turns(await finish(server.url, folder)) == [("ana", "one two six ten yes")]


async def test_the_edges_of_a_kept_line_are_not_a_gap(tmp_path):
    async with serving(lambda *_: OfflineResult(())) as server:
        folder = await recorded(server.url, tmp_path, {"ana": script(0.5, "one two six ten yes")})
        journal = folder / "journal.jsonl"
        early, late = ('"start_s": 0.5, "end_s": 1.66', '"start_s": 0.8, "end_s": 1.4')
        assert early in journal.read_text()
        journal.write_text(journal.read_text().replace(early, late))
        minutes = await finish(server.url, folder)

    assert (turns(minutes), minutes.gaps) == ([("ana", "one two six ten yes")], ())


async def test_a_meeting_in_which_nobody_spoke_has_minutes(server, tmp_path):
    silent = await record(server.url, tmp_path, {"ana": np.zeros(24_000, np.int16)})
    empty = await record(server.url, tmp_path, {})

    for taker, names in ((silent, ["ana"]), (empty, [])):
        minutes = await taker.write_minutes()
        assert (minutes.status, minutes.lines) == ("final", ())
        assert [each.name for each in minutes.attendees] == names
    assert not server.offline.calls


async def test_a_shared_microphone_goes_whole_and_takes_the_offline_labels(tmp_path):
    def by_pitch(audio, context):
        segments = shout(audio, per_segment=2).segments
        return OfflineResult(
            tuple(e.model_copy(update={"label": n % 2}) for n, e in enumerate(segments))
        )

    room = script(2.0, "good morning", 4.0, "hello there", 1.0, "bye thanks", 3.0)
    async with serving(by_pitch, ToneEngine(labels=True)) as server:
        taker = await record(server.url, tmp_path, {"room": room}, shared_mics=["room"])
        minutes = await taker.write_minutes()

    [(audio, _)] = server.offline.calls
    assert len(audio) >= len(room)
    first, second, third = turns(minutes)
    assert [first[1], second[1], third[1]] == ["GOOD MORNING", "HELLO THERE", "BYE THANKS"]
    assert first[0] == third[0] != second[0]
    assert [round(line.start_s, 1) for line in minutes.lines] == [2.0, 6.4, 7.9]


async def test_a_shared_microphone_keeps_its_voices_when_the_live_model_redoes_it(tmp_path):
    room = script(0.5, "good morning", 1.0, "bye thanks", 1.0)
    async with serving(None, ToneEngine(labels=True)) as server:
        taker = await record(server.url, tmp_path, {"room": room}, shared_mics=["room"])
        minutes = await taker.write_minutes()

    assert turns(minutes) == [("room (S0)", "good morning bye thanks")]
    assert not any(line.live for line in minutes.lines)


@pytest.mark.parametrize("shared_mics", [[], ["ana"]])
async def test_an_empty_answer_does_not_hide_speech_that_has_no_live_text(tmp_path, shared_mics):
    text = " ".join(["one two three four"] * 4)
    async with serving(lambda *_: OfflineResult(()), ToneEngine(labels=True)) as server:
        tracks = {"ana": script(0.5, text, 1.0)}
        folder = await recorded(server.url, tmp_path, tracks, shared_mics=shared_mics)
        forget_live_text(folder)
        minutes = await finish(server.url, folder)

    assert (minutes.status, turns(minutes)) == ("final", [("ana", text)])


async def test_what_the_live_model_has_redone_is_not_done_again_after_a_cut(tmp_path, monkeypatch):
    async def redo_once(*args, **options):
        redone.append(await redo(*args, **options))
        if len(redone) == 2:
            raise OSError("cut off")
        return redone[-1]

    redone, redo = [], run.transcribe
    monkeypatch.setattr(run, "transcribe", redo_once)
    async with serving(None) as server:
        folder = await recorded(server.url, tmp_path)
        statuses = [(await finish(server.url, folder)).status for _ in range(2)]

    assert statuses == ["failed", "final"]
    assert [each.finals[0].text for each in redone] == [
        "good morning what time is it",
        *["hello there ten thanks"] * 2,
    ]


async def test_a_folder_that_is_half_copied_waits_for_the_rest(server, tmp_path):
    folder = await recorded(server.url, tmp_path, keep_audio_days=0)
    take = folder / "audio" / "00001.flac"
    aside = take.rename(tmp_path / "aside")

    early = await finish(server.url, folder)
    aside.rename(take)

    assert (early.status, "00001.flac is missing" in early.failure) == ("failed", True)
    assert turns(await finish(server.url, folder)) == FINAL


async def cut_off_after_one_track(stt, folder, monkeypatch):
    async def only_ana(*args, speaker, **options):
        if speaker.identity != "ana":
            raise OSError("cut off")
        return await transcribe(*args, speaker=speaker, **options)

    transcribe = run.transcribe
    with monkeypatch.context() as patch:
        patch.setattr(run, "transcribe", only_ana)
        assert (await finish(stt, folder)).status == "failed"


@pytest.mark.parametrize("change", ["model", "keyterms"])
async def test_a_pass_resumed_in_another_way_does_not_reuse_text(tmp_path, monkeypatch, change):
    async with serving(None) as server:
        folder = await recorded(server.url, tmp_path)
        await cut_off_after_one_track(server.url, folder, monkeypatch)
        if change == "model":
            server.engine.info = server.engine.info.model_copy(update={"name": "other"})
        else:
            header = json.loads((folder / "meeting.json").read_text())
            (folder / "meeting.json").write_text(json.dumps(header | {"keyterms": ["Nova"]}))
        server.engine.streams.clear()
        minutes = await finish(server.url, folder)

    assert (minutes.speech_model, turns(minutes)) == (server.engine.info.name, LIVE)
    assert len(server.engine.streams) == len(TALK)


async def test_a_pass_resumed_with_another_offline_model_does_not_reuse_text(
    server, tmp_path, monkeypatch
):
    monkeypatch.setattr(run, "PART_S", 3.0)
    answers = [shout]
    server.offline.script = lambda *heard: answers.pop()(*heard)
    folder = await recorded(server.url, tmp_path)
    first = await finish(server.url, folder)
    monkeypatch.setattr(ScriptedOffline, "name", "other")
    async with serving(lambda *_: OfflineResult(())) as other:
        second = await finish(other.url, folder)

    assert (first.status, turns(first)[0]) == ("failed", FINAL[0])
    assert turns(second) == LIVE


@pytest.mark.parametrize("variable", ["VIBEASR_API_KEY", "VIBEASR_OFFLINE_API_KEY"])
@pytest.mark.parametrize("by_command", [False, True])
async def test_a_private_server_and_a_remote_offline_one_each_get_their_key(
    tmp_path, monkeypatch, command, variable, by_command
):
    @contextlib.contextmanager
    def private_server(*_, **__):
        with mock.patch.dict(os.environ, private_environment(live.url, "private")):
            yield

    def fail_on_ben(audio, _):
        """His speech then goes to the live server."""
        is_ana = read(audio)[0].text == "good"
        return shout(audio) if is_ana else OfflineResult((), (range(len(audio)),))

    monkeypatch.setenv(variable, "remote")
    monkeypatch.setattr("livekit_vibeasr.private.private_server", private_server)
    async with (
        serving(None, api_key="private") as live,
        serve(None, offline=ScriptedOffline(fail_on_ben), api_key="remote") as remote,
    ):
        with private_server():
            taker = await record(tone_stt(None), tmp_path, offline_url=remote.url)
            await taker.stop()
            forget_live_text(taker.folder, keep=lambda line: line["identity"] == "ana")
            await (taker.aclose() if by_command else taker.write_minutes())
        if by_command:
            await command("minutes", taker.folder, "--model", "m", "--offline-url", remote.url)

    minutes = load_minutes(taker.folder)
    assert (minutes.status, turns(minutes)) == ("final", [FINAL[0], LIVE[1], FINAL[2], LIVE[3]])


@pytest.mark.parametrize("offline_script", [shout, None], ids=["offline model", "live model"])
async def test_a_pass_run_elsewhere_keeps_replacements_and_numerals(tmp_path, offline_script):
    tracks = {"ana": script(0.5, "good morning four one one two please", 1.0)}
    async with serving(offline_script) as server:
        stt = tone_stt(server.url, replace={"good morning": "Good Morning Inc"}, numerals=True)
        folder = await recorded(stt, tmp_path, tracks)

        minutes = await finish(server.url, folder)

    [line] = minutes.lines
    assert (line.text.removesuffix("PLEASE").removesuffix("please"), line.live) == (
        "Good Morning Inc 4112 ",
        False,
    )
