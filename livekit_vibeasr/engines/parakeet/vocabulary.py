"""Parakeet's tokens: which of them a language may use, and the words they spell."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from ...core.protocol import Word

_LANGUAGES_BY_SCRIPT = {
    "LATIN": "cs da de en es et fi fr hr hu it lt lv mt nl pl pt ro sk sl sv",
    "CYRILLIC": "bg ru uk",
    "GREEK": "el",
}
SCRIPTS = {
    language: script
    for script, languages in _LANGUAGES_BY_SCRIPT.items()
    for language in languages.split()
}
_WORD_START = "▁"


@dataclass(frozen=True)
class TimedToken:
    """`start` and `end` are sample offsets."""

    id: int
    start: int
    end: int


class ParakeetVocabulary:
    """The text of each token. Special tokens have none."""

    def __init__(self, pieces: Sequence[str]) -> None:
        self._pieces = [
            "" if piece.startswith("<") and piece.endswith(">") else piece for piece in pieces
        ]

    def foreign_tokens(self, script: str) -> list[int]:
        """Return the tokens with letters of another script.

        Latin is always allowed, since every language borrows names written in it.
        """
        return [
            token
            for token, piece in enumerate(self._pieces)
            if any(
                char.isalpha() and not unicodedata.name(char, "").startswith((script, "LATIN"))
                for char in piece
            )
        ]

    def to_words(self, tokens: Sequence[TimedToken]) -> list[Word]:
        groups: list[list[TimedToken]] = []
        for token in tokens:
            if not groups or self._pieces[token.id].startswith(_WORD_START):
                groups.append([])
            groups[-1].append(token)
        words = []
        for group in groups:
            text = "".join(self._pieces[token.id] for token in group).replace(_WORD_START, "")
            # Punctuation is often written well into the pause that follows its word.
            spoken = [token for token in group if any(map(str.isalnum, self._pieces[token.id]))]
            if text:
                words.append(Word(text=text, start=group[0].start, end=(spoken or group)[-1].end))
        return words
