"""Listing and searching, and the index as a cache."""

import json
import shutil
from datetime import date, timedelta

import pytest

from livekit_vibeasr import fix_meeting, list_meetings, search_meetings
from livekit_vibeasr.notes.meetings import index
from livekit_vibeasr.notes.minutes import save_minutes
from livekit_vibeasr.notes.store.folder import MeetingFolder
from livekit_vibeasr.notes.store.schema import Header
from livekit_vibeasr.notes.store.store import LocalStore
from tests.notes.minutes.meeting import STARTED, minutes_of
from tests.notes.support import recorded

from .support import TALK


def store(root, name, days=0):
    started_at = STARTED + timedelta(days=days)
    with MeetingFolder.create(root / name, Header(title=name, started_at=started_at)) as meeting:
        save_minutes(minutes_of(title=name, started_at=started_at), meeting.path)
        meeting.update_state(finished_at=started_at)


def found(root, words, **options):
    return [(hit.meeting.key, hit.line) for hit in search_meetings(root, words, **options)]


@pytest.fixture
def reads(monkeypatch):
    """The meetings of which a file has been read."""
    keys, read = set(), LocalStore.read
    monkeypatch.setattr(LocalStore, "read", lambda s, k, name: keys.add(k) or read(s, k, name))
    return keys


async def test_a_meeting_is_listed_and_its_lines_and_notes_are_found(folder, root, command):
    listed = await command("meetings", "list", root)
    hits = await command("meetings", "search", root, "NINE", "seven")
    as_json = await command("meetings", "search", folder, "greeting", "--speaker", "ben", "--json")

    assert listed.out.split("\t")[1:] == [
        *("Review with Zofia", "Zofia Quarrel, Ben", "final", f"{folder}\n")
    ]
    link = f"{folder.as_uri()}/minutes.html#line-3"
    assert [row.split("\t")[2:] for row in hits.out.splitlines()] == [
        ["0:04", "Zofia Quarrel (decisions)", "It is seven nine six", link],
        ["0:04", "Zofia Quarrel", "seven nine six", link],
    ]
    assert 'id="line-3"' in (folder / "minutes.html").read_text()
    assert json.loads(as_json.out)["kind"] == "action_items"


def test_hits_come_newest_first_and_can_be_narrowed(root):
    for days, name in enumerate(["c", "team/b", "a"]):
        store(root, name, days)
    day = date(2026, 3, 5)

    assert found(root, "load test", limit=3) == [("a", 2), ("a", 3), ("team/b", 2)]
    assert found(root, "load", since=day, until=day, speaker="ruiz") == [("team/b", 3)]
    assert found(root, "", since=day + timedelta(1), speaker="李梅") == [("a", 6)]
    assert found(root, "load", since=day + timedelta(9)) == []
    assert [each.key for each in list_meetings(root)] == ["c", "team/b", "a"]


@pytest.mark.parametrize(
    ("words", "lines"),
    [
        ("迁移文档", [6]),
        ("部署 kubernetes", [6]),
        ("文迁", []),
        ("can't", [2]),
        ("1.5", [7]),
        ('"load" (test*', [2, 3]),
        ("load NOT rerun", []),
        ("launch OR customers", []),
        ("people: ben0", []),
        ("'; DROP TABLE passages; --", []),
    ],
)
def test_a_query_is_text_in_any_script(root, words, lines):
    store(root, "a")

    assert [line for _, line in found(root, words)] == lines
    assert found(root, "load", speaker=words) == []


async def test_no_words_or_no_folder_is_an_error(root, command):
    assert "not a folder" in (await command("meetings", "list", root)).err
    assert "give a word" in (await command("meetings", "search", root, "*")).err
    assert not root.exists()


def test_only_meetings_that_changed_are_read(root, reads):
    for name in "abc":
        store(root, name)
    list_meetings(root)
    store(root, "d")
    fix_meeting(root / "b", replace={"discount": "rebate"})
    shutil.rmtree(root / "c")
    reads.clear()

    assert sorted(found(root, "discount")) == [("a", 7), ("d", 7)]
    assert found(root, "rebate") == [("b", 7)]
    assert reads == {root.name, "b", "d"}


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda b: b[: len(b) // 2], lambda b: b[:4096] + bytes(len(b) - 4096)]
)
def test_a_damaged_index_is_built_again(root, damage):
    store(root, "a")
    list_meetings(root)
    file = root / index.INDEX
    file.write_bytes(damage(file.read_bytes()))

    assert found(root, "discount") == [("a", 7)]
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_root_that_cannot_be_written_is_indexed_in_the_cache(root, tmp_path, monkeypatch):
    store(root, "a")
    monkeypatch.setattr(index.os, "access", lambda path, _: path != root)

    assert found(root, "discount") == [("a", 7)]
    assert [file.parent.name for file in tmp_path.rglob("*.sqlite")] == ["search"]


async def test_meetings_that_are_unfinished_in_use_or_damaged_are_listed(server, root):
    live = await recorded(server.url, root, TALK)
    store(root, "broken")
    for name in ("meeting.json", "minutes.json", "journal.jsonl"):
        (root / "broken" / name).write_text("{")

    with MeetingFolder.open(live):
        [hit] = search_meetings(root, "hello")

    assert (hit.speaker, hit.link) == ("Ben", None)
    assert [each.state for each in list_meetings(root)] == ["unreadable", "unfinished"]
