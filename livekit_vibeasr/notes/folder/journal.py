"""journal.jsonl: one record a line, only ever appended to."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from .records import Cause, Ended, LiveModel, Missed, Presence, Record, Said, Stored, Switch, Take

_records: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="type")])


def encode(record: Stored) -> bytes:
    text = json.dumps(record.model_dump(mode="json", exclude_none=True), ensure_ascii=False)
    return f"{text}\n".encode(errors="replace")


@dataclass(frozen=True)
class Stop:
    """A stretch that was not recorded. Without `end_s` it lasted to the end."""

    cause: Cause
    identity: str | None
    start_s: float
    end_s: float | None


@dataclass
class Journal:
    """A journal, read.

    Attributes:
        names: Each participant's latest name, by identity.
        end_s: The latest time in any record.
        num_damaged: Lines that were skipped, other than a last one that a kill cut short.
    """

    names: dict[str, str] = field(default_factory=dict)
    takes: list[Take] = field(default_factory=list)
    said: list[Said] = field(default_factory=list)
    missed: list[Missed] = field(default_factory=list)
    model: str | None = None
    end_s: float = 0.0
    num_damaged: int = 0
    _switches: list[Switch] = field(default_factory=list)

    @classmethod
    def parse(cls, lines: Iterable[bytes]) -> "Journal":
        """Keep every line that can be read. Records of a type added later are passed over."""
        journal = cls()
        for line in filter(bytes.strip, lines):
            try:
                journal._add(_records.validate_json(line.removeprefix(b"\xef\xbb\xbf")))
            except ValidationError as error:
                is_unknown = error.errors()[0]["type"] == "union_tag_invalid"
                journal.num_damaged += line.endswith(b"\n") and not is_unknown
        return journal

    @property
    def stops(self) -> list[Stop]:
        stops, since = [], dict[tuple[Cause, str | None], float]()
        for switch in self._switches:
            key = switch.cause, switch.identity
            if switch.type == "stopped":
                since.setdefault(key, switch.at_s)
            elif key in since:
                stops.append(Stop(*key, since.pop(key), switch.at_s))
        return stops + [Stop(*key, start_s, None) for key, start_s in since.items()]

    def _add(self, record: Record) -> None:
        match record:
            case Presence():
                self.names[record.identity] = record.name
            case Take():
                self.takes.append(record)
            case Said():
                self.said.append(record)
            case Missed():
                self.missed.append(record)
            case Switch():
                self._switches.append(record)
            case LiveModel():
                self.model = record.name
        if isinstance(record, Presence | Switch | Ended):
            self.end_s = max(self.end_s, record.at_s)
        elif isinstance(record, Said | Missed):
            self.end_s = max(self.end_s, record.end_s)
