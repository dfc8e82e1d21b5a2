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
from ...core.text import TextToken, loose_tokens
from ...core.transcript import Utterance
from .schema import Erased

MARK = "[erased]"

_ALSO_WORDS = frozenset(
    """an art bill bob brown chase dawn day do don drew faith frank go grace grant green he hope
    jack joy king lane long mark max may page pat price ray rich rob rose so sue white will
    young""".split()
)
"""English words that are taken for a name only with a capital."""
_AS_A_VERB = re.compile(r"(?i)(?:will|may|do) (?:i|you|he|she|it|we|they|the|that|this)\b|don['’]t")


def record_of(names: Iterable[Sequence[str]]) -> Erased:
    """Each name is given as its `loose_keys`."""
    salt, names = secrets.token_hex(16), list(names)
    digests = sorted(_digest(salt, name) for name in names)
    return Erased(salt=salt, digests=tuple(digests), max_words=max(map(len, names), default=0))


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
    key, start, _ = words[0]
    is_word = len(words) == 1 and key in _ALSO_WORDS
    if is_word and (text[start].islower() or _AS_A_VERB.match(text, start)):
        return False
    return _digest(record.salt, [word.key for word in words]) in record.digests


def _digest(salt: str, keys: Sequence[str]) -> str:
    return hashlib.sha256(" ".join([salt, *keys]).encode()).hexdigest()[:32]
