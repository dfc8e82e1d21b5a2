"""Finds the numbers that a text spells out, and gives their digits.

text2num parses them. This module adds what people do when they dictate a long number.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from text_to_num import find_numbers, text2num

from .text import tokenize

LANGUAGES = ("da", "de", "en", "es", "fr", "it", "nl", "pt")

_REPEATS = {"double": 2, "triple": 3, "treble": 3}
# These patterns read a text's shape: two characters a word, from `_TextWord.shape`.
_OH_AS_ZERO = re.compile(r"(?<=[dn])(?:[ ,]o)+(?=[ ,]d)|(?=[ ,.]o(?: o)* d|.d).[do](?: [do]){2,}")
_MIN_DICTATED = 3
"""Two numbers in a row are often separate, as in "two five dollar bills"."""
_MIN_DICTATED_WITH_COMMAS = 4
_ALSO_A_WORD = {("fr", "neuf"), ("it", "sei"), ("de", "acht"), ("nl", "acht")}
_PER = {"pour", "por", "per"}


class Edit(NamedTuple):
    """`text` takes the place of the characters from `start` to `end`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class _TextWord:
    """A word, with the methods that text2num asks of a token.

    Attributes:
        after: What comes before it: " " for a space or a hyphen, "," for a comma, or else ".".
        value: The number that it means by itself.
    """

    spelling: str
    start: int
    end: int
    after: str
    value: int | None
    starts_number: bool = False

    @property
    def is_digit(self) -> bool:
        return self.value is not None and self.value < 10

    @property
    def shape(self) -> str:
        if self.spelling in ("oh", "o"):
            return f"{self.after}o"
        return self.after + ("d" if self.is_digit else "x" if self.value is None else "n")

    def text(self) -> str:
        return self.spelling

    def nt_separated(self, previous: "_TextWord") -> bool:
        return self.starts_number or self.after != " "

    def not_a_number_part(self) -> bool:
        return not self.spelling


def find_numerals(text: str, language: str) -> Iterator[Edit]:
    """Yield the edits that write a text's cardinal and decimal numbers as digits, in order."""
    words = _words(text, language)
    if language == "en":
        words = _expand_english(words)
    words = _mark_boundaries(words)
    for run in _runs(words, _numbers(words, language)):
        first, last = words[run[0].start], words[run[-1].end - 1]
        yield Edit(first.start, last.end, "".join(number.text for number in run))


def _words(text: str, language: str) -> list[_TextWord]:
    words, end = [], 0
    for token in tokenize(text):
        between, spelling = text[end : token.start], text[token.start : token.end].lower()
        after = " " if between.isspace() or between == "-" else "," if between == ", " else "."
        words.append(_TextWord(spelling, token.start, token.end, after, _value(spelling, language)))
        end = token.end
    return words


@lru_cache(maxsize=4096)
def _value(spelling: str, language: str) -> int | None:
    if re.fullmatch("[0-9]", spelling):
        return int(spelling)
    try:
        return int(text2num(spelling, language))
    except ValueError:
        return None


