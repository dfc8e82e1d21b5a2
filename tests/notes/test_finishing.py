"""The hook, delivery and retention, and `vibeasr minutes`."""

import asyncio
import json
import pickle
import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import standardwebhooks
from aiohttp import web
from livekit.agents.testing import fake_job_context

import livekit_vibeasr as vibeasr
from livekit_vibeasr.core.audio import to_seconds
from livekit_vibeasr.media import read_audio
from livekit_vibeasr.notes import finisher
from livekit_vibeasr.notes.minutes import load_minutes
from livekit_vibeasr.notes.store.folder import MeetingFolder
from tests.notes.support import (
    FINAL,
    LIVE,
    TALK,
    completion,
    finish,
    receiving,
    record,
    recorded,
    turns,
    words_in,
)
from tests.support.files import write_audio
from tests.support.rooms import LocalRoom
from tests.support.serving import free_port, tone_stt, until
from tests.support.sessions import ScriptedLLM
from tests.support.tones import script

NOTES = json.dumps(
    {"open_questions": [{"text": "ana asks the time", "lines": [3], "quote": "what time is it"}]}
)


async def in_job(ctx, server, directory, **options):
    listener = vibeasr.RoomListener(tone_stt(server.url))
    taker = vibeasr.NoteTaker(listener, directory=directory, **options)
    await taker.start(ctx)
    await listener.play({vibeasr.Speaker(name, name): pcm for name, pcm in TALK.items()})
    return taker


async def test_the_hook_leaves_then_writes_live_minutes_then_final_ones(server, tmp_path):
    server.offline.gate.clear()
    with fake_job_context(room=LocalRoom()) as ctx:
        taker = await in_job(ctx, server, tmp_path)
        writing = asyncio.create_task(pickle.loads(pickle.dumps(vibeasr.write_minutes))(ctx))
        await until(lambda: server.offline.calls)
        live, connected = load_minutes(taker.folder), ctx.room.isconnected()
        server.offline.gate.set()
        final = await writing

        assert await vibeasr.write_minutes(ctx) == final

    assert (connected, live.status, live.speech_model, turns(live)) == (
        False,
        "live",
        "tones",
        LIVE,
    )
    assert (final.status, final.title, turns(final)) == ("final", "local", FINAL)
    assert load_minutes(taker.folder) == final


async def test_a_hook_that_is_cut_off_says_how_to_finish(server, tmp_path, caplog, command):
    server.offline.gate.clear()
    with fake_job_context(room=LocalRoom()) as ctx:
        taker = await in_job(ctx, server, tmp_path)
        writing = asyncio.create_task(vibeasr.write_minutes(ctx))
        await until(lambda: server.offline.calls)
        busy = await command("minutes", taker.folder, "--url", server.url)
        writing.cancel()
        await asyncio.wait([writing])
    server.offline.gate.set()

    done = await command("minutes", taker.folder, "--url", server.url)

    assert (busy.status, "another process" in busy.err) == (1, True)
    assert f"vibeasr minutes {taker.folder}" in caplog.text
    assert (done.status, done.out) == (0, f"{taker.folder / 'minutes.md'}\n")
    assert turns(load_minutes(taker.folder)) == FINAL


async def test_a_job_with_no_hook_still_closes_its_recording(server, tmp_path):
    with fake_job_context(room=LocalRoom()) as ctx:
        assert await vibeasr.write_minutes(ctx) is None
        taker = await in_job(ctx, server, tmp_path)
        with pytest.raises(RuntimeError, match="one NoteTaker"):
            await in_job(ctx, server, tmp_path)
        await asyncio.gather(*(callback("") for callback in ctx._shutdown_callbacks))

    assert turns(await finish(server.url, taker.folder)) == FINAL


async def test_the_page_plays_one_mix_on_the_meeting_clock(server, tmp_path):
    tracks = {"ana": script(0.5, "good morning"), "ben": script(31.0, "bye", 0.5)}
    taker = await record(server.url, tmp_path, tracks)

    minutes = await taker.write_minutes()

    mix = np.concatenate([*read_audio(taker.folder / minutes.audio)])
    assert words_in(mix) == "good morning bye"
    assert to_seconds(np.flatnonzero(mix > 3000)[-1]) == pytest.approx(31.2, abs=0.1)


