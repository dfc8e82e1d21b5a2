import errno
import json
import os
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from livekit_vibeasr import Gap, Speaker, Utterance
from livekit_vibeasr.notes.minutes import (
    load_minutes,
    rename_speakers,
    save_minutes,
    summarize,
)
from livekit_vibeasr.notes.minutes.render import to_html, to_markdown

from .meeting import BEN, MARKUP, Replier, entry, minutes_of, with_markup


def contents(folder):
    return {path.name: path.read_text("utf-8") for path in folder.iterdir()}


def shape(markdown):
    """Every element that a Markdown viewer would make, without the text in them."""
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    tokens = [token for block in blocks for token in (block, *(block.children or ()))]
    return [token.type for token in tokens if token.type != "text"]


def test_six_private_files_are_written_and_read_back(tmp_path):
    minutes = minutes_of(metadata={"ticket": [7]}, speech_model="a/b")
    save_minutes(minutes, tmp_path / "meeting")

    files = contents(tmp_path / "meeting")
    assert len(files) == 6 and all("迁移文档" in text for text in files.values())
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.rglob("*"))
    assert json.loads(files["transcript.seglst.json"])[1]["speaker"] == "Ben"
    assert "00:00:05,000 --> 00:00:09,000" in files["transcript.srt"]
    assert load_minutes(tmp_path / "meeting") == minutes


def test_a_full_disk_leaves_the_earlier_minutes_whole(tmp_path, monkeypatch):
    save_minutes(minutes_of(status="live"), tmp_path)
    before, room = contents(tmp_path), iter(range(5))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        save_minutes(minutes_of([]), tmp_path)
    assert contents(tmp_path) == before

    save_minutes(minutes_of(), tmp_path)
    assert load_minutes(tmp_path).status == "final"


@pytest.mark.parametrize(("text", "cause"), [('{"version": 2}', "version"), ("{", "Invalid JSON")])
def test_unreadable_minutes_name_the_cause(tmp_path, text, cause):
    (tmp_path / "minutes.json").write_text(text)
    with pytest.raises(ValueError, match=cause):
        load_minutes(tmp_path)


@pytest.mark.parametrize("render", [to_markdown, to_html])
def test_readers_are_told_what_the_minutes_lack(render):
    gap = Gap(Speaker("ben", ""), 61, 3700, "", "paused")
    started_at = datetime(2026, 3, 4, 9, 30, tzinfo=timezone(timedelta(hours=8)))
    text = render(minutes_of(gaps=[gap], kept_live={"u1"}, started_at=started_at))
    for fact in ("09:30 UTC+08:00", "1 h 1 min", "more mistakes: 1.", "Notes need an LLM"):
        assert fact in text
    top, transcript = text.split("Morning.")
    assert "Missing from the transcript: 1 h 0 min" in top
    assert "1:01–1:01:40" in top and "1:01–1:01:40" in transcript
    assert "a draft from the live captions" in render(minutes_of(status="live"))
    assert "Nobody was heard" in render(minutes_of([]))


def test_speakers_given_one_name_are_shown_as_one_person():
    assert "| Ben | 16 s | 57% |" in to_markdown(rename_speakers(minutes_of(), {"mei": "Ben"}))


@pytest.mark.parametrize(
    "text", [MARKUP, "1. one", "- one", "# one", "---", "one\\", "1) one", "+"]
)
async def test_markup_stays_text_in_markdown(text):
    assert shape(to_markdown(await with_markup(text))) == shape(to_markdown(await with_markup("x")))


@given(st.text("\\`*_[]()<>&~|#!-+=.:1a \n", min_size=1).filter(str.strip))
def test_any_name_and_speech_read_the_same_after_markdown(text):
    page = to_markdown(minutes_of([(Speaker("eve", text), text)]))
    assert shape(page) == shape(to_markdown(minutes_of([(Speaker("eve", "x"), "x")])))
    inline = [block for block in MarkdownIt().parse(page) if block.content.startswith("`1`")]
    plain = " ".join(text.split())
    assert "".join(token.content for token in inline[0].children) == f"1 0:00 {plain}: {plain}"


def test_a_typed_line_is_marked_in_every_file(tmp_path):
    save_minutes(minutes_of(chat=[Utterance("m", BEN, "/decision Ship it", 11, 11)]), tmp_path)

    files = contents(tmp_path)
    assert "- Ship it *(Entered by Ben)* (0:11, line 4)" in files["minutes.md"]
    assert "**Ben:** /decision Ship it *(typed)*" in files["minutes.md"]
    assert files["minutes.html"].count('<span class="tag">typed</span>') == 1
    assert [line["typed"] for line in json.loads(files["minutes.json"])["lines"]].count(True) == 1
    for name in ("transcript.srt", "transcript.vtt", "transcript.seglst.json"):
        assert files[name].count("Ben (typed)") == 1


async def test_markdown_gives_the_outcome_first_and_tasks_by_owner():
    old = entry("Ship on Tuesday", [2], "ship on Tuesday")
    reply = {
        "topics": [entry("Date", [1], "the launch date", points=[old | {"text": "Tests failed"}])],
        "decisions": [entry("Ship on Friday", [3], "move the launch", replaces=[old])],
        "action_items": [
            entry("Tell customers", [7], "tells the customers"),
            entry("Rerun", [3], "rerun the load test", owners=["Ben"]),
            entry("Send", [5], "send the results", owners=["Ben"], due="Thursday"),
        ],
        "summary": [entry("The launch slips.", [3], "move the launch")],
    }
    page = to_markdown(await summarize(minutes_of(), Replier(reply)))

    assert [row for row in page.partition("## Attendees")[0].splitlines() if row][2:] == [
        "## Overview",
        "The launch slips. (0:10, line 3)",
        "## Decisions",
        "- Ship on Friday (0:10, line 3)",
        "  - Earlier: ~~Ship on Tuesday~~ (0:05, line 2)",
        "## Action items",
        "### Ben",
        "- Rerun (0:10, line 3)",
        "- Send **Due: Thursday** (0:20, line 5)",
        "### No owner",
        "- Tell customers (0:30, line 7)",
        "## Topics",
        "### Date (0:00, line 1)",
        "- Tests failed (0:05, line 2)",
    ]


def test_the_drafts_that_a_kill_left_go_with_the_next_save(tmp_path):
    (tmp_path / ".minutes.md.draft-killed").write_text("half")

    save_minutes(minutes_of(), tmp_path)

    assert len(list(tmp_path.iterdir())) == 6
