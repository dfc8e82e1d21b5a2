"""What every kind of store does alike."""

from datetime import UTC, datetime

import pytest

from livekit_vibeasr.notes.store.folder import MeetingBusy, MeetingError
from livekit_vibeasr.notes.store.schema import Header
from livekit_vibeasr.notes.store.store import locate, open_store
from tests.support.buckets import open_bucket

HEADER = Header(title="Plans", started_at=datetime(2026, 3, 1, tzinfo=UTC))


@pytest.fixture(params=["directory", "bucket"])
def store(request, tmp_path, monkeypatch):
    with open_bucket(monkeypatch, tmp_path) as bucket:
        yield open_store(bucket.url if request.param == "bucket" else tmp_path / "meetings")


def test_a_stamp_changes_with_the_state_of_its_meeting_alone(store):
    for key in ("b", "team/a"):
        store.create(key, HEADER).close()
    before = store.entries()

    with store.open("team/a") as meeting:
        meeting.update_state(undelivered=True)

    after = store.entries()
    assert [each.key for each in after] == ["b", "team/a"]
    assert after[0] == before[0] and after[1].stamp != before[1].stamp
    assert b'"undelivered": true' in store.read("team/a", "state.json")
    assert store.read("b", "state.json") is None


def test_a_meeting_has_one_holder_at_a_time(store):
    with store.create("a", HEADER) as meeting:
        other, key = locate(meeting.location)
        with pytest.raises(MeetingBusy):
            other.open(key)
    with other.open(key) as meeting:
        assert meeting.header == HEADER


def test_a_meeting_is_moved_whole_and_never_onto_another(store):
    with store.create("a", HEADER) as meeting:
        (meeting.audio_path / "00000.flac").write_bytes(b"sound")
        with pytest.raises(MeetingBusy):
            store.move("a", "c")
    store.create("b", HEADER.model_copy(update={"title": "Other"})).close()

    with pytest.raises(MeetingError, match="never overwritten"):
        store.move("a", "b")
    with pytest.raises(MeetingError, match="never overwritten"):
        store.create("b", HEADER)
    store.move("a", "c")

    assert [(each.key, each.has_audio) for each in store.entries()][1:] == [("c", True)]
    assert store.read("c", "audio/00000.flac") == b"sound"
    with pytest.raises(MeetingError, match="not a meeting folder"):
        store.open("a")
