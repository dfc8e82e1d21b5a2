"""Some words of a turn, with their punctuation and the table of their language."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from ...core.languages import Language, Phrases, language_of, plain_words
from ...core.text import UNSPACED, tokenize

_MARKS = (
    ("?", re.compile(r"[?？؟]")),
    (",", re.compile(r"\.\.|[,，;；:：…—–、،¿¡]|\s-|-\s|-$")),
    (".", re.compile(r"[.!。！]")),
)
_OPENING_QUOTE = re.compile(r"(?:[「『„]|«\s?|[\"“‘'])$")
_SPACE_AS_COMMA = re.compile(rf"(?<=[{UNSPACED}ー]) +(?=[{UNSPACED}])")


@dataclass(frozen=True)
class MarkedWord:
    """One word, or one character of a script without spaces.

    Attributes:
        mark: The punctuation after it: "?", "." for a full stop, "," for a lesser one, or "".
        quoted: A quotation opens with it.
    """

    text: str
    mark: str
    capitalised: bool
    quoted: bool


@dataclass(frozen=True)
class Wording:
    """A run of words. It can be sliced, and is false when empty."""

    items: tuple[MarkedWord, ...]
    table: Language

    @classmethod
    def of(cls, text: str, names: Iterable[str] = (), language: str | None = None) -> Self:
        """`names` say nothing about the language, though "nova" is a Portuguese word."""
        text = _SPACE_AS_COMMA.sub(",", text)
        tokens = tokenize(text)
        items = []
        for n, token in enumerate(tokens):
            gap = text[token.end : tokens[n + 1].start if n + 1 < len(tokens) else None]
            mark = next((mark for mark, pattern in _MARKS if pattern.search(gap)), "")
            quoted = n > 0 and bool(_OPENING_QUOTE.search(text[tokens[n - 1].end : token.start]))
            spellings = re.split("['’]", text[token.start : token.end])
            for place, spelling in enumerate(spellings, start=1):
                own_mark = mark if place == len(spellings) else ""
                key = "".join(plain_words(spelling))
                items.append(MarkedWord(key, own_mark, spelling[0].isupper(), quoted))
        named = plain_words(" ".join(names))
        table = language_of([item.text for item in items if item.text not in named], language)
        return cls(tuple(items), table)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, span: slice) -> Self:
        return replace(self, items=self.items[span])

    @property
    def words(self) -> list[str]:
        return [item.text for item in self.items]

    @property
    def mark(self) -> str:
        """The punctuation at its end."""
        return self.items[-1].mark if self.items else ""

    def split(self, marks: str = ".?") -> list[Self]:
        """Return the sentences, or with a comma among `marks` the clauses. There is always one."""
        ends = [n + 1 for n, item in enumerate(self.items[:-1]) if item.mark and item.mark in marks]
        return [self[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]

    def after(self, phrases: Phrases) -> Self:
        """Return what follows the entries that open it."""
        return self[len(self) - len(phrases.strip(self.words)) :]

    def opens_request(self) -> bool:
        """Whether a question or a command starts here, perhaps after a word such as "so"."""
        rest = self.after(self.table.lead_ins)
        return any(
            0 < self.table.requests.at_start(words) >= self.table.after_mention.at_start(words)
            for words in (self.words, rest.words)
        )

    def asks(self) -> bool:
        """Whether it has a question mark, a word such as "please", or a request's ending."""
        asked = any(item.mark == "?" for item in self.items)
        words = self.words
        return asked or self.table.asking.within(words) or self.table.asking_last.at_end(words) > 0

    def is_request(self) -> bool:
        return self.opens_request() or self.asks()
