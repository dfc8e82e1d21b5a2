"""The words that turn-taking listens for: one table for each language, in the files beside this.

In a table, spaces separate the entries. "_" joins the words of a phrase, "is|was_it" stands for
"is it" and "was it", and "*ed" for any word with that ending.
"""

import itertools
import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from importlib.resources import files

from ..text import word_keys

_LONGEST_BACKCHANNEL = 16
_SAMPLE_WORDS = 200
_LATIN = re.compile("[a-z0-9]")
_HEAD_START = 1.5
"""Another language needs two more known words than the configured one to be chosen over it."""


def plain_words(text: str) -> list[str]:
    """Return the words as the tables hold them. An apostrophe splits "Nova's" and "d'Aria"."""
    return [word for key in word_keys(text) for word in key.replace("ё", "е").split("'")]


class Phrases:
    """A set of words, phrases and word endings, to look for in `plain_words`."""

    def __init__(self, entries: Iterable[str]) -> None:
        entries = list(entries)
        self._endings = tuple(entry[1:] for entry in entries if entry.startswith("*"))
        self._phrases = {
            tuple(plain_words(" ".join(choice)))
            for entry in entries
            if not entry.startswith("*")
            for choice in itertools.product(*(part.split("|") for part in entry.split("_")))
        }
        self._sizes = range(max(map(len, self._phrases), default=1), 0, -1)
        self.words = {word for phrase in self._phrases for word in phrase}

    def __contains__(self, word: str) -> bool:
        """Whether the word is listed itself, not just its ending."""
        return (word,) in self._phrases

    def at_start(self, words: Sequence[str], endings: bool = True) -> int:
        """Return the number of words in the longest entry that opens `words`, or 0."""
        return self._longest((tuple(words[:n]) for n in self._sizes), endings)

    def at_end(self, words: Sequence[str], endings: bool = True) -> int:
        return self._longest((tuple(words[-n:]) for n in self._sizes), endings)

    def ending(self, word: str) -> list[str]:
        """Return the one-word entries that are joined to the end of a longer word."""
        return [word[n:] for n in range(max(1, len(word) - 4), len(word)) if word[n:] in self]

    def within(self, words: Sequence[str]) -> bool:
        return any(self.at_start(words[n : n + self._sizes[0]]) for n in range(len(words)))

    def strip(self, words: Sequence[str], endings: bool = True) -> Sequence[str]:
        """Return `words` without the entries that open it."""
        while size := self.at_start(words, endings):
            words = words[size:]
        return words

    def _longest(self, spans: Iterable[tuple[str, ...]], endings: bool) -> int:
        suffixes = self._endings if endings else ()
        for span in spans:
            if span in self._phrases or (len(span) == 1 and span[0].endswith(suffixes)):
                return len(span)
        return 0


@dataclass(frozen=True)
class Language:
    """The classes of words in a table. Where two disagree, the longer entry wins.

    Attributes:
        hesitations: "Um".
        backchannels: They only show attention: "I see". Hesitations and consent count too.
        acknowledgements: They take an answer and ask for nothing: "thanks". Backchannels count too.
        consent: "Yes".
        denials: "No".
        stops: They tell the agent to stop.
        greetings: They make a call of the name that follows: "hey".
        hails: After them and a name, the request is still to come: "so". Greetings count too.
        lead_ins: They may come before a call: "anyway". Hails and acknowledgements count too.
        never_last: They leave a sentence open: "the".
        seldom_last: They leave it open unless it is a question: "to".
        last: They can end a sentence, so a name after them is no part of it: "it".
        requests: They open a question or a command: "what", "remind".
        asking: They show a request wherever they stand: "please", "can you".
        asking_last: They show a request at its end, as "て" does in Japanese.
        openers: They open some other clause: "I".
        before_mention: A name after them is talked about: "ask", "with".
        after_mention: So is a name before them: "said".
        cases: So is a name with one of these endings.
        ambiguous: After a name, they may begin a command or a statement: "put".
        habits: They show that such a sentence is a statement: "always".
        honorifics: They may follow a name that is called, or be joined to it.
        quoting: What follows them is quoted: "just say".
        quoting_last: What comes before them is quoted, as with "と言えば" in Japanese.
        roles: A name after them says which one is meant: "assistant".
        groups: People call each other so, without a name or after one: "guys", "さん".
        asides: They show that a turn is for the other people: "does anyone".
        conclusions: After an answer, they mark a remark to the others: "looks like".
        choosing: They tell the agent a choice or a correction, and so are no such remark.
        continuations: They take up an earlier request: "what about".
        who: They ask for a name.
        common: Other frequent words. They help to tell the language, and are no misheard name.
    """

    hesitations: Phrases
    backchannels: Phrases
    acknowledgements: Phrases
    consent: Phrases
    denials: Phrases
    stops: Phrases
    greetings: Phrases
    hails: Phrases
    lead_ins: Phrases
    never_last: Phrases
    seldom_last: Phrases
    last: Phrases
    requests: Phrases
    asking: Phrases
    asking_last: Phrases
    openers: Phrases
    before_mention: Phrases
    after_mention: Phrases
    ambiguous: Phrases
    habits: Phrases
    cases: Phrases
    honorifics: Phrases
    quoting: Phrases
    quoting_last: Phrases
    roles: Phrases
    groups: Phrases
    asides: Phrases
    conclusions: Phrases
    choosing: Phrases
    continuations: Phrases
    who: Phrases
    common: Phrases


