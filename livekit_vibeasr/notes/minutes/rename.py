"""Gives speakers new names in finished minutes."""

import re
from collections.abc import Callable, Mapping

from ...core.exports import one_line
from ...core.text import UNSPACED
from .model import SECTIONS, Item, Minutes, Owner


def rename_speakers(minutes: Minutes, names: Mapping[str, str]) -> Minutes:
    """Rename people in the attendees, the transcript, the owners and the LLM's sentences.

    What was spoken, and so every quote, stays as it is. Two speakers who are given one name
    keep their ids and are shown as one person.

    Args:
        names: New names, each under a speaker's id or present name.

    Raises:
        ValueError: There is no such speaker, or a new name is empty.
    """
    new = {each.id: each.name for each in minutes.attendees}
    for old, name in names.items():
        if not one_line(name):
            raise ValueError(f"the new name for {old!r} is empty")
        new |= dict.fromkeys(_ids_of(minutes, old), one_line(name))
    reword = _replacer({each.name: new[each.id] for each in minutes.attendees})

    def renamed(item: Item) -> Item:
        return item.model_copy(
            update={
                "text": reword(item.text),
                "owners": tuple(Owner(name=new[e.id], id=e.id) if e.id else e for e in item.owners),
                "points": tuple(map(renamed, item.points)),
                "replaces": tuple(map(renamed, item.replaces)),
            }
        )

    return minutes.model_copy(
        update={
            "attendees": tuple(e.model_copy(update={"name": new[e.id]}) for e in minutes.attendees),
            "lines": tuple(
                line.model_copy(update={"speaker": new[line.speaker_id]}) for line in minutes.lines
            ),
            **{section: tuple(map(renamed, getattr(minutes, section))) for section in SECTIONS},
        }
    )


def _ids_of(minutes: Minutes, speaker: str) -> list[str]:
    ids = [each.id for each in minutes.attendees if each.id == speaker]
    ids = ids or [each.id for each in minutes.attendees if each.name == one_line(speaker)]
    if not ids:
        known = ", ".join(repr(each.name) for each in minutes.attendees) or "nobody"
        raise ValueError(f"no speaker is called {speaker!r}: this meeting has {known}")
    return ids


def _replacer(names: Mapping[str, str]) -> Callable[[str], str]:
    """One pass, longest name first, so that names can be swapped and "Ana" spares "Ana Lee"."""
    letter = rf"[^\W{UNSPACED}]"
    inside_a_word = rf"(?<={letter})(?={letter})"
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(rf"(?!{inside_a_word})(?:{choices})(?!{inside_a_word})")
    return lambda text: pattern.sub(lambda match: names[match[0]], text)
