"""journal.jsonl: one record a line, only ever appended to."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from ...core.transcript import EVERYONE, Gap, Speaker, Utterance
from .schema import (
    Attendance,
    Cause,
    Ended,
    Erased,
    LiveModel,
    Missed,
    Record,
    Said,
    Stored,
    Switch,
    Take,
    Typed,
    Visit,
)

_records: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="type")])

# A failing disk leaves no gap, because the live text goes on without the audio.
_REASONS: dict[Cause, str] = {
    "paused": "recording was paused",
    "opted_out": "they opted out of the recording",
}


def encode(record: Stored) -> bytes:
    text = json.dumps(record.model_dump(mode="json", exclude_none=True), ensure_ascii=False)
    return f"{text}\n".encode(errors="replace")


def parse_record(line: bytes) -> Record | None:
    """Return None for a type that was added later. A damaged line raises `ValidationError`."""
    try:
        return _records.validate_json(line.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        if error.errors()[0]["type"] == "union_tag_invalid":
            return None
        raise


@dataclass
class Journal:
    """What a journal says happened.

    Attributes:
        names: Each participant's latest name, by identity.
        gaps: Speech that was recorded, but has no live text.
        lost: Stretches of which there is no audio either.
        visits, attributes: Each participant's stays and latest attributes, by identity.
        end_s: The latest time in any record.
        has_ended: The recording was closed, and not cut off.
        num_damaged: Lines that were skipped, other than a last one that was cut short.
        is_damaged: Records may be missing.
    """

    names: dict[str, str] = field(default_factory=dict)
    takes: list[Take] = field(default_factory=list)
    finals: list[Utterance] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    chat: list[Utterance] = field(default_factory=list)
    model: str | None = None
    end_s: float = 0.0
    lost: list[Gap] = field(default_factory=list)
    switches: list[Switch] = field(default_factory=list)
    visits: dict[str, list[Visit]] = field(default_factory=dict)
    attributes: dict[str, dict[str, str]] = field(default_factory=dict)
    erased: list[Erased] = field(default_factory=list)
    has_ended: bool = False
    disk_failed: bool = False
    num_damaged: int = 0
    is_damaged: bool = field(default=False, compare=False)

    @classmethod
    def parse(cls, lines: Iterable[bytes]) -> "Journal":
        """Keep every line that can be read. Records of a type added later are passed over."""
        journal, lines = cls(), list(filter(bytes.strip, lines))
        journal.is_damaged = not lines
        for line in lines:
            try:
                if record := parse_record(line):
                    journal._add(record)
            except ValidationError:
                journal.num_damaged += line.endswith(b"\n")
                journal.is_damaged = True
        return journal

    def unrecorded(self, end_s: float) -> list[Gap]:
        """Return the lost audio, pauses and opt-outs of a meeting that ended at `end_s`."""
        stops, since = [], dict[tuple[Cause, str | None], float]()
        for switch in self.switches:
            key = switch.cause, switch.identity
            if switch.type == "stopped":
                since.setdefault(key, switch.at_s)
            elif key in since:
                stops.append((key, since.pop(key), switch.at_s))
        stops += [(key, start_s, end_s) for key, start_s in since.items()]
        return self.lost + [
            Gap(Speaker(identity, "") if identity else EVERYONE, low_s, high_s, "", _REASONS[cause])
            for (cause, identity), low_s, high_s in stops
        ]

    def _follow_attendance(self, record: Record) -> None:
        if isinstance(record, Ended) and record.type != "ended":
            # Nobody saw who stayed between the last bot's final record and the next bot's first.
            for identity in self.visits:
                self._end_visit(identity, self.end_s)
        elif isinstance(record, Attendance) and record.type == "left":
            self._end_visit(record.identity, record.at_s)
        elif isinstance(record, Attendance):
            self.attributes[record.identity] = record.attributes or {}
            visits = self.visits.setdefault(record.identity, [])
            if not visits or visits[-1].left_s is not None:
                visits.append(Visit(joined_s=record.at_s))

    def _end_visit(self, identity: str, at_s: float) -> None:
        if (visits := self.visits.get(identity)) and visits[-1].left_s is None:
            visits[-1] = Visit(joined_s=visits[-1].joined_s, left_s=at_s)

    def _add(self, record: Record) -> None:
        self._follow_attendance(record)
        match record:
            case Attendance():
                self.names[record.identity] = record.name
            case Take():
                self.takes.append(record)
            case Said():
                self.finals.append(record.to_utterance(f"live-{len(self.finals)}"))
            case Missed(type="lost"):
                # An outage is journalled again as it grows.
                key = record.track, record.start_s
                self.lost = [gap for gap in self.lost if (gap.track, gap.start_s) != key]
                self.lost.append(record.to_gap())
            case Typed(identity=identity, text=text, at_s=at_s):
                speaker = Speaker(identity, self.names.get(identity, identity))
                self.chat.append(Utterance(f"typed-{len(self.chat)}", speaker, text, at_s, at_s))
            case Missed():
                self.gaps.append(record.to_gap())
            case Switch() if record.cause in _REASONS:
                self.switches.append(record)
            case Switch():
                self.disk_failed = True
            case Erased():
                self.erased.append(record)
            case LiveModel():
                self.model = record.name
            case Ended():
                self.has_ended = record.type == "ended"
        if isinstance(record, Attendance | Switch | Typed | Ended):
            self.end_s = max(self.end_s, record.at_s)
        elif isinstance(record, Said | Missed):
            self.end_s = max(self.end_s, record.end_s)
