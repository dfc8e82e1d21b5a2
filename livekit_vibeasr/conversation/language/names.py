"""Finds names by their sound, since a recogniser spells a name by ear and in any script."""

import functools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from anyascii import anyascii

from ...core.languages import Language, plain_words
from ...core.text import UNSPACED
from .wording import Wording

SAME = 0.1
"""The distance of another spelling of the same sounds, such as "Novah" or "ノバ" for "Nova"."""

CLOSE = 0.6
"""One vowel or one related consonant apart, such as "Noba"."""

_FAR = 1.0
"""One unrelated consonant apart, such as "Nora"."""

SYLLABIC = re.compile(f"[{UNSPACED}가-힣]")

_LONGEST_UNSPACED = 8
_LONGEST_GREETING = 5
_UNSPACED = re.compile(f"[{UNSPACED}ー]")
_KATAKANA = re.compile("[ァ-ヺー]")
_VOWELS = "aeiou"
_DARK_L = "ł"
"""An "l" before a consonant is nearly a vowel, so "Nova" can be heard as "Nelver"."""
_RELATED = ("bvfp", "vw", "dt", "mn", "kg", "sj", "lr")
_SPELLINGS = (
    (r"^kn", "n"),
    (r"^wr", "r"),
    (r"ph", "f"),
    (r"gh(?![aeiou])", ""),
    (r"dzh|d?g(?=e)", "j"),
    (r"c(?=[eiy])|z", "s"),
    (r"ch|ck|c|q", "k"),
    (r"x", "ks"),
    (r"e?au|aw(?![aeiou])|ow$|oe$|ow(?![aeiou])", "o"),
    (r"(?<=[aeiou])h(?![aeiou])|(?<=[^aeiou])h", ""),
    (r"a[iy](?=[^aeiou])", "a"),
    (r"ee|ea(?!$)|ie$|ey$|y", "i"),
    (r"oo|ou|ew|ue$", "u"),
    (r"(?<=...)[eaou]r(?![aeiou])", "a"),
    (r"(?<=[aeiou])l(?=[^aeioul])", _DARK_L),
    (r"(?<=..[^aeiou])e$", ""),
    (r"(.)\1", r"\1"),
)
_SYLLABLES = (
    (r"[vwfp]", "b"),
    (f"[l{_DARK_L}]", "r"),
    (r"ji(?=[aeou])|j", "s"),
    (r"g", "k"),
    (r"d", "t"),
    (r"(?<=...)eu$|(?<=[^aeiou])eu|(?<=[bks])u|(?<=t)o(?=r|$)|(?<=..s)i$", ""),
    (r"(.)\1", r"\1"),
    (r"(?<=[aeiou])r(?=[^aeiou])", ""),
)
"""Chinese, Japanese and Korean merge these consonants in a foreign name, and add these vowels."""


@dataclass(frozen=True)
class NameMatch:
    """`wording[start:end]` sounds like a name.

    Attributes:
        inflected: It has a case ending, so it is a part of its sentence.
    """

    distance: float
    start: int
    end: int
    inflected: bool


def find_names(wording: Wording, names: Collection[str]) -> Iterator[NameMatch]:
    """Yield the best readings that do not overlap. A name may be split in two: "no va"."""
    candidates = [
        match
        for name in map(plain_words, names)
        for start in range(len(wording) if name else 0)
        for match in _readings(wording, start, name)
    ]
    candidates += [match for name in names for match in _run_into_greeting(wording, name)]
    taken: set[int] = set()
    for match in sorted(candidates, key=lambda match: (match.distance, match.start - match.end)):
        if taken.isdisjoint(span := range(match.start, match.end)):
            taken.update(span)
            yield match


