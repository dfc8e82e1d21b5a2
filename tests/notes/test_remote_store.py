"""Meetings in an object store, through outages, kills and rivals. Files here hold any bytes."""

import errno
import itertools
import logging
import os
import shutil
import sys
import time

import pytest
from obstore.exceptions import GenericError

from livekit_vibeasr.notes.store import lease, mirror, working_copy
from livekit_vibeasr.notes.store.bucket import StoreError
from livekit_vibeasr.notes.store.folder import JOURNAL, MeetingBusy, MeetingError, MeetingFolder
from livekit_vibeasr.notes.store.lease import LeaseLost
from livekit_vibeasr.notes.store.store import locate, open_store
from tests.notes.test_stores import HEADER
from tests.support.buckets import open_bucket
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY

TAKE = "audio/00000.flac"


@pytest.fixture
def store(bucket):
    return open_store(bucket.url)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "STALE_S", 0.05)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def append(meeting, data):
    for name in (TAKE, JOURNAL):
        with (meeting.path / name).open("ab") as file:
            file.write(data)


def record(store, meeting, data):
    """Append, and wait until the copying in the background has caught up."""
    append(meeting, data)
    until(lambda: (store.read(meeting.path.name, JOURNAL) or b"").endswith(data))


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def freeze(meeting):
    """The holder stops copying and renewing, as if its process were stopped."""
    meeting._copy._stop()


def send_round(meeting):
    meeting._copy._send(exactly=False)


def kill(meeting):
    freeze(meeting)
    meeting._copy._lock.release()
    MeetingFolder.close(meeting)


def take_over(bucket, key):
    bucket.use_machine("second")
    while True:
        try:
            return open_store(bucket.url).open(key)
        except MeetingBusy:
            time.sleep(0.05)


@pytest.mark.parametrize("key", ["a", "周会 100% #1+é"])
def test_a_closed_meeting_is_the_same_folder_in_the_store_and_nowhere_else(bucket, store, key):
    with store.create(key, HEADER) as meeting:
        for line in (b"one\n", b"two\n", b"three\n"):
            record(store, meeting, line)
        assert any(name.startswith("parts/") for name in bucket.files(key))
        written = files_in(meeting.path)

    assert bucket.files(key) == written
    assert list(bucket.spool.iterdir()) == []
    assert [each.key for each in store.entries()] == [key]
    other, found = locate(f"{meeting.location}/")
    with other.open(found) as again:
        assert files_in(again.path) == written


def test_only_what_a_file_gained_is_sent_and_in_few_parts(bucket, store, monkeypatch):
    monkeypatch.setattr(mirror, "MAX_PARTS", 2)
    sent = []
    bucket.before = lambda kind, name, *data: kind == "put" and TAKE in name and sent.extend(data)
    with store.create("a", HEADER) as meeting:
        freeze(meeting)
        for line in (b"1\n", b"2\n", b"3\n", b"4\n"):
            append(meeting, line)
            send_round(meeting)
        assert sent == [b"1\n", b"2\n", b"3\n", b"1\n2\n3\n4\n"]


def test_a_take_that_grows_during_a_round_is_not_sent_twice(bucket, store):
    sent = []

    def before(kind, name, *data):
        if kind == "list" and not sent:
            append(meeting, b"2\n")
        if kind == "put" and TAKE in name:
            sent.extend(data)

    with store.create("a", HEADER) as meeting:
        freeze(meeting)
        append(meeting, b"1\n")
        bucket.before = before
        send_round(meeting)
        assert store.read("a", JOURNAL).endswith(b"1\n")
        send_round(meeting)
        assert sent == [b"1\n2\n"]


def test_another_machine_goes_on_from_what_a_lost_one_sent(bucket, store, short_lease):
    meeting = store.create("a", HEADER)
    for line in (b"one\n", b"two\n"):
        record(store, meeting, line)
    kill(meeting)
    shutil.rmtree(bucket.spool)

    with take_over(bucket, "a") as meeting:
        record(store, meeting, b"three\n")

    files = bucket.files("a")
    assert set(files) == {"meeting.json", JOURNAL, TAKE}
    assert files[TAKE] == b"one\ntwo\nthree\n" and files[JOURNAL].endswith(files[TAKE])


