"""Finds the name of someone who was erased in other people's words, without holding that name.

The others' audio still says it, so a later pass would write it again. The journal therefore keeps
salted digests of the name, which tell no more than that audio does.
"""

import hashlib
import re
import secrets
from collections.abc import Iterable, Sequence
from functools import partial

from ...core.numerals import Edit
from ...core.rewrite import edit_text, edit_utterance
from ...core.text import TextToken, ends_sentence, loose_tokens
from ...core.transcript import Utterance
from .schema import Erased

MARK = "[erased]"

SENTENCE_OPENERS = frozenset("an can da de do du el go he la le ma my no so to".split())
"""Names that start many sentences, so that a capital there says nothing."""
_BEFORE_A_SENTENCE = re.compile(r"(?:^|(?<!\b[DM][rs])(?<!Mrs)(?<!Prof)[.?!] )[\"“‘(¿¡]*$")
_AFTER_A_VERB = re.compile(r"(?i) (?:i|you|he|she|it|we|they|them|the|that|this|a|my|our|your)\b")
_NEGATION = re.compile(r"['’]t\b")


def record_of(names: Iterable[Sequence[str]], words: Iterable[Sequence[str]] = ()) -> Erased:
    """Each name is given as its `loose_keys`. `words` are the ones that are ordinary words too."""
    salt, names = secrets.token_hex(16), list(names)
    return Erased(
        salt=salt,
        digests=tuple(sorted(_digest(salt, name) for name in names)),
        also_words=tuple(sorted(_digest(salt, word) for word in words)),
        max_words=max(map(len, names), default=0),
    )


def erase_in_text(record: Erased, text: str) -> str:
    return edit_text(text, _find(record, text))


def erase_in_line(records: Iterable[Erased], line: Utterance) -> Utterance:
    for record in records:
        line = edit_utterance(line, partial(_find, record))
    return line


def _find(record: Erased, text: str) -> list[Edit]:
    words, edits, at = loose_tokens(text), [], 0
    while at < len(words):
        runs = (words[at : at + length] for length in range(record.max_words, 0, -1))
        name = next((run for run in runs if _is_name(record, run, text)), [])
        if name:
            edits.append(Edit(name[0].start, name[-1].end, MARK))
        at += len(name) or 1
    return edits


def _is_name(record: Erased, words: Sequence[TextToken], text: str) -> bool:
    digest = _digest(record.salt, [word.key for word in words])
    if digest not in record.digests:
        return False
    return not (digest in record.also_words and _reads_as_a_word(words[0], text))


def _reads_as_a_word(word: TextToken, text: str) -> bool:
    """Whether a name that is also a word is that word here, as in "Mark the date" and "a mark"."""
    before, after = text[: word.start], text[word.end :]
    is_prose = " " in text or ends_sentence(text)
    if not is_prose or "@" in before[-1:] + after[:1]:  # Ids and addresses have no capitals.
        return False
    if text[word.start].islower() or _NEGATION.match(after):
        return True
    is_first = _BEFORE_A_SENTENCE.search(before)
    return bool(is_first and (word.key in SENTENCE_OPENERS or _AFTER_A_VERB.match(after)))


def _digest(salt: str, keys: Sequence[str]) -> str:
    return hashlib.sha256(" ".join([salt, *keys]).encode()).hexdigest()[:32]