_ALSO_HOLDS = {
    "backchannels": ("hesitations", "consent"),
    "acknowledgements": ("backchannels",),
    "hails": ("hesitations", "greetings"),
    "lead_ins": ("denials", "acknowledgements", "hails"),
    "never_last": ("hesitations",),
    "common": tuple(
        field.name for field in fields(Language) if field.name not in ("cases", "common")
    ),
}


@cache
def _tables() -> dict[str, dict[str, str]]:
    found = sorted(files(__package__).iterdir(), key=lambda file: file.name)
    tables = [file for file in found if file.name.endswith(".toml")]
    return {file.name[:-5]: tomllib.loads(file.read_text("utf-8")) for file in tables}


@cache
def _merged(*codes: str) -> Language:
    def entries(name: str) -> set[str]:
        own = {entry for code in codes for entry in _tables()[code].get(name, "").split()}
        return own.union(*map(entries, _ALSO_HOLDS.get(name, ())))

    return Language(**{field.name: Phrases(entries(field.name)) for field in fields(Language)})


def every_language() -> Language:
    return _merged(*_tables())


def language_of(words: Sequence[str], language: str | None = None) -> Language:
    """Return the tables that apply to some words: for each script, the one that knows most of them.

    Tables of one script disagree: "an" ends a German sentence, but no English one. `language` is a
    code such as "de" or "pt-BR", and settles close cases. Without it, tables that tie all apply.
    """
    expected = re.split("[-_]", language or "")[0].lower()
    scripts: dict[str, dict[str, float]] = {}
    for code, table in _tables().items():
        known = sum(word in _merged(code).common.words for word in words[-_SAMPLE_WORDS:])
        scripts.setdefault(table["script"], {})[code] = known + _HEAD_START * (code == expected)
    if words and not any(_LATIN.search(word) for word in words):
        del scripts["Latin"]  # Or Portuguese would make an everyday word of "Nova" in Japanese.
    best = [c for votes in scripts.values() for c in votes if votes[c] == max(votes.values())]
    return _merged(*best)


def is_backchannel(text: str) -> bool:
    """Whether the words only show attention, like "mm-hm" or "ja, genau", in any language."""
    words = plain_words(text)
    return len(words) <= _LONGEST_BACKCHANNEL and not every_language().backchannels.strip(words)


def is_acknowledgement(text: str) -> bool:
    """Whether the words are only backchannels and thanks, in any language."""
    return not every_language().acknowledgements.strip(plain_words(text))


def leaves_open(text: str, language: str | None = None) -> bool:
    """Whether the text ends on a word that leaves its sentence open, such as "the" or "um".

    A full stop does not count, since recognisers put one after anything. See `language_of`.
    """
    words = plain_words(text)
    table = language_of(words, language)
    if is_backchannel(text):
        return bool(words) and not table.hesitations.strip(words)
    asked = text.rstrip().endswith(("?", "？"))
    size = max(table.never_last.at_end(words), 0 if asked else table.seldom_last.at_end(words))
    return size > table.last.at_end(words)
