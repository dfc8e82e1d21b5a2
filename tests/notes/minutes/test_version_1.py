"""minutes.json in both directions between this release and programs written for version 1."""

import shutil
from pathlib import Path
from typing import Literal

import pytest
from pydantic import AwareDatetime, BaseModel, ConfigDict, JsonValue

from livekit_vibeasr.notes.minutes import load_minutes, rename_speakers, save_minutes
from livekit_vibeasr.notes.minutes.render import to_html, to_markdown

from .hour import hour

STORED = Path(__file__).with_name("minutes-v1.json")
"""Written by 0.1.0, with a revised decision, a failed part and the quotes that stood in for it."""


class V1(BaseModel):
    """The released model's rules. It ignores fields that it does not know."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


def record(name, base=V1, /, **fields):
    return type(name, (base,), {"__annotations__": fields})


Cited = record("Cited", quote=str, line=int, lines=list[int])
Maybe = str | None
Items = list[
    record("Item", Cited, text=str, owner=Maybe, owner_id=Maybe, due=Maybe, revised=Cited | None)
]
Timed = record("Timed", start_s=float, end_s=float)
SECTIONS = ("summary", "topics", "decisions", "action_items", "open_questions")
MinutesV1 = record(
    "MinutesV1",
    version=Literal[1],
    status=Literal["live", "final", "failed"],
    title=str,
    started_at=AwareDatetime,
    duration_s=float,
    metadata=dict[str, JsonValue],
    attendees=list[record("Attendee", id=str, name=str, talk_s=float)],
    highlights=list[record("Highlight", Cited, kind=Literal["decision", "commitment"])],
    rejected=dict[Literal["malformed", "lines", "quote", "owner", "due"], int],
    failed_parts=list[record("Part", first_line=int, last_line=int, reason=str)],
    gaps=list[record("Gap", Timed, reason=str, speaker_id=Maybe)],
    lines=list[record("Line", Timed, number=int, speaker_id=str, speaker=str, text=str, live=bool)],
    **dict.fromkeys(("failure", "speech_model", "llm", "audio"), Maybe),
    **dict.fromkeys(SECTIONS, Items),
)


async def test_a_version_1_reader_gets_what_stands_with_quotes_and_owners(tmp_path):
    save_minutes(minutes := await hour(), tmp_path)

    read = MinutesV1.model_validate_json((tmp_path / "minutes.json").read_bytes())

    assert load_minutes(tmp_path) == minutes
    assert not any("Tuesday" in item.text for item in read.decisions)
    owners = [(item.owner, item.owner_id) for item in read.action_items]
    assert {("Ben", "p3"), ("José, 李梅", None), ("Everyone", None)} < set(owners)
    for item in (item for section in SECTIONS for item in getattr(read, section)):
        assert item.line in item.lines and item.quote in read.lines[item.line - 1].text


@pytest.mark.parametrize("render", [to_markdown, to_html])
def test_stored_minutes_open_and_show_all_that_they_hold(tmp_path, render):
    shutil.copy(STORED, tmp_path / "minutes.json")
    stored = MinutesV1.model_validate_json(STORED.read_bytes())

    minutes = load_minutes(tmp_path)
    save_minutes(minutes, tmp_path)

    assert MinutesV1.model_validate_json((tmp_path / "minutes.json").read_bytes()) == stored
    notes = render(rename_speakers(minutes, {"Ben": "Bo"})).partition("Morning")[0]
    for item in (item for section in SECTIONS for item in getattr(stored, section)):
        assert item.text in notes
    for fact in ("Bo", "Legal", "Thursday noon", "Changed or answered later", "no notes from"):
        assert fact in notes
    assert stored.decisions[0].revised.quote in notes
    assert "Quotes that sound like commitments" in notes and "我来写迁移文档" in notes
