"""Minutes as Markdown and as one self-contained page."""

import base64
import hashlib
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from ...core.exports import one_line
from ...core.transcript import EVERYONE, Spans
from .labels import labels_in
from .model import SECTIONS, Item, Line, Minutes, Owner, TranscriptGap
from .notices import credits_of, gap_reason, notices_of

_COLOURS = 8
_TICKS_S = (5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_GAPS_SHOWN = 3
"""More gaps than this would push the outcome off the first screen, so the shorter ones fold."""

# Inline syntax, what starts a bullet or a rule, and what some viewers turn into a link.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>&~|#$@{]|^[-+=]|:(?=//)|(?<=www)\.", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"^\d+(?=[.)](?: |$))")


@dataclass
class _AttendeeView:
    """All the attendees with one name, as the page shows them."""

    name: str
    number: int
    talk_s: float = 0.0
    lines: list[Line] = field(default_factory=list)
    gaps: list[TranscriptGap] = field(default_factory=list)

    @property
    def colour(self) -> int:
        return self.number % _COLOURS


def to_markdown(minutes: Minutes) -> str:
    return _markdown.get_template("minutes.md.j2").render(_view(minutes))


def to_html(minutes: Minutes, mp3: bytes | None = None) -> str:
    """With `mp3`, the page holds its audio, and does not look for the file."""
    templates = files(__package__) / "templates"
    style, script = ((templates / name).read_text("utf-8") for name in ("page.css", "page.js"))
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "media-src 'self' file: blob:; img-src data:; base-uri 'none'; form-action 'none'"
    )
    page = _html.get_template("minutes.html.j2")
    sound = mp3 and base64.b64encode(mp3).decode()
    return page.render(_view(minutes), style=style, script=script, policy=policy, sound=sound)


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
    labels = labels_in(minutes.language)
    by_id = _people(minutes)
    people = list({person.name: person for person in by_id.values()}.values())
    rows: list[Line | TranscriptGap] = [*minutes.gaps, *minutes.lines]
    span_s = max(minutes.duration_s, 1.0)
    fitting = (step for step in _TICKS_S if span_s / step <= 6)
    tick_s = next(fitting, 3600 * math.ceil(span_s / 6 / 3600))
    gaps = list(enumerate(minutes.gaps, 1))
    longest = sorted(gaps, key=lambda pair: pair[1].start_s - pair[1].end_s)[:_GAPS_SHOWN]
    sections = [key for key in SECTIONS if getattr(minutes, key)]
    return {
        "minutes": minutes,
        "labels": labels,
        "date": f"{minutes.started_at:%Y-%m-%d %H:%M} {_zone(minutes)}",
        "people": sorted(people, key=lambda person: -person.talk_s),
        "person_of": by_id,
        "all_talk_s": sum(person.talk_s for person in people) or 1.0,
        "span_s": span_s,
        "ticks_s": range(0, math.ceil(span_s * 0.92), tick_s),
        "notices": list(notices_of(minutes, clock)),
        "missing_s": Spans((e.start_s, e.end_s) for e in minutes.gaps).covered_s(0.0, math.inf),
        "longest_gaps": [pair for pair in gaps if pair in longest],
        "other_gaps": [pair for pair in gaps if pair not in longest],
        "sections": sections,
        "actions": _by_owner(minutes.action_items, labels),
        "quotes": _quotes(minutes, has_notes=bool(sections)),
        "rows": sorted(rows, key=lambda row: row.start_s),
        "marks_live": not all(line.live for line in minutes.lines if not line.typed),
        "credits": " ".join(credits_of(minutes)),
    }


def _people(minutes: Minutes) -> dict[str, _AttendeeView]:
    by_name: dict[str, _AttendeeView] = {}
    for each in minutes.attendees:
        by_name.setdefault(each.name, _AttendeeView(each.name, len(by_name))).talk_s += each.talk_s
    by_id = {each.id: by_name[each.name] for each in minutes.attendees}
    for line in minutes.lines:
        if not line.typed:
            by_id[line.speaker_id].lines.append(line)
    for person in by_name.values():
        person.gaps = [
            gap for gap in minutes.gaps if not gap.speaker_id or by_id.get(gap.speaker_id) is person
        ]
    return by_id


def _by_owner(actions: Iterable[Item], labels: dict[str, str]) -> dict[str, list[Item]]:
    """A shared task is listed once, under all its owners. Tasks that nobody has come last."""

    def name_of(owner: Owner) -> str:
        return labels["everyone"] if owner.id == EVERYONE.id else owner.name

    groups: dict[str, list[Item]] = {}
    for item in sorted(actions, key=lambda item: not item.owners):
        names = ", ".join(sorted(set(map(name_of, item.owners))))
        groups.setdefault(names or labels["no_owner"], []).append(item)
    return groups


def _zone(minutes: Minutes) -> str:
    """An offset, since a zone's name does not survive minutes.json."""
    offset = f"{minutes.started_at:%z}"
    return "UTC" if offset == "+0000" else f"UTC{offset[:3]}:{offset[3:5]}"


def _quotes(minutes: Minutes, *, has_notes: bool) -> dict[str, list[Any]]:
    """In minutes that 0.1.0 stored, quotes stand in wherever the LLM's notes are missing."""
    failed = [range(part.first_line, part.last_line + 1) for part in minutes.failed_parts]
    quotes: dict[str, list[Any]] = {"decision": [], "commitment": []}
    for each in minutes.highlights:
        if not has_notes or any(each.line in part for part in failed):
            quotes[each.kind].append(each)
    return {f"Quotes that sound like {kind}s": found for kind, found in quotes.items() if found}


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _markdown_text(value: object) -> str:
    """Escape everything but a macro's output, which the template marks as safe."""
    if isinstance(value, Markup):
        return str(value)
    return _LIST_NUMBER.sub(r"\g<0>\\", _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(str(value))))


_html = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_html.filters |= {"clock": clock, "span": length, "reason_in": gap_reason}
_markdown = _html.overlay(autoescape=False, finalize=_markdown_text)
