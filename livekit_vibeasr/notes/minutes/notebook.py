"""The checked notes on a meeting, and what stands once later ones have changed earlier ones."""

import contextlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pydantic import ValidationError

from ...core.text import word_keys
from .asking import Reply, as_list
from .checks import Checker, Rejected, clean_text
from .model import Citation, Fault, Item, Minutes
from .prompt import MAX_POINTS, MAX_TOPICS, Change

MAX_OVERVIEW_WORDS = 70
"""With the title and the links, this puts at most 120 words before the first decision."""

NoteKind = Literal["action", "decision", "question", "point"]
_SECTIONS: dict[NoteKind, str] = {
    "action": "action_items",
    "decision": "decisions",
    "question": "open_questions",
}
_WEIGHTS = {"point": 0, "question": 1, "decision": 2, "action": 3}


@dataclass(eq=False)
class Note:
    """An item that may yet be changed.

    Attributes:
        topic: Under which a point was noted.
        successor: The note that stands in its place, if this one no longer stands.
        is_repeat: The successor says the same.
    """

    kind: NoteKind
    item: Item
    topic: Item | None = None
    successor: "Note | None" = None
    is_repeat: bool = False

    @property
    def latest(self) -> "Note":
        return self.successor.latest if self.successor else self

    @property
    def is_outdated(self) -> bool:
        return self.successor is not None and (not self.is_repeat or self.successor.is_outdated)

    def row(self, number: int) -> str:
        kind = f"point on {self.topic.text}" if self.topic else self.kind
        details = "; ".join(filter(None, [self.item.owner, self.item.due]))
        return f"{number} {kind}: {self.item.text}" + (f" ({details})" if details else "")


class Notebook:
    """Collects checked notes. One goes only for a checked successor, so none is lost unseen."""

    def __init__(self, minutes: Minutes) -> None:
        self.rejected: Counter[Fault] = Counter()
        self._notes = [
            Note(kind, item.model_copy(update={"revised": None}))
            for kind, section in _SECTIONS.items()
            for item in getattr(minutes, section)
            if item.entered
        ]
        self._entered = {note.item.line: note for note in self._notes}
        self._summary: list[Item] = []
        self._topics: list[tuple[Item, list[Note]]] = []

    @property
    def standing(self) -> list[Note]:
        notes = (note for note in self._notes if not note.successor)
        return sorted(notes, key=lambda note: note.item.line)

    def add(self, reply: Reply, checker: Checker) -> None:
        """Take the LLM's notes on some lines."""
        self._summary += self._checked(reply.get("summary", ()), checker)
        reversals: list[tuple[Item, Note]] = []
        for kind, section in _SECTIONS.items():
            for entry in reply.get(section, ()):
                for item in self._checked([entry], checker):
                    if item.line not in self._entered:
                        self._notes.append(note := Note(kind, item))
                        earlier = self._checked(_inner(entry, "replaces"), checker)
                        reversals += ((old, note) for old in earlier)
        for old, note in reversals:
            self._reverse(old, note)
        for entry in reply.get("topics", ()):
            self._add_topic(entry, checker)

    def apply(self, reply: Reply, shown: list[Note]) -> None:
        """Take the LLM's changes among the notes that it was shown, numbered from 1."""
        changes = []
        for entry in reply.get("changes", ()):
            with contextlib.suppress(ValidationError):
                changes.append(Change.model_validate(entry))
        # Repeats go first, so that what replaces one copy of a note replaces them all.
        for change in sorted(changes, key=lambda change: change.is_ != "repeated"):
            pair = [note.latest for note in _numbered([change.note, change.by], shown)]
            if len(set(pair)) < 2:
                continue
            if change.is_ == "repeated":
                _merge(pair[0], pair[1])
            elif not shown[change.note - 1].is_outdated and _may_follow(pair[0], pair[1], change):
                _replace(pair[0], pair[1])

    def outline(self, reply: Reply, shown: list[Note]) -> None:
        """Take the LLM's overview and topics, which borrow the quotes of the notes they name."""
        topics = []
        used: set[Note] = set()
        openings = {notes[0]: topic for topic, notes in self._topics if notes}
        for text, notes in _headings(reply.get("topics", ()), shown):
            points = [note for note in notes if note.topic and note not in used]
            used |= set(points)
            first = min((openings.get(note, note.item) for note in points or notes), key=_line_of)
            topics.append((_citing(text, first), points))
        self._topics = topics or self._topics
        self._summary = []
        for text, notes in _headings(reply.get("summary", ()), shown):
            self._summary.append(_citing(text, notes[0].item, [note.item.line for note in notes]))

    def sections(self) -> dict[str, tuple[Item, ...]]:
        self._merge_identical()
        sections = {
            section: tuple(note.item for note in self.standing if note.kind == kind)
            for kind, section in _SECTIONS.items()
        }
        return sections | {"summary": self._overview(), "topics": self._outlined_topics()}

    def _checked(self, entries: Iterable[object], checker: Checker) -> list[Item]:
        items = []
        for entry in entries:
            try:
                items.append(checker.item(entry))
            except Rejected as rejection:
                self.rejected[rejection.fault] += 1
        return items

    def _reverse(self, old: Item, note: Note) -> None:
        """A model may also list `old` as if it stood, or give a note as its own history."""
        same = note.kind, word_keys(old.text)
        copies = [each for each in self.standing if (each.kind, word_keys(each.item.text)) == same]
        listed = [each for each in copies if each.item.line < note.item.line]
        if listed or note not in copies:
            for each in listed or [self._entered.get(old.line, Note(note.kind, old))]:
                _replace(each, note.latest)

    def _add_topic(self, entry: object, checker: Checker) -> None:
        """A topic whose own quote fails can rest on that of its first point."""
        points = self._checked(_inner(entry, "points"), checker)
        try:
            topic = checker.item(entry)
        except Rejected as rejection:
            if not points or rejection.fault == "malformed":
                self.rejected[rejection.fault] += 1
                return
            topic = _citing(_text_of(entry), min(points, key=_line_of))
        notes = [Note("point", point, topic) for point in points]
        self._notes += notes
        self._topics.append((topic, notes))

    def _merge_identical(self) -> None:
        seen: dict[object, Note] = {}
        for note in self.standing:
            key = (*word_keys(note.item.text), note.item.owners)
            if key in seen:
                _merge(note, seen[key])
            seen[key] = note.latest

    def _overview(self) -> tuple[Item, ...]:
        kept: list[Item] = []
        num_words = 0
        for item in self._summary:
            num_words += len(item.text.split())
            if not kept or num_words <= MAX_OVERVIEW_WORDS:
                kept.append(item)
        return tuple(kept)

    def _outlined_topics(self) -> tuple[Item, ...]:
        """Without an outline the parts' topics stay, and those with most points are listed."""
        by_name: dict[tuple[str, ...], Item] = {}
        for topic, notes in sorted(self._topics, key=lambda pair: pair[0].line):
            first = by_name.get(name := tuple(word_keys(topic.text)), topic)
            new = [note.item for note in notes if note.kind == "point" and not note.successor]
            points = sorted([*first.points, *new][:MAX_POINTS], key=_line_of)
            by_name[name] = first.model_copy(update={"points": tuple(points)})
        fullest = sorted(by_name.values(), key=lambda topic: -len(topic.points))[:MAX_TOPICS]
        return tuple(sorted(fullest, key=_line_of))