def _readings(wording: Wording, start: int, name: list[str]) -> Iterator[NameMatch]:
    items, table, spelling = wording.items, wording.table, "".join(name)
    unspaced = bool(_UNSPACED.match(items[start].text))
    longest = max(len(name) + 1, _LONGEST_UNSPACED * unspaced)
    heard = ""
    for end in range(start + 1, min(start + longest, len(items)) + 1):
        last = items[end - 1].text
        heard += last
        runs_on = _splits_katakana(wording, end) and not (heard == spelling and end - start > 2)
        if runs_on or _splits_katakana(wording, start):
            continue
        # In a script without spaces, too many runs of characters sound a little like any name.
        bounded = (not start or items[start - 1].mark) and (items[end - 1].mark or not items[end:])
        broken = any(item.mark for item in items[start : end - 1])
        limit = CLOSE if end - start > len(name) and not unspaced else float("inf")
        limit = SAME if broken or (unspaced and not bounded) else limit
        for ending in ("", *table.honorifics.ending(last), *table.cases.ending(last)):
            distance = _distance(heard.removesuffix(ending), spelling)
            if distance is not None and distance <= limit:
                yield NameMatch(distance, start, end, ending in table.cases)


def _run_into_greeting(wording: Wording, name: str) -> Iterator[NameMatch]:
    """A turn's "Hey Nova" can come out as "Hainover", and "Hello Nova" as "Alone over"."""
    first, table = wording[:2].split(",.?")[0].words, wording.table
    if not first or first[0] in table.common or not first[0].isascii():
        return
    for end in range(1, len(first) + 1):
        heard = "".join(first[:end])
        for cut in range(2, min(len(heard) - 3, _LONGEST_GREETING + 1)):
            distance = _distance(heard[cut:], "".join(plain_words(name)))
            if distance is not None and distance <= CLOSE and _is_like_greeting(heard[:cut], table):
                yield NameMatch(_FAR + distance, 0, end, inflected=False)


def _is_like_greeting(heard: str, table: Language) -> bool:
    theirs = _sounds(heard, False)
    return any(_edit_cost(_sounds(each, False), theirs) <= _FAR for each in table.greetings.words)


def _splits_katakana(wording: Wording, at: int) -> bool:
    """A run of katakana is one word: "カサノバ" does not name "ノバ"."""
    pair = wording.items[max(0, at - 1) : at + 1]
    joined = len(pair) == 2 and not pair[0].mark
    hailed = joined and wording.table.hails.at_end(wording[max(0, at - 6) : at].words)
    return joined and not hailed and all(_KATAKANA.match(item.text) for item in pair)


@functools.lru_cache(maxsize=8192)
def _distance(heard: str, name: str) -> float | None:
    """Return 0 for the same spelling, more for less alike, and None for a different word."""
    if heard == name:
        return 0.0
    syllabic = [bool(SYLLABIC.search(spelling)) for spelling in (heard, name)]
    foreign = sum(syllabic) == 1 or bool(_KATAKANA.match(name))
    ours, theirs = _sounds(name, foreign), _sounds(heard, foreign)
    limit = 1.6 if len(ours) >= 6 else 1.0 if len(ours) >= 4 else 0.5
    if not (ours and theirs) or abs(len(ours) - len(theirs)) > 2:
        return None
    cost = _edit_cost(ours, theirs)
    return max(cost, SAME) if cost <= (0.5 if all(syllabic) else limit) else None


@functools.lru_cache(maxsize=8192)
def _sounds(spelling: str, foreign: bool) -> str:
    spelling = anyascii(spelling.replace("ッ", "")).lower().replace("'", "")
    for pattern, sound in _SPELLINGS + (_SYLLABLES if foreign else ()):
        spelling = re.sub(pattern, sound, spelling)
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
    return 0.5 if sound in f"{_VOWELS}h{_DARK_L}" else 1.0


def _swap_cost(our: str, their: str) -> float:
    if our == their:
        return 0.0
    return 0.5 if any(our in kin and their in kin for kin in (_VOWELS, *_RELATED)) else 1.0