def test_a_folder_that_was_downloaded_in_mid_meeting_opens_whole(bucket, store, tmp_path):
    with store.create("a", HEADER) as meeting:
        for line in (b"one\n", b"two\n"):
            record(store, meeting, line)
        written = files_in(meeting.path)
        for name, data in bucket.files("a").items():
            (tmp_path / "a" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "a" / name).write_bytes(data)

    with MeetingFolder.open(tmp_path / "a"):
        assert files_in(tmp_path / "a") == written


def test_a_folder_that_cannot_be_listed_is_not_deleted_from_the_store(bucket, store, monkeypatch):
    def scandir(path, scandir=os.scandir):
        if str(path).endswith("audio"):
            raise OSError(errno.EMFILE, "Too many open files")
        return scandir(path)

    meeting = store.create("a", HEADER)
    record(store, meeting, b"one\n")

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="the meeting waits"):
        patch.setattr(os, "scandir", scandir)
        meeting.close()

    store.entries()
    assert bucket.files("a")[TAKE] == b"one\n"


def test_a_killed_holder_loses_nothing_if_its_disk_is_left(bucket, store):
    meeting = store.create("a", HEADER)
    record(store, meeting, b"one\n")
    kill(meeting)
    append(meeting, b"two\n")

    with store.open("a") as meeting:  # It does not wait for the lease to run out.
        assert (meeting.path / TAKE).read_bytes() == b"one\ntwo\n"
    assert list(bucket.spool.iterdir()) == []


def test_an_old_lease_is_not_taken_from_a_holder_who_renews_it(bucket, store, monkeypatch):
    with store.create("a", HEADER) as meeting:
        record(store, meeting, b"one\n")
        freeze(meeting)
        monkeypatch.setattr(lease, "STALE_S", -10.0)
        with monkeypatch.context() as patch, pytest.raises(MeetingBusy):
            patch.setattr(time, "sleep", lambda _: meeting.flush())
            store.open("a")


@pytest.mark.parametrize("stopped_at", ["list", "put"])
def test_a_stale_holder_overwrites_nothing(bucket, store, short_lease, stopped_at):
    """It is stopped just before a request, which it makes after another has taken over."""
    stale = store.create("a", HEADER)
    stale.update_state(names={"ana": "First"})
    stale.flush()
    freeze(stale)
    stale.update_state(names={"ana": "Stale"})

    def before(kind, name, *_):
        if kind == stopped_at and not name.endswith(".lock"):
            bucket.before = lambda *_: None
            with take_over(bucket, "a") as meeting:
                meeting.update_state(names={"ana": "Newer"})

    bucket.before = before
    with pytest.raises(LeaseLost):
        stale.close()

    assert b"Newer" in store.read("a", "state.json")
    assert not stale.path.exists()


@pytest.mark.parametrize(
    ("was_killed", "unsent_s", "is_kept"), [(False, 1, True), (True, 60, True), (True, 5, False)]
)
def test_a_recording_that_the_next_holder_lacks_becomes_another_meeting(
    bucket, store, short_lease, was_killed, unsent_s, is_kept
):
    """The last seconds before a kill are inside the next holder's gap, and are let go."""
    meeting = store.create("a", HEADER)
    record(store, meeting, b"one\n")
    (kill if was_killed else freeze)(meeting)
    append(meeting, b"two\n")
    os.utime(meeting.path / TAKE, (time.time() + unsent_s,) * 2)
    with take_over(bucket, "a") as other:
        append(other, b"three\n")

    bucket.use_machine("first")
    if not was_killed:
        meeting.close()

    takes = [store.read(each.key, TAKE) for each in store.entries()]
    assert takes == [b"one\nthree\n", *[b"one\ntwo\n"] * is_kept]
    assert list(bucket.spool.iterdir()) == []


def test_a_meeting_starts_goes_on_and_ends_through_outages(bucket, store, caplog):
    bucket.is_down = True
    store.check()
    meeting = store.create("a", HEADER)
    append(meeting, b"one\n")
    until(lambda: "only on this machine's disk" in caplog.text)
    bucket.is_down = False
    record(store, meeting, b"two\n")
    freeze(meeting)
    append(meeting, b"three\n")

    requests = itertools.count()
    bucket.before = lambda *_: setattr(bucket, "is_down", next(requests) < 2)
    meeting.close()

    assert bucket.files("a")[TAKE] == b"one\ntwo\nthree\n"


