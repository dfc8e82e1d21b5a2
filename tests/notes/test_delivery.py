"""Each revision of the minutes is owed to each receiver until that one has it."""

import base64
import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import standardwebhooks

from livekit_vibeasr import deliver_minutes, export_page, fix_meeting
from livekit_vibeasr.notes import delivery
from livekit_vibeasr.notes.delivery import Undelivered
from livekit_vibeasr.notes.pending import PendingPass
from livekit_vibeasr.notes.store.store import open_store
from livekit_vibeasr.notes.webhook import Webhook
from tests.notes.minutes.meeting import Replier
from tests.notes.support import TALK, expire_all, finish, peek, record, recorded
from tests.notes.test_finishing import NOTES, age
from tests.support.tones import script

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
HELLO = {"ana": script(0.3, "hello")}

called, down = [], []


def on_minutes(minutes, folder):
    if down:
        raise ConnectionError
    called.append((minutes.title, minutes.revision))


@pytest.fixture(autouse=True)
def receivers(impatient, monkeypatch):
    monkeypatch.setenv("VIBEASR_WEBHOOK_SECRET", SECRET)
    called.clear()
    down.clear()


def verified(hook):
    return [standardwebhooks.Webhook(SECRET).verify(body, dict(head)) for head, body in hook.posts]


async def finished(server, directory, tracks=HELLO, **options):
    taker = await record(server.url, directory, tracks, **options)
    await taker.write_minutes()
    return taker.folder


def renamed(folder, old, new):
    fix_meeting(folder, rename={old: new})


async def test_the_library_verifies_each_revision_and_refuses_a_replay(
    server, tmp_path, hook, command
):
    hook.statuses = [503]
    taker = await record(server.url, tmp_path, webhook=hook.url)
    await taker.write_minutes()
    await command("minutes", taker.folder, "--rename", "ana=Ana Lee", "--webhook", hook.url)
    await finish(server.url, taker.folder, llm=Replier(NOTES))
    await command("minutes", "--pending", tmp_path, "--webhook", hook.url)
    await command("minutes", taker.folder, "--webhook", hook.url)  # This changes nothing.

    assert [
        (each["revision"], each["attendees"][0]["name"], len(each["open_questions"]))
        for each in verified(hook)
    ] == [(1, "ana", 0), (1, "ana", 0), (2, "Ana Lee", 0), (3, "Ana Lee", 1)]
    ids = [headers["webhook-id"] for headers, _ in hook.posts]
    assert (ids[0] == ids[1], len(set(ids))) == (True, 3)
    headers, body = hook.posts[0]
    later = str(int(headers["webhook-timestamp"]) + 1)
    for changed in ({"webhook-timestamp": later}, {"webhook-id": ids[-1]}):
        with pytest.raises(standardwebhooks.WebhookVerificationError):
            standardwebhooks.Webhook(SECRET).verify(body, dict(headers) | changed)


async def test_a_revision_that_replaces_a_lost_one_is_not_taken_for_a_repeat(
    server, tmp_path, hook, command
):
    folder = await finished(server, tmp_path / "lost", webhook=hook.url)
    in_the_store = shutil.copytree(folder, tmp_path / "store" / folder.name)

    for each, name in ((folder, "Ann"), (in_the_store, "Anna")):
        await command("meetings", "fix", each, "--rename", f"ana={name}", "--webhook", hook.url)

    assert [each["revision"] for each in verified(hook)] == [1, 2, 2]
    assert len({headers["webhook-id"] for headers, _ in hook.posts}) == 3


async def test_a_fix_and_an_erasure_arrive_as_later_revisions(server, tmp_path, hook, command):
    folder = await finished(server, tmp_path, TALK, title="With ben", webhook=hook.url)
    hook.statuses = [503]
    fixing = "meetings", "fix", folder, "--webhook", hook.url, "--replace"

    unsent = await command(*fixing, "MORNING=evening")
    await command(*fixing, "THANKS=please")
    await command("meetings", "forget", tmp_path, "ben", "--yes", "--webhook", hook.url)

    assert (unsent.status, "was not sent again" in unsent.err) == (0, True)
    posts = verified(hook)
    texts = [" ".join(line["text"] for line in each["lines"]).lower() for each in posts]
    assert [each["revision"] for each in posts] == [1, 2, 3, 4]
    assert [("evening" in text, "please" in text) for text in texts] == [
        (False, False),
        (True, False),
        (True, True),
        (True, False),
    ]
    assert not folder.exists() and b"ben" not in hook.posts[-1][1]
    assert len({each["started_at"] for each in posts}) == 1


async def test_a_meeting_in_an_object_store_is_delivered_and_exported(
    server, tmp_path, hook, bucket
):
    hook.statuses = [404]
    folder = await finished(server, tmp_path / "local", webhook=hook.url, title="Call")
    bucket.upload(folder, "call")

    for _ in range(2):
        await deliver_minutes(bucket.url, webhook=hook.url)
    export_page(f"{bucket.url}/call", tmp_path / "call.html")

    assert [headers["X-VibeASR-Meeting"] for headers, _ in hook.posts] == [folder.name, "call"]
    assert "audio/mpeg" in (tmp_path / "call.html").read_text()


@pytest.mark.parametrize("secret", ["whsec_", "whsec_not base64!"])
def test_a_mistyped_secret_is_refused_without_being_shown(monkeypatch, secret):
    monkeypatch.setenv("VIBEASR_WEBHOOK_SECRET", secret)
    with pytest.raises(ValueError, match=r"a key in base64 after whsec_$"):
        Webhook.at("http://127.0.0.1/minutes")


