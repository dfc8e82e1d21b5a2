"""Whole meetings of tones in an object store: recorded, finished, delivered and expired."""

import json
import wave

import pytest

from livekit_vibeasr.notes.minutes import Minutes
from livekit_vibeasr.notes.store import working_copy
from tests.notes.lost_disk import lose_store_then_disk
from tests.notes.support import FINAL, TALK, expire_all, record, recorded, turns
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY


def stored_minutes(bucket, key):
    return Minutes.model_validate_json(bucket.files(key)["minutes.json"])


@pytest.mark.parametrize("lost", [None, "meeting.json"])
async def test_another_machine_finishes_a_meeting_and_renames_in_it(
    bucket, server, command, tmp_path, lost
):
    bucket.upload(await recorded(server.url, tmp_path / "local"), "a")
    if lost:
        bucket.delete(f"a/{lost}")

    finished = await command("minutes", "--pending", bucket.url, "--url", server.url)
    assert (finished.status, finished.out) == (0, f"{bucket.url}/a/minutes.md\n")
    assert turns(stored_minutes(bucket, "a")) == FINAL

    renamed = await command("minutes", f"{bucket.url}/a", "--rename", "ana=Anna")
    assert renamed.status == 0 and b"Anna" in bucket.files("a")["minutes.md"]
    assert list(bucket.spool.iterdir()) == []


async def test_the_store_has_the_minutes_when_they_are_delivered(bucket, server, monkeypatch):
    monkeypatch.setattr(working_copy, "SEND_EVERY_S", 1000)
    found = []
    taker = await record(
        server.url,
        bucket.url,
        on_minutes=lambda _, folder: found.append(stored_minutes(bucket, folder.name)),
    )

    assert [await taker.write_minutes()] == found
    assert turns(found[0]) == FINAL
    assert list(bucket.spool.iterdir()) == []


async def test_an_outage_holds_up_neither_the_minutes_nor_their_delivery(
    bucket, server, monkeypatch, caplog
):
    monkeypatch.setattr(working_copy, "PATIENCE_S", 0.0)
    bucket.is_down, delivered = True, []
    taker = await record(server.url, bucket.url, on_minutes=lambda m, _: delivered.append(m))
    minutes = await taker.write_minutes()
    assert (turns(minutes), delivered) == (FINAL, [minutes])
    assert "the meeting waits in" in caplog.text

    bucket.is_down = False
    for _ in range(10):  # A write that times out leaves the copy for a worker's next pass.
        await expire_all(bucket.url)
        if not any(bucket.spool.iterdir()):
            break

    assert stored_minutes(bucket, taker.folder.name) == minutes


async def test_audio_expires_from_the_store(bucket, server, monkeypatch):
    taker = await record(server.url, bucket.url, keep_audio_days=1)
    await taker.write_minutes()
    key = taker.folder.name
    assert "audio/mix.mp3" in bucket.files(key)

    monkeypatch.setattr("livekit_vibeasr.notes.pending.expiry_time", lambda _: 0)
    monkeypatch.setattr("livekit_vibeasr.notes.retention.expiry_time", lambda _: 0)
    await expire_all(bucket.url)

    files = bucket.files(key)
    assert [name for name in files if "/" in name] == []
    assert json.loads(files["minutes.json"])["audio"] is None
    assert list(bucket.spool.iterdir()) == []


async def test_transcribe_writes_minutes_at_a_url(bucket, server, command, tmp_path, monkeypatch):
    with wave.open(str(tmp_path / "ana.wav"), "wb") as file:
        file.setparams((1, 2, 24_000, 0, "NONE", ""))
        file.writeframes(TALK["ana"].tobytes())
    arguments = tmp_path / "ana.wav", "--url", server.url, "--minutes", f"{bucket.url}/a"

    first, again = [await command("transcribe", *arguments) for _ in range(2)]

    assert first.status == 0 and f"The minutes are in {bucket.url}/a" in first.err
    assert turns(stored_minutes(bucket, "a")) == [("ana", "GOOD MORNING WHAT TIME IS IT")]
    assert again.status == 1 and "never overwritten" in again.err

    monkeypatch.setattr(working_copy, "PATIENCE_S", 0.0)
    bucket.is_down = True
    unsent = await command("transcribe", *arguments[:-1], f"{bucket.url}/b")
    assert unsent.status == 1 and f"not yet in {bucket.url}/b" in unsent.err


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_bot_outlasts_an_outage_and_another_goes_on_without_its_disk(
    s3_port, server, tmp_path
):
    run = await lose_store_then_disk(tmp_path, server.url, s3_port, outage_s=8)

    [gap] = [gap for gap in run.minutes.gaps if not gap.speaker_id]
    assert max(run.outage_ended_s, run.killed_s - 30) < gap.start_s < run.killed_s < gap.end_s
    assert (run.minutes.status, run.unaccounted) == ("final", [])
    assert [name for name in run.names if "/parts/" in name] == []
    assert "only on this machine's disk" in run.log
    assert ACCESS_KEY not in run.log and SECRET_KEY not in run.log
