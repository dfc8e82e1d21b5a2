"""Compares wording, ignoring case, width and punctuation, in scripts with and without spaces."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

UNSPACED = "\u0e00-\u0eff\u3041-\u3096\u30a1-\u30fa\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
"""Thai, Lao, kana and Chinese characters, for a character class. Each counts as a word."""

SENTENCE_END = re.compile(r"[.!?]+[\"”’)]*(?=\s|$)|[。！？]+[”」）]*")

# Accents and Indic vowel signs belong to their word. So do the marks in "can't" and "1.5".
_LETTER = rf"(?:[^\W_{UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])"
_WORD = re.compile(rf"[{UNSPACED}]|{_LETTER}+(?:(?:['’]|(?<=\d)[.,](?=\d)){_LETTER}+)*")
_UNSPACED = re.compile(f"[{UNSPACED}]")

_FILLERS = frozenset(
    """a about all also am an and are as at be but by can could did do does for from good got great
    had has have he her here him his hmm how i i'd i'll i'm i've if in is it it's its just know let
    let's like me mean mhm mm my no not of oh ok okay on or our really right she should so sounds
    sure thank thanks that that's the their them then there there's they think this to uh um us
    very was we we'll we're well were what when which who will with would yeah yep yes you you're
    your 的 了 是 我 你 他 她 它 们 这 那 个 就 也 都 和 吧 吗 呢 啊 嗯 哦 呃 好 对 行 可 以 然 后
    觉 得 有 在 不 没 么 什 样 谢""".split()
)


class Word(NamedTuple):
    key: str
    start: int
    end: int


def split(text: str) -> list[Word]:
    return [
        Word(unicodedata.normalize("NFKC", word[0]).casefold().replace("’", "'"), *word.span())
        for word in _WORD.finditer(text)
    ]


def keys(text: str) -> list[str]:
    return [word.key for word in split(text)]


def find(phrase: Sequence[str], within: Sequence[str]) -> int | None:
    """Return the index at which the whole phrase first occurs."""
    haystack = f"\0{chr(0).join(within)}\0"
    at = haystack.find(f"\0{chr(0).join(phrase)}\0")
    return haystack.count("\0", 0, at) if phrase and at >= 0 else None


def has_content(phrase: Sequence[str]) -> bool:
    return not _FILLERS.issuperset(phrase)


def is_evidence(phrase: Sequence[str]) -> bool:
    """Three words, or four characters of Chinese, that are not all filler."""
    length = sum(0.75 if _UNSPACED.match(key) else 1 for key in phrase)
    return length >= 3 and has_content(phrase)
