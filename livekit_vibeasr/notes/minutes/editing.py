"""Changes the lines of finished minutes, and keeps the notes pointing at the right ones."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from ...core.text import word_keys
from ...core.transcript import Speaker, Utterance
from ..store.schema import load_words, store_words
from .build import talk_times
from .model import SECTIONS, Citation, FailedPart, Item, Line, Minutes

C = TypeVar("C", bound=Citation)


def utterances_of(minutes: Minutes) -> list[Utterance]:
    """Return the lines for `with_lines`. Each one's id is its number."""
    return [
        Utterance(
            str(line.number),
            Speaker(line.speaker_id, line.speaker),
            line.text,
            line.start_s,
            line.end_s,
            words=load_words(line.words),
        )
        for line in minutes.lines
    ]


def with_lines(minutes: Minutes, edited: Iterable[Utterance]) -> Minutes:
    """Replace the lines with ones that were changed, divided or left out, and number them anew.

    The caller first takes out any note that cites a line which is left out.
    """
    lines: list[Line] = []
    became: dict[int, list[Line]] = defaultdict(list)
    for number, each in enumerate(sorted(edited, key=lambda e: (e.start_s, e.end_s)), 1):
        source = minutes.lines[int(each.id) - 1]
        changes = {
            "number": number,
            "speaker_id": each.speaker.id,
            "speaker": each.speaker.name,
            "start_s": each.start_s,
            "end_s": each.end_s,
            "text": each.text,
            "words": store_words(each.words),
        }
        lines.append(source.model_copy(update=changes))
        became[source.number].append(lines[-1])
    failed = [
        FailedPart(first_line=min(numbers), last_line=max(numbers), reason=part.reason)
        for part in minutes.failed_parts
        if (numbers := _numbers(range(part.first_line, part.last_line + 1), became))
    ]
    talk_s = talk_times(line for line in lines if not line.typed)
    attendees = (e.model_copy(update={"talk_s": round(talk_s[e.id], 3)}) for e in minutes.attendees)
    return with_citations(minutes, lambda cited: _renumbered(cited, became)).model_copy(
        update={"lines": tuple(lines), "attendees": tuple(attendees), "failed_parts": tuple(failed)}
    )


def with_items(minutes: Minutes, change: Callable[[Item], Item | None]) -> Minutes:
    """Change every note, innermost first. One for which `change` returns None is left out."""

    def changed(items: Iterable[Item]) -> tuple[Item, ...]:
        inner = (
            e.model_copy(update={"points": changed(e.points), "replaces": changed(e.replaces)})
            for e in items
        )
        return tuple(filter(None, map(change, inner)))

    return minutes.model_copy(update={name: changed(getattr(minutes, name)) for name in SECTIONS})


def with_citations(minutes: Minutes, fields_of: Callable[[Citation], dict[str, object]]) -> Minutes:
    """Set fields of everything that quotes the transcript."""

    def changed(cited: C) -> C:
        return cited.model_copy(update=fields_of(cited))

    def changed_item(item: Item) -> Item:
        return changed(item).model_copy(update={"revised": item.revised and changed(item.revised)})

    highlights = tuple(map(changed, minutes.highlights))
    return with_items(minutes, changed_item).model_copy(update={"highlights": highlights})


def with_wording(
    minutes: Minutes, reword: Callable[[str], str], only: set[int] | None = None
) -> Minutes:
    """Reword the notes and their quotes. With `only`, just those that cite one of these lines."""

    def fields_of(cited: Citation) -> dict[str, object]:
        if only is not None and only.isdisjoint(cited.lines):
            return {}
        fields: dict[str, object] = {"quote": reword(cited.quote)}
        if isinstance(cited, Item):
            owners = (
                e.model_copy(update={"name": reword(e.name)}) if e.id is None else e
                for e in cited.owners
            )
            due = cited.due and reword(cited.due)
            fields |= {"text": reword(cited.text), "due": due, "owners": tuple(owners)}
        return fields

    return with_citations(minutes, fields_of)


def _renumbered(cited: Citation, became: Mapping[int, Sequence[Line]]) -> dict[str, object]:
    """If its line was divided, a quote belongs to the part that has most of its words."""
    quoted = set(word_keys(cited.quote))
    line = max(became[cited.line], key=lambda part: len(quoted.intersection(word_keys(part.text))))
    return {"line": line.number, "lines": _numbers(cited.lines, became)}


def _numbers(old: Iterable[int], became: Mapping[int, Sequence[Line]]) -> tuple[int, ...]:
    return tuple(sorted(line.number for number in old for line in became.get(number, ())))