async def test_a_failed_call_is_repeated_when_another_meeting_ends(server, tmp_path, hook):
    down.append(True)
    options = {"on_minutes": on_minutes, "webhook": hook.url, "keep_audio_days": 0}
    first = await finished(server, tmp_path, title="First", **options)
    assert (len(hook.posts), (first / "audio").exists()) == (1, True)
    down.clear()
    peek(first).update_state(retry_at=datetime.now(UTC))

    await finished(server, tmp_path, title="Second", **options)

    assert called == [("Second", 1), ("First", 1)]
    assert (len(hook.posts), (first / "audio").exists()) == (2, False)


async def test_a_closure_is_not_called_for_another_meeting_but_stays_owed(server, tmp_path, caplog):
    def closure(*args):
        on_minutes(*args)

    down.append(True)
    first = await finished(server, tmp_path, title="First", on_minutes=closure, keep_audio_days=0)
    with pytest.raises(Undelivered, match="on_minutes raised ConnectionError"):
        await deliver_minutes(tmp_path, on_minutes=closure)
    down.clear()
    peek(first).update_state(retry_at=None)
    caplog.clear()
    await finished(server, tmp_path, title="Second", on_minutes=closure)
    assert called == [("Second", 1)]
    assert "kept past its time, as on_minutes is still owed" in caplog.text

    for _ in range(2):
        await deliver_minutes(first, on_minutes=closure)

    assert called == [("Second", 1), ("First", 1)]


async def test_a_receiver_that_stays_down_is_asked_less_and_less_often(server, tmp_path, hook):
    hook.statuses = [500] * 9
    folder = await finished(server, tmp_path, webhook=hook.url)
    hook.posts.clear()
    receivers, waits_min = delivery.Receivers(Webhook.at(hook.url)), []
    for _ in range(3):
        for _ in range(2):
            await PendingPass(open_store(tmp_path), None, receivers).run()
        wait = peek(folder).read_state().retry_at - datetime.now(UTC)
        waits_min.append(round(wait / timedelta(minutes=1)))
        peek(folder).update_state(retry_at=None)

    assert (len(hook.posts), waits_min) == (3, [1, 2, 4])


async def test_a_correction_is_owed_to_both_but_keeps_no_audio(server, tmp_path, hook, command):
    options = {"on_minutes": on_minutes, "webhook": hook.url}
    folder = await finished(server, tmp_path, title="Call", keep_audio_days=7, **options)

    outcome = await command("minutes", folder, "--rename", "ana=Ann")
    renamed(folder, "Ann", "Anna")
    age(folder, 8)
    await expire_all(tmp_path)
    assert not (folder / "audio").exists()
    await deliver_minutes(tmp_path, **options)

    assert "A webhook is owed" in outcome.err and "on_minutes is owed" in outcome.err
    assert called == [("Call", 1), ("Call", 3)]
    assert [each["attendees"][0]["name"] for each in verified(hook)] == ["ana", "Anna"]


async def test_a_correction_is_posted_only_if_the_meeting_was(server, tmp_path, hook, command):
    private = await finished(server, tmp_path, title="Private")
    posted = await recorded(server.url, tmp_path, HELLO, title="Posted")
    await command("minutes", posted, "--url", server.url, "--webhook", hook.url)
    for folder in (private, posted):
        renamed(folder, "ana", "Ann")

    await deliver_minutes(tmp_path, webhook=hook.url)

    assert [(e["title"], e["revision"]) for e in verified(hook)] == [("Posted", 1), ("Posted", 2)]


async def test_minutes_that_0_1_0_delivered_are_posted_again_only_if_corrected(
    server, tmp_path, hook, command
):
    folder = shutil.copytree(Path(__file__).with_name("meeting-v1"), tmp_path / "old")
    await finish(server.url, folder)
    stored = json.loads((folder / "minutes.json").read_text())
    del stored["revision"]
    stored["attendees"] = [{k: e[k] for k in ("id", "name", "talk_s")} for e in stored["attendees"]]
    (folder / "minutes.json").write_text(json.dumps(stored))
    state = {"finished_at": "2026-01-02T04:00:00Z", "names": {"ben": "Benjamin"}}
    (folder / "state.json").write_text(json.dumps(state))

    assert (await command("minutes", folder, "--webhook", hook.url)).status == 0
    assert not hook.posts
    await command("minutes", folder, "--rename", "Benjamin=Ben", "--webhook", hook.url)

    assert [each["revision"] for each in verified(hook)] == [2]


async def test_a_kill_while_a_correction_is_saved_loses_no_delivery(
    server, tmp_path, hook, command, monkeypatch
):
    def save_and_die(*args):
        save(*args)
        raise SystemExit

    folder, save = await finished(server, tmp_path, webhook=hook.url), delivery.save_minutes
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(delivery, "save_minutes", save_and_die)
        renamed(folder, "ana", "Ann")

    await command("minutes", "--pending", tmp_path, "--webhook", hook.url)

    assert [each["attendees"][0]["name"] for each in verified(hook)] == ["ana", "Ann"]


@pytest.mark.parametrize(
    ("file", "complaint"), [("minutes.json", "cannot be read"), ("forgetting.json", "being erased")]
)
async def test_damaged_or_half_erased_minutes_stay_owed(server, tmp_path, hook, file, complaint):
    hook.statuses = [404]
    folder = await finished(server, tmp_path, webhook=hook.url)
    (folder / file).write_text("{")

    with pytest.raises(Undelivered, match=complaint):
        await deliver_minutes(tmp_path, webhook=hook.url)
