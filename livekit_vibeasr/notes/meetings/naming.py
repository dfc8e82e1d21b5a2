"""Decides which words are a person's name, and so are erased from other people's lines."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ...core.text import HANGUL, UNSPACED, find_phrase, loose_keys, loose_tokens
from ..store.erased import SENTENCE_OPENERS

_NO_NAMES = frozenset(
    """admin agent assistant caller candidate client conference customer doctor dr guest host info
    interviewer ipad iphone jr laptop me meeting moderator mr mrs ms patient phd phone presenter
    prof room speaker sr student support teacher team test the unknown user""".split()
)
_ALSO_WORDS = SENTENCE_OPENERS | frozenset(
    """art baker ball banks bell best bill bird black bob book brown case cash chance chase close
    cook cross dawn day don drew early faith field ford frank free gene good grace grant gray green
    guy hall hand hill hope house hunt jack joy just key king lane law little long love low man
    mark max may miles min page park pat person post power price ray read rice rich rob rose sales
    short small song still stone street strong sue summer sun van wall ward way weeks west white
    will winter wise won wood young""".split()
)
"""Names that are ordinary words in any meeting."""
_BESIDE_THE_NAME = re.compile(r"\(.*\)|\[.*\]|(?:\||\s[-–—/@]\s|\sfrom\s|['’]s\s).*")
"""As in "Ana (she/her)", "Ana | Acme" and "Ana's laptop"."""


def forms_of(name: str) -> Iterator[str]:
    """Yield the name, and the parts of it by which people are called."""
    if re.search(r"\(S\d+\)$|^S\d+$", name):  # A voice is named after its microphone.
        return
    yield (name := re.sub(r" \(\d+\)$", "", name))
    if re.fullmatch(f"[{UNSPACED}{HANGUL}]{{3,4}}", name):  # The family's name comes first.
        yield name[-2:]
        yield from [name[:2]] if len(name) == 4 else []
    elif words := list(filter(_can_be_a_name, _words_of(name))):
        yield "".join(words)
        middle = (word for word in words[1:-1] if not word.islower())  # Not the "de" or the "van".
        parts = words[0], *middle, words[-1]
        yield from (part for part in parts if not any(map(str.isdigit, part)))


def _words_of(name: str) -> list[str]:
    if address := re.fullmatch(r"(\S+)@\S+", name):
        return re.split(r"[._]", address[1])
    return re.findall(r"[^\s,]+", _BESIDE_THE_NAME.sub(" ", name))


def ordinary_words(names: Iterable[str], spoken: Iterable[str]) -> set[str]:
    """Return the names that are words too: known ones, and those that a meeting uses as words.

    A model may miss a name's capital now and then, or write no capitals at all.
    """
    counts = Counter(
        (word.key, text[word.start].islower())
        for text in spoken
        if not text.islower()
        for word in loose_tokens(text)
    )
    keys = {name: " ".join(loose_keys(name)) for name in names}
    return {
        name
        for name, key in keys.items()
        if key in _ALSO_WORDS or counts[key, True] > max(1, counts[key, False])
    }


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
