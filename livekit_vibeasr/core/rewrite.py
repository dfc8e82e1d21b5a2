"""Rewrites what a model wrote: the user's replacements, and numbers as digits."""

import itertools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from .numerals import LANGUAGES, Edit, find_numerals
from .text import UNSPACED
from .transcript import TimedWord, Utterance

MAX_REPLACEMENTS = 1000
MAX_REPLACEMENT_CHARS = 200

Replacements = tuple[tuple[str, str], ...]

_LETTER = rf"[^\W{UNSPACED}]"
_BETWEEN_WORDS = re.compile(rf"\s+|(?<=\w)-(?=\w)|(?<=[{UNSPACED}])|(?=[{UNSPACED}])")


def tidy_replacements(replacements: Mapping[str, str]) -> Replacements:
    """Check what a user gave as `replace`, and drop stray white space."""
    if not isinstance(replacements, Mapping) or not all(
        isinstance(text, str) for pair in replacements.items() for text in pair
    ):
        raise TypeError('replace maps text to text, as in {"Cuba flow": "Kubeflow"}')
    pairs = tuple((" ".join(k.split()), " ".join(v.split())) for k, v in replacements.items())
    if len(pairs) > MAX_REPLACEMENTS or not all(
        0 < len(text) <= MAX_REPLACEMENT_CHARS and not re.search("[\ud800-\udfff]", text)
        for pair in pairs
        for text in pair
    ):
        raise ValueError(
            f"replace takes at most {MAX_REPLACEMENTS} pairs, each side of 1 to "
            f"{MAX_REPLACEMENT_CHARS} characters in valid Unicode"
        )
    return pairs


@dataclass(frozen=True)
class Rewriter:
    """Rewrites utterances in one pass, so that no rule reads what another has written.

    Attributes:
        replacements: Phrases, and what to write for each. The longest match wins.
        numerals: Write the numbers of `language` as digits, except within a replaced phrase.
    """

    replacements: Replacements = ()
    numerals: bool = False
    language: str | None = None

    def __post_init__(self) -> None:
        if self.numerals and self._base_language not in LANGUAGES:
            raise ValueError(f"numerals=True needs one of these languages: {', '.join(LANGUAGES)}")

    def apply(self, utterance: Utterance) -> Utterance:
        """Return the utterance with its text and its timed words rewritten alike."""
        return edit_utterance(utterance, self._edits)

    def apply_to_text(self, text: str) -> str:
        return edit_text(text, self._edits(text))

    @property
    def _base_language(self) -> str:
        return (self.language or "").partition("-")[0]

    def _edits(self, text: str) -> list[Edit]:
        edits = []
        if self.replacements:
            pattern, written = _compile(self.replacements)
            edits = [Edit(*m.span(), written[m.lastindex or 0]) for m in pattern.finditer(text)]
        if self.numerals:
            blanks = [Edit(start, end, "x" * (end - start)) for start, end, _ in edits]
            edits += find_numerals(edit_text(text, blanks), self._base_language)
        return sorted(edits)


def edit_utterance(utterance: Utterance, find: Callable[[str], Sequence[Edit]]) -> Utterance:
    """Make the edits that `find` returns for a text, in an utterance's text and in its words."""
    if not (edits := find(utterance.text)):
        return utterance
    word_edits = find(" ".join(word.text for word in utterance.words))
    words = tuple(_edit_words(utterance.words, word_edits))
    return replace(utterance, text=edit_text(utterance.text, edits), words=words)


@lru_cache(maxsize=16)
def _compile(replacements: Replacements) -> tuple[re.Pattern[str], list[str]]:
    """Return one pattern with a group for each phrase, and what to write for each group."""
    pairs = sorted(replacements, key=lambda pair: -len(pair[0]))
    groups = "|".join(f"{_phrase_pattern(phrase)}()" for phrase, _ in pairs)
    # A match neither starts nor ends inside a word, but "'s" may follow it.
    start = rf"(?!(?<={_LETTER}){_LETTER})(?<!{_LETTER}['’])"
    end = rf"(?!(?<={_LETTER})(?:['’](?!s\b))?{_LETTER})"
    return re.compile(f"{start}(?:{groups}){end}", re.I), ["", *(new for _, new in pairs)]


def _phrase_pattern(phrase: str) -> str:
    """Models differ in their spaces, hyphens and apostrophes, so any of each will match."""
    parts = [re.sub("['’]", "['’]", re.escape(p)) for p in _BETWEEN_WORDS.split(phrase) if p]
    between = rf"(?:[\s-]+|(?<=[{UNSPACED}])|(?=[{UNSPACED}]))"
    return between.join(parts)


def edit_text(text: str, edits: Sequence[Edit], offset: int = 0) -> str:
    """Apply edits in order. `offset` is the position of the text's first character."""
    parts: list[str] = []
    done = 0
    for start, end, new in edits:
        parts += text[done : start - offset], new
        done = end - offset
    return "".join([*parts, text[done:]])


def _edit_words(words: Sequence[TimedWord], edits: Sequence[Edit]) -> Iterator[TimedWord]:
    """Apply edits whose positions are in the words joined by spaces."""
    starts = [0, *itertools.accumulate(len(word.text) + 1 for word in words)]
    first = 0
    while first < len(words):
        own: list[Edit] = []
        stop = first + 1
        for edit in edits[bisect_left(edits, starts[first], key=lambda edit: edit.start) :]:
            if edit.start >= starts[stop]:
                break
            own.append(edit)
            stop = bisect_right(starts, edit.end - 1)
        spoken = words[first:stop]
        text = edit_text(" ".join(word.text for word in spoken), own, starts[first])
        yield from _retime(spoken, text.split()) if own else spoken
        first = stop


def _retime(spoken: Sequence[TimedWord], texts: Sequence[str]) -> Iterator[TimedWord]:
    """New words keep the times of as many old ones, or else share their time equally."""
    if len(texts) == len(spoken):
        yield from (replace(word, text=text) for word, text in zip(spoken, texts, strict=True))
        return
    start_s, end_s = spoken[0].start_s, spoken[-1].end_s
    edges = [*(start_s + (end_s - start_s) * n / len(texts) for n in range(len(texts))), end_s]
    # A number is wrong if any of its digits is.
    confidence = min(
        (word.confidence for word in spoken if word.confidence is not None), default=None
    )
    for text, (start_s, end_s) in zip(texts, itertools.pairwise(edges), strict=True):
        yield TimedWord(text, start_s, end_s, confidence)
