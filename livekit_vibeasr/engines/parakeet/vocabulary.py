"""Parakeet's tokens: which of them a language may use, and the words they spell."""

import math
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
    probability: float = 1.0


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

    def can_spell(self, tokens: Sequence[int]) -> bool:
        """Whether some text's tokens are all plain ones. An unknown letter gives a special one."""
        return all(token < len(self._pieces) and self._pieces[token] for token in tokens)

    def starts_word(self, token: int) -> bool:
        return self._pieces[token].startswith(_WORD_START)

    def group(self, tokens: Sequence[TimedToken]) -> list[list[TimedToken]]:
        """Return the tokens of each word, with its punctuation."""
        groups: list[list[TimedToken]] = []
        for token in tokens:
            if not groups or self.starts_word(token.id):
                groups.append([])
            groups[-1].append(token)
        return groups

    def to_words(self, tokens: Sequence[TimedToken]) -> list[Word]:
        words = []
        for group in self.group(tokens):
            text = "".join(self._pieces[token.id] for token in group).replace(_WORD_START, "")
            # Punctuation is often written well into the pause that follows its word.
            spoken = [token for token in group if any(map(str.isalnum, self._pieces[token.id]))]
            # A mark that comes first belongs to a word of the audio before, which is settled.
            if text and (spoken or self.starts_word(group[0].id)):
                end = (spoken or group)[-1].end
                confidence = round(math.prod(token.probability for token in spoken or group), 3)
                words.append(Word(text=text, start=group[0].start, end=end, confidence=confidence))
        return words
