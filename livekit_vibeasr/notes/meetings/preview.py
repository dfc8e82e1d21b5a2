"""Reads a meeting for the index. It may be in use or damaged, and is neither locked nor mended."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from pydantic import BaseModel

from ..composition import compose, live_transcript
from ..minutes.model import SECTIONS, Item, Line, Minutes
from ..store.folder import FORGETTING, HEADER, JOURNAL
from ..store.journal import Journal
from ..store.schema import VERSION, Header, State
from ..store.store import Store

M = TypeVar("M", bound=BaseModel)

Readiness = Literal["final", "undelivered", "unfinished", "failed", "erasing", "unreadable"]


@dataclass(frozen=True)
class Preview:
    """The saved minutes, or else a draft from the journal, which has no page."""

    state: Readiness
    minutes: Minutes | None = None
    people: dict[str, str] = field(default_factory=dict)
    has_page: bool = False


def read_preview(store: Store, key: str) -> Preview:
    try:
        return _read(store, key)
    except (PermissionError, ValueError):
        return Preview("unreadable")


def _read(store: Store, key: str) -> Preview:
    if store.read(key, FORGETTING) is not None:
        return Preview("erasing")
    header = _parse(Header, store.read(key, HEADER))
    if header and header.version > VERSION:
        return Preview("unreadable")
    saved = _parse(Minutes, store.read(key, "minutes.json"))
    state = _parse(State, store.read(key, "state.json")) or State()
    if saved and state.finished_at:
        is_owed = state.undelivered or state.on_minutes_owed
        return Preview("undelivered" if is_owed else "final", saved, _people(saved), True)
    lines = (store.read(key, JOURNAL) or b"").splitlines(keepends=True)
    with contextlib.suppress(ValueError, LookupError, TypeError):
        header = header or Header.model_validate(json.loads(lines[0])["header"])
    journal = Journal.parse(lines)
    draft = header and compose(header, state, journal, live_transcript(journal), "live")
    if not (minutes := saved or draft):
        return Preview("unreadable")
    people = _people(draft or minutes) | _people(minutes)
    has_failed = minutes.status == "failed"
    return Preview("failed" if has_failed else "unfinished", minutes, people, bool(saved))


def passages_of(minutes: Minutes) -> Iterator[tuple[str, Line, str, list[str]]]:
    """Yield each note, and then each line: its kind, line, text and people's ids."""

    def notes(section: str, items: tuple[Item, ...]) -> Iterator[tuple[str, Line, str, list[str]]]:
        for item in items:
            for line in minutes.lines[item.line - 1 : item.line]:
                owners = [owner.id for owner in item.owners if owner.id]
                yield section, line, item.text, [line.speaker_id, *owners]
            yield from notes(section, item.points)

    for section in SECTIONS:
        yield from notes(section, getattr(minutes, section))
    for line in minutes.lines:
        yield "typed" if line.typed else "said", line, line.text, [line.speaker_id]


def _people(minutes: Minutes) -> dict[str, str]:
    return {each.id: each.name for each in minutes.attendees}


def _parse(kind: type[M], data: bytes | None) -> M | None:
    with contextlib.suppress(ValueError):
        return kind.model_validate_json((data or b"").removeprefix(b"\xef\xbb\xbf"))
    return None