async def test_a_slow_pass_has_a_live_summary_meanwhile(server, tmp_path, monkeypatch):
    monkeypatch.setattr(finisher, "LIVE_NOTES_AFTER_S", 0.0)
    server.offline.gate.clear()
    llm = ScriptedLLM(lambda _: NOTES)
    taker = await record(server.url, tmp_path, llm=llm, language="German", style="Terse, please.")
    writing = asyncio.create_task(taker.write_minutes())
    await until(lambda: server.offline.calls and load_minutes(taker.folder).llm)
    live = load_minutes(taker.folder)
    server.offline.gate.set()
    final = await writing

    assert [item.quote for item in live.open_questions] == ["what time is it"]
    assert [item.quote for item in final.open_questions] == ["WHAT TIME IS IT"]
    asked = " ".join(message.text_content for message in llm.requests[-1].messages())
    assert "German" in asked
    assert "Terse, please." in asked


async def test_a_callback_and_a_signed_webhook_get_the_metadata(
    server, tmp_path, hook, monkeypatch
):
    monkeypatch.setenv("VIBEASR_WEBHOOK_SECRET", "s")
    hook.statuses, called = [503], []

    async def on_minutes(minutes, folder):
        called.append((minutes.status, minutes.metadata, folder))
        raise RuntimeError("a mistake in the user's code")

    options = {"metadata": {"ticket": 7}, "on_minutes": on_minutes, "webhook": hook.url}
    taker = await record(server.url, tmp_path, **options)
    minutes = await taker.write_minutes()

    assert called == [("final", {"ticket": 7}, taker.folder)] * 2
    _, (headers, body) = hook.posts
    assert vibeasr.Minutes.model_validate_json(body) == minutes
    assert b'"words"' not in body
    assert standardwebhooks.Webhook(b"s").verify(body, dict(headers))
    assert headers["X-VibeASR-Meeting"] == taker.folder.name


async def test_minutes_that_a_webhook_missed_are_sent_later_and_once(
    server, tmp_path, hook, command, caplog
):
    hook.statuses = [404]
    await (await record(server.url, tmp_path, webhook=hook.url)).write_minutes()

    for _ in range(2):
        assert (await command("minutes", "--pending", tmp_path, "--webhook", hook.url)).status == 0

    assert [json.loads(body)["status"] for _, body in hook.posts] == ["final", "final"]
    assert "HTTP 404" in caplog.text
    assert "secret-path" not in caplog.text


async def test_pending_finishes_all_that_it_can_and_nothing_twice(server, tmp_path, command):
    first, second, damaged, busy = [
        await recorded(server.url, tmp_path / name, {"ana": script(0.3, "hello")})
        for name in "abcd"
    ]
    await finish(server.url, first)
    for name in ("meeting.json", "journal.jsonl"):
        (damaged / name).write_text("{")

    with MeetingFolder.open(busy):
        outcome = await command("minutes", "--pending", tmp_path, "--url", server.url)

    assert (outcome.status, outcome.out) == (1, f"{second / 'minutes.md'}\n")
    assert "meeting.json is damaged" in outcome.err
    assert not (busy / "minutes.json").exists()
    assert len(server.offline.calls) == 2


async def test_a_new_name_lasts_through_the_pass_and_keeps_the_summary(server, tmp_path, command):
    folder = await recorded(server.url, tmp_path)
    await command("minutes", folder, "--rename", "ben=Benjamin", "--url", server.url)
    await finish(server.url, folder, llm=ScriptedLLM(lambda _: NOTES))

    renamed = await command("minutes", folder, "--rename", "ana=Ana Lee")
    unknown = await command("minutes", folder, "--rename", "cy=Cy")

    minutes = load_minutes(folder)
    assert renamed.status == 0
    assert [each.name for each in minutes.attendees] == ["Ana Lee", "Benjamin"]
    assert [item.text for item in minutes.open_questions] == ["Ana Lee asks the time"]
    assert "Benjamin" in (folder / "transcript.vtt").read_text()
    assert (unknown.status, "no speaker is called 'cy'" in unknown.err) == (1, True)


