"""Splits text into words and sentences, in scripts with and without spaces."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

UNSPACED = "\u0e00-\u0eff\u3041-\u3096\u30a1-\u30fa\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
"""Thai, Lao, kana and Chinese characters, for a character class. Each counts as a word."""

SENTENCE_END = re.compile(r"[.!?]+[\"”’)]*(?=\s|$)|[。！？]+[”」）]*")
"""The punctuation that ends a sentence, with any closing quote or bracket."""

# Accents and Indic vowel signs belong to their word. So do the marks in "can't" and "1.5".
_LETTER = rf"(?:[^\W_{UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])"
_WORD = re.compile(rf"[{UNSPACED}]|{_LETTER}+(?:(?:['’]|(?<=\d)[.,](?=\d)){_LETTER}+)*")

# Korean joins particles to a word, so a loose match takes its syllables one by one.
HANGUL = "\uac00-\ud7a3"
_LOOSE_WORD = re.compile(rf"[{UNSPACED}{HANGUL}]|(?:(?![{HANGUL}]){_LETTER})+")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0655]")
_LOOK_ALIKES = str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ı": "i"})


class TextToken(NamedTuple):
    """The word at `text[start:end]`. Its `key` is for comparing: it ignores case and width."""

    key: str
    start: int
    end: int


def tokenize(text: str) -> list[TextToken]:
    return [
        TextToken(unicodedata.normalize("NFKC", word[0]).casefold().replace("’", "'"), *word.span())
        for word in _WORD.finditer(text)
    ]


def word_keys(text: str) -> list[str]:
    return [token.key for token in tokenize(text)]


def loose_tokens(text: str) -> list[TextToken]:
    """Split text for finding a word as a person types it: "jose" is in "José's"."""
    return [TextToken(fold(word[0]), *word.span()) for word in _LOOSE_WORD.finditer(text)]


def loose_keys(text: str) -> list[str]:
    return [token.key for token in loose_tokens(text)]


def fold(text: str) -> str:
    """Return the text without capitals or accents."""
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_LOOK_ALIKES)


def find_phrase(phrase: Sequence[str], within: Sequence[str]) -> int | None:
    """Return the index in a list of word keys at which the whole phrase first occurs."""
    haystack = f"\0{chr(0).join(within)}\0"
    at = haystack.find(f"\0{chr(0).join(phrase)}\0")
    return haystack.count("\0", 0, at) if phrase and at >= 0 else None


def estimate_tokens(text: str) -> int:
    """An LLM's tokens: on the high side for English and Chinese, and more so for other scripts."""
    return len(text.encode(errors="replace")) // 3 + 1


def ends_sentence(text: str) -> bool:
    """Whether the last character, apart from spaces, is a full stop, "?" or "!"."""
    return text.rstrip().endswith(tuple(".?!。？！"))
