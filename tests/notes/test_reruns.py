"""Finishing a meeting again, or while it is being closed, loses nothing."""

import asyncio
import json

import pytest

from livekit_vibeasr import NoteTaker, RoomListener, Speaker
from livekit_vibeasr.notes.minutes import load_minutes
from livekit_vibeasr.notes.store.folder import MeetingError
from tests.notes.minutes.meeting import Replier
from tests.notes.support import FINAL, expire_all, finish, record, recorded, turns
from tests.notes.test_finishing import NOTES, age
from tests.support.serving import free_port, tone_stt
from tests.support.tones import script


def unreachable(*_):
    raise ConnectionError


async def test_a_meeting_that_no_model_heard_can_be_finished_again(server, tmp_path):
    folder = await recorded(server.url, tmp_path, {"ana": script(1.0)})

    assert await finish(server.url, folder) == await finish(server.url, folder)


async def test_an_llm_that_is_down_does_not_cost_the_summary(server, tmp_path):
    folder = await recorded(server.url, tmp_path)
    good = await finish(server.url, folder, llm=Replier(NOTES))

    with pytest.raises(MeetingError, match="earlier summary stays"):
        await finish(server.url, folder, llm=Replier(unreachable))
    (folder / "state.json").unlink()  # As after a kill just before it was written.
    resumed = await finish(server.url, folder, llm=Replier(unreachable))

    assert good.open_questions
    assert load_minutes(folder) == resumed == good


async def test_an_llm_whose_notes_all_fail_the_checks_does_not_cost_the_summary(server, tmp_path):
    folder = await recorded(server.url, tmp_path)
    good = await finish(server.url, folder, llm=Replier(NOTES))

    with pytest.raises(MeetingError, match="no note that passed"):
        await finish(server.url, folder, llm=Replier({"decisions": ["Ship on Friday"]}))

    assert load_minutes(folder) == good


async def test_a_summary_is_not_kept_for_lines_that_changed_speaker(server, tmp_path):
    folder = await recorded(server.url, tmp_path)
    await finish(server.url, folder, llm=Replier(NOTES))
    final = json.loads((folder / "final.json").read_text())
    final["redone"] = [line | {"identity": "ben"} for line in final["redone"]]
    (folder / "final.json").write_text(json.dumps(final))

    assert not (await finish(server.url, folder)).open_questions


async def test_a_pass_that_is_run_again_and_fails_keeps_its_audio(server, tmp_path):
    folder = await recorded(server.url, tmp_path, keep_audio_days=7)
    await finish(server.url, folder)
    (folder / "final.json").unlink()
    await finish(f"ws://127.0.0.1:{free_port()}", folder)
    age(folder, 8)

    await expire_all(tmp_path)

    assert turns(await finish(server.url, folder)) == FINAL


async def test_state_that_a_later_release_added_is_kept(server, tmp_path):
    folder = await recorded(server.url, tmp_path, {})
    (folder / "state.json").write_text('{"archived": true}')

    await finish(server.url, folder)

    assert json.loads((folder / "state.json").read_text())["archived"]


async def test_minutes_written_while_the_job_closes_have_the_last_words(server, tmp_path):
    listener = RoomListener(tone_stt(server.url))
    taker = NoteTaker(listener, directory=tmp_path)
    await taker.start()
    listener.add_track(Speaker("ana", "ana"), "TR_1").push(script(0.2, "good morning", 0.1))

    _, minutes = await asyncio.gather(taker.aclose(), taker.write_minutes())

    assert turns(minutes) == [("ana", "GOOD MORNING")]


async def test_half_an_emoji_in_the_settings_does_not_cost_the_minutes(server, tmp_path):
    cut = json.loads(r'"Launch \ud83d"')  # As JavaScript's `slice` leaves it.
    taker = await record(server.url, tmp_path, title=cut, agenda=cut, metadata={"note": cut})

    minutes = await taker.write_minutes()

    assert (minutes.status, minutes.metadata) == ("final", {"note": "Launch ?"})
