"""Adds to each word of a turn what the English rules need: its stem and its punctuation."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from ...core.text import tokenize

_MARKS = (
    ("?", re.compile(r"[?؟]")),
    (",", re.compile(r"\.\.|[,;:—–、،]|\s-|-\s|-$")),
    (".", re.compile(r"[.!。]")),
)
_WITH_APOSTROPHE = {
    word.replace("'", ""): word
    for word in """what's who's how's where's when's that's there's it's he's she's let's i'm i've
    you're they're don't doesn't didn't isn't wasn't aren't can't couldn't won't wouldn't shouldn't
    hasn't haven't y'all""".split()
}
_CONTRACTION = re.compile(r"(n't|'(s|m|d|ll|re|ve))$")
_IRREGULAR_HEADS = {"can't": "can", "cannot": "can", "won't": "will", "y'all": "y'all"}


@dataclass(frozen=True)
class EnglishWord:
    """One word, or one ideograph.

    Attributes:
        text: In lower case, without accents.
        head: Without its contraction: "what" for "what's", "do" for "don't".
        mark: The punctuation after it: "?", "." for a full stop, "," for a lesser one, or "".
    """

    text: str
    head: str
    mark: str
    capitalised: bool

    @property
    def ends_sentence(self) -> bool:
        return self.mark in ("?", ".")


Words = Sequence[EnglishWord]


def split(text: str) -> list[EnglishWord]:
    letters = unicodedata.normalize("NFKD", text.replace("’", "'"))
    plain = "".join(c for c in letters if not unicodedata.combining(c))
    tokens = tokenize(plain)
    next_starts = [token.start for token in tokens[1:]] + [len(plain)]
    return [
        _word(plain[token.start : token.end], plain[token.end : next_start])
        for token, next_start in zip(tokens, next_starts, strict=False)
    ]


def joined(words: Words) -> str:
    return " ".join(word.text for word in words)


def first_sentence(words: Words) -> Words:
    return words[: next((n + 1 for n, word in enumerate(words) if word.ends_sentence), len(words))]


def last_sentence(words: Words) -> Words:
    return words[max((n + 1 for n, w in enumerate(words[:-1]) if w.ends_sentence), default=0) :]


def _word(spelling: str, gap: str) -> EnglishWord:
    text = _WITH_APOSTROPHE.get(spelling.casefold(), spelling.casefold())
    head = _IRREGULAR_HEADS.get(text) or _CONTRACTION.sub("", text)
    if head == text and text not in _IRREGULAR_HEADS:
        text = head = text.replace("'", "")
    mark = next((mark for mark, pattern in _MARKS if pattern.search(gap)), "")
    return EnglishWord(text, head, mark, spelling[0].isupper())
