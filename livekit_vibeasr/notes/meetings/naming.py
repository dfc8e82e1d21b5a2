"""Decides which words are a person's name, and so are erased from other people's lines."""

import re
from collections.abc import Iterable, Iterator

from ...core.text import HANGUL, UNSPACED, find_phrase, loose_keys

_NO_NAMES = frozenset(
    "admin agent assistant caller client conference customer dr guest host jr meeting moderator "
    "mr mrs ms prof room speaker sr support team the unknown user".split()
)


def forms_of(name: str) -> Iterator[str]:
    """Yield the name, and the first and last names by which people are called."""
    if re.search(r"\(S\d+\)$|^S\d+$", name):  # A voice is named after its microphone.
        return
    yield (name := re.sub(r" \(\d+\)$", "", name))
    if re.fullmatch(f"[{UNSPACED}{HANGUL}]{{3,4}}", name):  # The family's name comes first.
        yield name[-2:]
        yield from [name[:2]] if len(name) == 4 else []
    elif words := [word for word in re.sub(r"\(.*\)", "", name).split() if _can_be_a_name(word)]:
        yield "".join(words)
        yield from (word for word in (words[0], words[-1]) if not any(map(str.isdigit, word)))


def split_names(theirs: Iterable[str], others: Iterable[str]) -> tuple[set[str], set[str]]:
    """Return the names that are theirs alone, and those that are part of someone else's too."""
    taken = list(map(loose_keys, others))
    names = set(filter(_can_be_a_name, theirs))
    shared = {
        name
        for name in names
        if any(find_phrase(loose_keys(name), other) is not None for other in taken)
    }
    return names - shared, shared


def _can_be_a_name(text: str) -> bool:
    """An identity such as "7", or a name such as "Guest", would take ordinary words with it."""
    letters = "".join(loose_keys(text))
    return len(letters) >= (7 if letters.isdigit() else 2) and letters not in _NO_NAMES
