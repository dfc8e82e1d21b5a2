"""How alike two spellings sound, since a recogniser spells a name by ear."""

import functools
import re

SAME = 0.1
"""Another spelling of the same sounds, such as "Novah" for "Nova"."""

CLOSE = 0.6
"""One vowel or one related consonant apart, such as "Noba"."""

_VOWELS = "aeiou"
_RELATED = ("bvfp", "vw", "dt", "mn", "kg", "sj", "lr")
_SPELLINGS = [
    (re.compile(pattern), sound)
    for pattern, sound in (
        (r"^kn", "n"),
        (r"^wr", "r"),
        (r"ph", "f"),
        (r"gh(?![aeiou])", ""),
        (r"c(?=[eiy])|z", "s"),
        (r"ch|ck|c|q", "k"),
        (r"x", "ks"),
        (r"d?g(?=e)", "j"),
        (r"e?au|aw(?![aeiou])|ow$|oe$|ow(?![aeiou])", "o"),
        (r"(?<=[aeiou])h(?![aeiou])|(?<=[^aeiou])h", ""),
        (r"a[iy](?=[^aeiou])", "a"),
        (r"ee|ea(?!$)|ie$|ey$|y", "i"),
        (r"oo|ou|ew|ue$", "u"),
        (r"(?<=...)[eaou]r$", "a"),
        (r"(?<=..[^aeiou])e$", ""),
        (r"(.)\1", r"\1"),
    )
]


@functools.lru_cache(maxsize=8192)
def distance(heard: str, name: str) -> float | None:
    """Return 0 for the same spelling, more for less alike, and None for a different word."""
    if heard == name:
        return 0.0
    ours, theirs = _sounds(name), _sounds(heard)
    limit = 1.6 if len(ours) >= 6 else 1.0 if len(ours) >= 4 else 0.5
    if abs(len(ours) - len(theirs)) > 2 or not name.isascii():
        return None
    cost = _edit_cost(ours, theirs)
    return max(cost, SAME) if cost <= limit else None


@functools.lru_cache(maxsize=8192)
def _sounds(spelling: str) -> str:
    for pattern, sound in _SPELLINGS:
        spelling = pattern.sub(sound, spelling)
    return spelling


def _edit_cost(ours: str, theirs: str) -> float:
    row = [0.0]
    for sound in theirs:
        row.append(row[-1] + _weight(sound))
    for our in ours:
        above, row = row, [row[0] + _weight(our)]
        for n, their in enumerate(theirs):
            swapped = above[n] + _swap_cost(our, their)
            row.append(min(swapped, above[n + 1] + _weight(our), row[n] + _weight(their)))
    return row[-1]


def _weight(sound: str) -> float:
    return 0.5 if sound in _VOWELS or sound == "h" else 1.0


def _swap_cost(our: str, their: str) -> float:
    if our == their:
        return 0.0
    return 0.5 if any(our in kin and their in kin for kin in (_VOWELS, *_RELATED)) else 1.0
