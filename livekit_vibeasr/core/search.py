"""Prepares text and queries for a full-text index in SQLite (FTS5), in any script.

Create the table with `tokenize="{TOKENIZER}"`, index `index_text(text)`, and MATCH against
`query_terms(query)` joined with AND or OR.
"""

import re
from itertools import groupby, pairwise

from .text import HANGUL, UNSPACED, fold, word_keys

TOKENIZER = "porter unicode61 remove_diacritics 2"
"""Ignores accents, and reduces English words to their stems."""

_MAX_TERMS = 32
_CHARACTER = re.compile(f"[{UNSPACED}]")
_HANGUL = re.compile(f"[{HANGUL}]+")
_MIN_STEM = 5


def index_text(text: str) -> str:
    """Return the words with spaces between them. Each Chinese or Japanese character is a word."""
    return " ".join(word_keys(fold(text)))


def query_terms(query: str) -> list[str]:
    """Return an FTS5 expression for each word. Nothing in the query can act as an operator.

    Unspaced text does not show where its words end, so each pair of characters is a term.
    """
    terms = []
    for piece in map(fold, re.split(r"[\s，、；。？！]+", query)):
        for unspaced, group in groupby(word_keys(piece), lambda key: bool(_CHARACTER.match(key))):
            keys = list(group)
            if unspaced:
                terms += [f'"{a} {b}"' for a, b in pairwise(keys)] or [f'"{keys[0]}"']
            else:
                terms += [_inflections(key.removesuffix("'s")) for key in keys]
    return list(dict.fromkeys(terms))[:_MAX_TERMS]


def _inflections(word: str) -> str:
    """Outside English, a word's forms are taken to differ in their last letters."""
    if _HANGUL.fullmatch(word):
        return f'"{word[: max(2, len(word) - 1)]}"*'
    if len(word) < _MIN_STEM or not word.isalpha():
        return f'"{word}"'
    return f'("{word}" OR "{word[: max(_MIN_STEM, len(word) - 2)]}"*)'