def _expand_english(words: Sequence[_TextWord]) -> list[_TextWord]:
    """Read "double five", "a hundred" and "two oh seven", but not "hundreds" or "seconds"."""
    expanded: list[_TextWord] = []
    for word in words:
        before = expanded[-1].spelling if expanded and word.after == " " else ""
        if before in _REPEATS and word.shape[1] in "do":
            repeat = expanded.pop()
            word = replace(word, start=repeat.start, starts_number=True)
            word = word if word.is_digit else replace(word, spelling="zero", value=0)
            expanded += [replace(word, after=repeat.after), *[word] * (_REPEATS[before] - 1)]
        elif word.spelling.endswith("s"):
            expanded.append(replace(word, spelling="", value=None))
        else:
            is_fraction = any(e.spelling in ("half", "quarter") for e in expanded[-3:-1])
            if before == "a" and (word.value or 0) >= 100 and not is_fraction:
                expanded[-1] = replace(expanded[-1], spelling="one", value=1, starts_number=True)
            expanded.append(word)
    for match in _OH_AS_ZERO.finditer("".join(word.shape for word in expanded)):
        for index in range(match.start() // 2, match.end() // 2):
            if expanded[index].value is None:
                expanded[index] = replace(expanded[index], spelling="zero", value=0)
    return expanded


def _mark_boundaries(words: Sequence[_TextWord]) -> list[_TextWord]:
    """Keep "eight hundred five five five" from becoming 805, and "2.5 million" as it is."""
    marked = list(words)
    for index, word in enumerate(words[1:], 1):
        before, after = words[index - 1], words[index + 1 : index + 2]
        if (before.value or 0) >= 100 and word.is_digit and after and after[0].shape == " d":
            marked[index] = replace(word, starts_number=True)
        elif before.spelling[:1].isdigit() and (word.value or 0) >= 100:
            marked[index] = replace(word, spelling="", value=None)
    return marked


def _numbers(words: Sequence[_TextWord], language: str) -> list[Edit]:
    """Return each number, with the indices of its words. A lone "one" stays, as in "no one"."""
    found = [
        Edit(number.start, number.end, number.text)
        for number in find_numbers(words, language, 0)
        if not number.is_ordinal
    ]
    found += (
        Edit(index, index + 1, word.spelling)
        for index, word in enumerate(words)
        if word.is_digit and word.spelling.isdigit()
    )
    starts = {each.start for each in found if words[each.start].after != "."}

    def is_lone_word(number: Edit) -> bool:
        if len(words) == 1 or number.end - number.start > 1 or number.end in starts:
            return False
        word, before = words[number.start], words[number.start - 1]
        is_ambiguous = number.text == "1" or (language, word.spelling) in _ALSO_A_WORD
        follows = before.is_digit or (before.value is not None and word.after == " ")
        return is_ambiguous and not (follows and number.start > 0)

    def is_bare_scale(number: Edit) -> bool:
        """Such as the last word of "a few hundred", "1.5 million" and "dix pour cent"."""
        if number.end - number.start > 1 or not re.fullmatch("100+", number.text):
            return False
        is_percent = number.text == "100" and words[number.start - 1].spelling in _PER
        return language == "en" or is_percent or int(number.text) >= 10**6

    return sorted(each for each in found if not (is_lone_word(each) or is_bare_scale(each)))


def _runs(words: Sequence[_TextWord], numbers: Sequence[Edit]) -> Iterator[list[Edit]]:
    """Group the numbers that are the parts of one dictated number."""

    def adjoining(numbers: Sequence[Edit], separators: str) -> list[list[Edit]]:
        runs: list[list[Edit]] = []
        for number in numbers:
            last = runs[-1][-1] if runs else None
            touches = last and last.end == number.start and words[number.start].after in separators
            if not (last and touches and (last.text + number.text).isdigit()):
                runs.append([])
            runs[-1].append(number)
        return runs

    for listed in adjoining(numbers, " ,"):
        spoken = words[listed[0].start : listed[-1].end]
        if len(spoken) >= _MIN_DICTATED_WITH_COMMAS and all(word.is_digit for word in spoken):
            yield listed
            continue
        for run in adjoining(listed, " "):
            # text2num reads "zero seven" as one number, but it was dictated as two.
            count = sum(1 + len(each.text[:-1]) - len(each.text[:-1].lstrip("0")) for each in run)
            is_repeat = words[run[0].start].start == words[run[-1].end - 1].start
            # Three longer numbers are often a date or a list, as in "ten fifteen twenty minutes".
            num_long = sum(len(each.text.lstrip("0")) > 1 for each in run)
            least = _MIN_DICTATED + (num_long > 1)
            yield from [run] if count >= least or is_repeat else ([each] for each in run)