async def test_the_command_summarises_with_an_openai_compatible_server(
    server, tmp_path, command, monkeypatch
):
    async def complete(request):
        asked.append((request.headers["Authorization"], await request.text()))
        return completion(content=NOTES)

    import livekit_vibeasr.notes.minutes.endpoint  # noqa: F401  A plugin loads on the main thread.

    monkeypatch.setenv("VIBEASR_LLM_API_KEY", "k")
    asked, folder = [], await recorded(server.url, tmp_path)
    async with receiving(complete) as url:
        options = "--llm-url", f"{url}/v1", "--llm-model", "small", "--language", "Welsh"
        outcome = await command("minutes", folder, "--url", server.url, *options)

    minutes = load_minutes(folder)
    assert (outcome.status, minutes.llm, len(minutes.open_questions)) == (0, "small", 1)
    assert [(key, "Welsh" in body) for key, body in asked] == [("Bearer k", True)]


async def test_notes_that_failed_stay_owed_until_pending_gets_them(server, tmp_path, command):
    async def complete(request):
        asked.append(request)
        return completion(content=NOTES) if is_up else web.Response(status=404)

    async def take(request):
        delivered.append(len((await request.json())["open_questions"]))
        return web.Response()

    import livekit_vibeasr.notes.minutes.endpoint  # noqa: F401  A plugin loads on the main thread.

    asked, delivered, statuses = [], [], []
    folder = await recorded(server.url, tmp_path)
    async with receiving(complete) as url, receiving(take) as hook:
        options = "--llm-url", f"{url}/v1", "--llm-model", "small", "--llm-context", "4096"
        for is_up in (False, False, True, True):  # noqa: B007
            outcome = await command(
                "minutes", "--pending", tmp_path, "--url", server.url, "--webhook", hook, *options
            )
            statuses.append(outcome.status)

    assert (statuses, len(asked), delivered) == ([1, 1, 0, 0], 3, [0, 1])
    assert load_minutes(folder).open_questions


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ([], "give a meeting's folder"),
        (["nowhere"], "not a meeting folder"),
        (["--pending", "nowhere"], "not a folder"),
        ([".", "--rename", "ana"], "OLD=NEW"),
        ([".", "--llm-url", "http://127.0.0.1:1"], "--llm-model"),
        ([".", "--llm-context", "100"], "2048 or more"),
        ([".", "--webhook", "nowhere"], "webhook"),
    ],
)
async def test_a_wrong_command_is_one_line(command, args, complaint):
    outcome = await command("minutes", *args)

    assert outcome.status != 0
    assert [complaint in line for line in outcome.err.splitlines()] == [True]


async def test_transcribe_records_into_a_new_folder_and_ends_in_minutes(server, tmp_path, command):
    tracks = [tmp_path / f"{name}.wav" for name in TALK]
    for path in tracks:
        write_audio(path, TALK[path.stem])
    args = "transcribe", *tracks, "--url", server.url, "--minutes", tmp_path / "Stand-up"

    first, second = await command(*args), await command(*args)

    minutes = load_minutes(tmp_path / "Stand-up")
    assert (first.status, first.out.count("good morning")) == (0, 1)
    assert (minutes.title, minutes.status, turns(minutes)) == ("Stand-up", "final", FINAL)
    assert (second.status, second.out, "never overwritten" in second.err) == (1, "", True)


def age(folder, days):
    header = json.loads((folder / "meeting.json").read_text())
    header["started_at"] = (datetime.now(UTC) - timedelta(days)).isoformat()
    (folder / "meeting.json").write_text(json.dumps(header))


async def test_audio_goes_when_its_days_are_up_unless_a_pass_needs_it(server, tmp_path):
    unfinished = await recorded(server.url, tmp_path, keep_audio_days=7)
    failed, young, old = (shutil.copytree(unfinished, tmp_path / name) for name in "abc")
    forever = await recorded(server.url, tmp_path, {"ana": script(0.3, "hello")})
    await finish(f"ws://127.0.0.1:{free_port()}", failed)
    for folder in (young, old, forever):
        await finish(server.url, folder)
    for folder, days in ((unfinished, 8), (failed, 8), (young, 6), (old, 8), (forever, 9999)):
        age(folder, days)

    at_once = await record(server.url, tmp_path, keep_audio_days=0)
    assert (await at_once.write_minutes()).audio is None

    kept = {folder for folder in tmp_path.iterdir() if (folder / "audio").exists()}
    assert kept == {unfinished, failed, young, forever}
    assert (load_minutes(old).audio, turns(load_minutes(old))) == (None, FINAL)
    assert "mix.mp3" not in (old / "minutes.html").read_text()