def _merge(note: Note, other: Note) -> None:
    """Keep one of two notes that say the same: a person's own, or the weightier kind, or the later.

    The later one matters when a meeting returns to a decision that it had reversed.
    """
    gone, kept = sorted(
        [note, other], key=lambda each: (each.item.entered, _WEIGHTS[each.kind], each.item.line)
    )
    if gone.item.entered:
        return
    if not kept.item.entered:
        owners = tuple(dict.fromkeys([*kept.item.owners, *gone.item.owners]))
        earlier, later = sorted([kept.item, gone.item], key=_line_of)
        kept.item = kept.item.model_copy(update={"owners": owners, "due": later.due or earlier.due})
    kept.item = _with_history(kept.item, gone.item.replaces)
    gone.successor, gone.is_repeat = kept, True


def _may_follow(note: Note, other: Note, change: Change) -> bool:
    """Only a question is answered, and nothing else gives way to what was said before it."""
    is_later = other.item.line >= note.item.line
    return note.kind == "question" or (change.is_ == "replaced" and is_later)


def _replace(note: Note, other: Note) -> None:
    """An answered question or an outdated point goes. A decision or a task becomes history."""
    if note.kind == "question":
        note.successor = other
    elif note.item.entered:
        revised = Citation(quote=other.item.quote, line=other.item.line, lines=other.item.lines)
        note.item = note.item.model_copy(update={"revised": revised})
    else:
        note.successor = other
        if note.kind != "point":
            other.item = _with_history(other.item, [note.item])
            if other.kind == "point":  # What overturns a decision is one.
                other.kind, other.topic = "decision", None


def _with_history(item: Item, earlier: Iterable[Item]) -> Item:
    history = [each for old in earlier for each in (*old.replaces, old)]
    history = [each.model_copy(update={"replaces": ()}) for each in [*item.replaces, *history]]
    once = {each.line: each for each in history}
    return item.model_copy(update={"replaces": tuple(sorted(once.values(), key=_line_of))})


def _headings(entries: Iterable[object], shown: list[Note]) -> list[tuple[str, list[Note]]]:
    pairs = ((_text_of(entry), _numbered(_inner(entry, "notes"), shown)) for entry in entries)
    return [(text, notes) for text, notes in pairs if text and notes]


def _numbered(numbers: Iterable[object], shown: list[Note]) -> list[Note]:
    by_number = {str(number): note for number, note in enumerate(shown, 1)}
    return [by_number[key] for key in dict.fromkeys(map(str, numbers)) if key in by_number]


def _citing(text: str, source: Item, more_lines: Iterable[int] = ()) -> Item:
    lines = tuple(sorted({*source.lines, *more_lines}))
    return Item(text=text, quote=source.quote, line=source.line, lines=lines)


def _inner(entry: object, key: str) -> list[object]:
    return as_list(entry.get(key)) if isinstance(entry, dict) else []


def _text_of(entry: object) -> str:
    return clean_text(entry.get("text")) if isinstance(entry, dict) else ""


def _line_of(item: Item) -> int:
    return item.line