def test_a_meeting_that_outlasts_the_wait_is_sent_by_the_next_listing(bucket, store, monkeypatch):
    monkeypatch.setattr(working_copy, "PATIENCE_S", 0.0)
    bucket.is_down = True
    with pytest.raises(StoreError, match="waits in"), store.create("a", HEADER) as meeting:
        append(meeting, b"one\n")
    with pytest.raises(OSError, match="not answering"):
        store.entries()
    bucket.is_down = False

    assert [each.key for each in store.entries()] == ["a"]
    assert bucket.files("a")[TAKE] == b"one\n"
    assert list(bucket.spool.iterdir()) == []


def test_rewrites_and_deletions_leave_no_old_byte(bucket, store):
    meeting = store.create("a", HEADER)
    meeting.progress_path.mkdir()
    (meeting.progress_path / "step").write_bytes(b"secret")
    for line in (b"one\n", b"secret\n"):
        record(store, meeting, line)
    kill(meeting)

    with store.open("a") as meeting:
        meeting.journal_path.write_bytes(b"one\n")
        shutil.rmtree(meeting.audio_path)
        shutil.rmtree(meeting.progress_path)

    assert bucket.files("a").keys() == {"meeting.json", JOURNAL}
    assert store.read("a", JOURNAL) == b"one\n"
    assert list(bucket.spool.iterdir()) == []


def test_a_working_copy_that_is_removed_deletes_nothing_from_the_store(bucket, store):
    meeting = store.create("a", HEADER)
    record(store, meeting, b"one\n")
    freeze(meeting)
    shutil.rmtree(meeting.path)

    with pytest.raises(MeetingError, match="was removed"):
        meeting.close()

    assert bucket.files("a")[TAKE] == b"one\n"


def test_a_move_that_is_cut_off_anywhere_is_finished_by_the_same_call(bucket, store, short_lease):
    with store.create("0", HEADER) as meeting:
        append(meeting, b"one\n")
    whole = bucket.files("0")
    for step in range(len(whole) + 1):
        writes = itertools.count()

        def before(kind, *_, step=step, writes=writes):
            if kind in ("copy", "delete") and next(writes) == step:
                raise GenericError("cut off")

        bucket.before = before
        with pytest.raises(StoreError):
            store.move(f"{step}", f"{step + 1}")
        store.move(f"{step}", f"{step + 1}")

        assert bucket.files() == {f"{step + 1}/{name}": data for name, data in whole.items()}


@pytest.mark.parametrize(
    "url", ["ftp://host/a", f"s3://{ACCESS_KEY}:{SECRET_KEY}@b/a", f"s3://b/a?key={SECRET_KEY}"]
)
def test_a_url_that_is_refused_is_not_repeated(url):
    with pytest.raises(MeetingError, match="keys in the environment") as refusal:
        open_store(url)
    assert SECRET_KEY not in str(refusal.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(MeetingError, match=r"livekit-vibeasr\[storage\]"):
        open_store("s3://minutes/a")


def test_a_store_that_ignores_conditions_is_refused(tmp_path, monkeypatch):
    with open_bucket(monkeypatch, tmp_path) as bucket:
        store = open_store(bucket.url)
        store.check()
        put = bucket._client.put
        store._bucket.quick._client.put = lambda name, data, **_: put(name, data)
        with pytest.raises(MeetingError, match="ignores If-Match"):
            store.check()
        assert bucket.files() == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("AWS_ACCESS_KEY_ID", f"{ACCESS_KEY}-wrong", "InvalidAccessKeyId"),
        ("AWS_ACCESS_KEY_ID", f"{ACCESS_KEY}\n", "AWS_ACCESS_KEY_ID has a space, a line break"),
        ("AWS_SECRET_ACCESS_KEY", f"{SECRET_KEY}-wrong", "SignatureDoesNotMatch"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:{port}", "AWS_ENDPOINT_URL must be a URL"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cause_and_no_key(
    s3_port, tmp_path, monkeypatch, caplog, capfd, name, value, cause
):
    caplog.set_level(logging.DEBUG)
    with open_bucket(monkeypatch, tmp_path, s3_port) as bucket:
        monkeypatch.setenv(name, value.format(port=s3_port))
        with pytest.raises(MeetingError, match=cause) as refusal:
            open_store(bucket.url).check()

    shown = "".join([str(refusal.value), caplog.text, *capfd.readouterr()])
    assert ACCESS_KEY not in shown and SECRET_KEY not in shown
