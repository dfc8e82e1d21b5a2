"""The four commands on an object store."""

import itertools

import pytest

from livekit_vibeasr import fix_meeting, forget_person, list_meetings, search_meetings
from livekit_vibeasr.notes.minutes import load_minutes
from livekit_vibeasr.notes.store import lease, working_copy

from .support import BENS, BENS_AUDIO, STORED, heard, said, traces


def check_erased(bucket, tmp_path):
    """The store is downloaded to where the search cache and the working copies are."""
    for name, data in bucket.files().items():
        (tmp_path / "download" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "download" / name).write_bytes(data)
    [folder] = tmp_path.glob("download/*/")
    assert traces(tmp_path) == []
    assert (said(load_minutes(folder)), heard(folder)) == (BENS, BENS_AUDIO)
    assert [each.state for each in list_meetings(bucket.url)] == ["final"]


def test_a_meeting_is_listed_found_corrected_and_erased(bucket, tmp_path):
    bucket.upload(STORED, STORED.name)
    bucket.upload(STORED, f"{STORED.name}/earlier/1")
    url = f"{bucket.url}/{STORED.name}"

    assert [(each.location, each.state) for each in list_meetings(bucket.url)] == [(url, "final")]
    fix_meeting(url, replace={"morning": "mornings"}, rename={"zofia-q": "Zofia Marsh"})
    [hit] = search_meetings(bucket.url, "morning", speaker="marsh")
    assert (hit.text, hit.link) == ("good mornings bye", f"{url}/minutes.html#line-1")
    assert traces(tmp_path / "cache")

    forget_person(bucket.url, "Zofia Marsh")

    check_erased(bucket, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("bucket", ["memory"], indirect=True)
@pytest.mark.parametrize("machine", ["first", "second"])
@pytest.mark.parametrize("num_writes", range(1, 30, 2))
def test_an_erasure_that_loses_the_store_is_finished_by_any_machine(
    bucket, tmp_path, monkeypatch, machine, num_writes
):
    bucket.upload(STORED, STORED.name)
    monkeypatch.setattr(working_copy, "PATIENCE_S", 0.0)
    writes = itertools.count(1)

    def cut_off(request, name=None, *_):
        is_write = request in ("put", "copy", "delete") and not str(name).endswith(".lock")
        bucket.is_down |= is_write and next(writes) == num_writes

    bucket.before = cut_off
    with pytest.raises((OSError, ValueError)):
        forget_person(bucket.url, "zofia-q")
    bucket.is_down = False
    bucket.use_machine(machine)
    monkeypatch.setattr(lease, "STALE_S", 0.0)

    forget_person(bucket.url, "zofia-q")

    bucket.use_machine("first")
    list_meetings(bucket.url)  # This drops the copy that the first machine kept.
    check_erased(bucket, tmp_path)
