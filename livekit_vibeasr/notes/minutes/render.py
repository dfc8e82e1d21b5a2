"""Minutes as Markdown and as one self-contained page."""

import base64
import hashlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import jinja2

from ...core.exports import one_line
from .model import SECTIONS, Line, Minutes, TranscriptGap

_COLOURS = 8
_TICKS_S = (5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_FAULTS = {
    "quote": "with no quote found in the lines cited",
    "lines": "citing no real line",
    "owner": "with an owner who is not in the lines cited",
    "due": "with a due date that is not in the lines cited",
    "malformed": "in the wrong form",
}
# Inline syntax, what starts a list or a rule, and what some viewers turn into a link.
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*_\[\]<>&~|#$@{]|^[-+=]|(?<=\d)[.)](?= |$)|:(?=//)|(?<=www)\.", re.IGNORECASE
)


@dataclass
class _AttendeeView:
    """All the attendees with one name, as the page shows them."""

    name: str
    colour: int
    talk_s: float = 0.0
    lines: list[Line] = field(default_factory=list)


def to_markdown(minutes: Minutes) -> str:
    return _markdown.get_template("minutes.md.j2").render(_view(minutes))


def to_html(minutes: Minutes) -> str:
    templates = files(__package__) / "templates"
    style, script = ((templates / name).read_text("utf-8") for name in ("page.css", "page.js"))
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "media-src 'self' file:; img-src data:; base-uri 'none'; form-action 'none'"
    )
    page = _html.get_template("minutes.html.j2")
    return page.render(_view(minutes), style=style, script=script, policy=policy)


def clock(time_s: float) -> str:
    minutes, seconds = divmod(max(0, int(time_s)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def length(duration_s: float) -> str:
    minutes, seconds = divmod(round(duration_s), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def _view(minutes: Minutes) -> dict[str, Any]:
    people: dict[str, _AttendeeView] = {}
    for each in minutes.attendees:
        person = people.setdefault(each.name, _AttendeeView(each.name, len(people) % _COLOURS))
        person.talk_s += each.talk_s
    by_id = {each.id: people[each.name] for each in minutes.attendees}
    for line in minutes.lines:
        by_id[line.speaker_id].lines.append(line)
    rows: list[Line | TranscriptGap] = [*minutes.lines, *minutes.gaps]
    span_s = max(minutes.duration_s, 1.0)
    fitting = (step for step in _TICKS_S if span_s / step <= 6)
    tick_s = next(fitting, 3600 * math.ceil(span_s / 6 / 3600))
    sections = {key.replace("_", " ").capitalize(): getattr(minutes, key) for key in SECTIONS}
    sections = {heading: items for heading, items in sections.items() if items}
    return {
        "minutes": minutes,
        "date": f"{minutes.started_at:%Y-%m-%d %H:%M} {_zone(minutes)}",
        "people": sorted(people.values(), key=lambda person: -person.talk_s),
        "person_of": by_id,
        "all_talk_s": sum(person.talk_s for person in people.values()) or 1.0,
        "span_s": span_s,
        "ticks_s": range(0, math.ceil(span_s * 0.92), tick_s),
        "notices": list(_notices(minutes)),
        "sections": sections,
        "quotes": _quotes(minutes, has_notes=bool(sections)),
        "rows": sorted(rows, key=lambda row: row.start_s),
        "marks_live": not all(line.live for line in minutes.lines),
    }


def _zone(minutes: Minutes) -> str:
    """An offset, since a zone's name does not survive minutes.json."""
    offset = f"{minutes.started_at:%z}"
    return "UTC" if offset == "+0000" else f"UTC{offset[:3]}:{offset[3:5]}"


def _quotes(minutes: Minutes, *, has_notes: bool) -> dict[str, list[Any]]:
    """Quotes stand in wherever the LLM's notes are missing."""
    failed = [range(part.first_line, part.last_line + 1) for part in minutes.failed_parts]
    quotes: dict[str, list[Any]] = {"decision": [], "commitment": []}
    for each in minutes.highlights:
        if not has_notes or any(each.line in part for part in failed):
            quotes[each.kind].append(each)
    return {f"Quotes that sound like {kind}s": found for kind, found in quotes.items() if found}


def _notices(minutes: Minutes) -> Iterator[str]:
    if minutes.status == "live":
        yield "These minutes come from the live transcript. The offline pass has not replaced them."
    elif minutes.status == "failed":
        yield f"The offline pass failed: {minutes.failure or 'no reason was given'}"
    elif kept := sum(line.live for line in minutes.lines):
        yield f"The offline pass left {_count(kept, 'line')} with the live text."
    if minutes.gaps:
        yield f"The transcript has {_count(len(minutes.gaps), 'gap')}, marked in place."
    for part in minutes.failed_parts:
        yield f"There are no notes on lines {part.first_line} to {part.last_line}: {part.reason}."
    if total := sum(minutes.rejected.values()):
        faults = (f"{n} {_FAULTS[fault]}" for fault, n in minutes.rejected.items())
        yield f"Left out {_count(total, 'item')} that the LLM wrote: {', '.join(faults)}."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _markdown_text(value: object) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(str(value)))


_html = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_html.filters |= {"clock": clock, "span": length}
_markdown = _html.overlay(autoescape=False, finalize=_markdown_text)
