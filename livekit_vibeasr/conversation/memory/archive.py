"""Every line of one meeting, kept on disk and found by its words and its speaker."""

import json
import logging
import sqlite3
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from ...core.search import TOKENIZER, index_text, query_terms
from ...core.text import find_phrase, word_keys
from ..chat_context import quote
from .budget import count_tokens, cut_middle

logger = logging.getLogger(__name__)

_MAX_HITS = 30
_MAX_LINES_READ = 500
_CACHE_KIB = 512
_PIECE_CHARS = 400
"""A longer turn becomes several lines, so that a search can show any part of it."""
_MORE = "[More lines match, and are left out.]"
_NEAR = "[No line by that speaker matches. These are near misses.]"


class ArchivedLine(NamedTuple):
    """Lines are numbered from 1, in the order in which they came."""

    number: int
    at_s: float
    text: str

    def __str__(self) -> str:
        return f"({minute(self.at_s)}) {self.text}"


def minute(at_s: float) -> str:
    return f"minute {int(at_s // 60)}"


class TranscriptArchive:
    """A full-text index of the lines, in a temporary file that SQLite unlinks as it opens it.

    So no other meeting or process can open it, and it is gone however this process ends. After a
    disk error it is closed, and holds nothing.
    """

    def __init__(self) -> None:
        self.last_number = 0
        self.closed = False
        self._names: dict[str, set[str]] = defaultdict(set)
        self._db: sqlite3.Connection | None = None

    def add(
        self,
        item_id: str,
        prefix: str,
        words: str,
        at_s: float,
        speaker_id: str,
        names: Iterable[str],
        owner: str,
    ) -> None:
        """Keep a chat item's words.

        Args:
            prefix: Shown before them, such as "Ana:".
            speaker_id: Empty for the agent.
            names: By which a search may ask for that speaker.
            owner: The identity with which they are forgotten.
        """
        self._names[speaker_id].update(names)
        for piece in textwrap.wrap(words.encode(errors="replace").decode(), _PIECE_CHARS):
            self.last_number += 1
            self._run(
                "INSERT INTO lines(rowid, words, at_s, text, speaker, owner, item) "
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                *(self.last_number, index_text(piece), at_s, f"{prefix} {quote(piece)}"),
                *(speaker_id, owner, item_id),
            )

    def remove(self, item_id: str) -> None:
        """Remove one of the latest items."""
        latest = self.last_number - _MAX_LINES_READ
        self._run("DELETE FROM lines WHERE rowid > ? AND item = ?", latest, item_id)

    def forget(self, owner: str) -> bool:
        """Remove someone's lines, and the agent's, which may quote them. False if they had none."""
        if found := self._run("SELECT 1 FROM lines WHERE owner = ? LIMIT 1", owner):
            self._run("DELETE FROM lines WHERE owner = ? OR speaker = ''", owner)
        return bool(found) or self.closed

    def last_except(self, item_ids: list[str]) -> ArchivedLine | None:
        """Return the last line that is not from one of these items."""
        where = "item NOT IN (SELECT value FROM json_each(?)) ORDER BY rowid DESC LIMIT 1"
        return next(iter(self._select(where, json.dumps(item_ids))), None)

    def after(self, number: int, room: int) -> list[ArchivedLine]:
        """Return the next lines that fit in `room` tokens."""
        lines = self._select(f"rowid > ? ORDER BY rowid LIMIT {_MAX_LINES_READ}", number)
        return list(_fitting(lines, room, room))

    def search(self, query: str, speaker: str, before: int, room: int) -> str:
        """Return the best lines in `room` tokens, in order of time, or "" if there are none."""
        terms, remarks = query_terms(query), []
        found: list[ArchivedLine] = []
        if name := word_keys(speaker):
            people = [
                who
                for who, names in self._names.items()
                if any(set(name) <= set(word_keys(each)) for each in names)
            ]
            found = self._best(terms, people, before) if people else []
            remarks += [] if found else [_NEAR]
        if not found and (terms or not name):
            named = self._named_in(query)
            hits = self._best(terms, named, before) if named else []
            for hit in _interleave(hits, self._best(terms, (), before)):
                # The answer to a question is in the next line, and seldom repeats its words.
                found += hit, *self._select("rowid = ? AND rowid < ?", hit.number + 1, before)
        found = list(dict.fromkeys(found))
        room -= count_tokens("".join([*remarks, _MORE]))
        shown = sorted(_fitting(found, room, max(room // 3, min(room, _PIECE_CHARS // 2))))
        if len(shown) < len(found) or len(found) >= _MAX_HITS:
            remarks.append(_MORE)
        return "\n".join([*remarks, *map(str, shown)]) if shown else ""

    def close(self) -> None:
        self.closed = True
        if self._db:
            self._db.close()

    def _named_in(self, query: str) -> list[str]:
        """Return the speakers whose name, or a part of it, is in the query."""
        keys = [key.removesuffix("'s") for key in word_keys(query)]
        return [
            who
            for who, names in self._names.items()
            for part in " ".join(names).split()
            if find_phrase(word_keys(part), keys) is not None
        ]

    def _best(self, terms: list[str], people: Collection[str], before: int) -> list[ArchivedLine]:
        """Return lines by `people`, or by anyone, best first. Without terms, the latest first."""
        among = f"speaker IN ({', '.join('?' * len(people))})" if people else "1"
        where, values = f"rowid < ? AND {among}", (before, *people)
        if not terms:
            return self._select(f"{where} ORDER BY rowid DESC LIMIT {_MAX_HITS}", *values)

        def ranked(match: str, limit: int) -> list[ArchivedLine]:
            order = f"ORDER BY bm25(lines), rowid DESC LIMIT {limit}"
            return self._select(f"lines MATCH ? AND {where} {order}", match, *values)

        # Each term also gets its own best line, so that "what did he say about" cannot crowd out
        # the one word that matters.
        of_each = chain.from_iterable(ranked(term, 1) for term in terms)
        return _interleave(ranked(" OR ".join(terms), _MAX_HITS), of_each)

    def _select(self, where: str, *values: object) -> list[ArchivedLine]:
        rows = self._run(f"SELECT rowid, at_s, text FROM lines WHERE {where}", *values)
        return [ArchivedLine(*row) for row in rows]

    def _run(self, statement: str, *values: object) -> list[Any]:
        if self.closed:
            return []
        try:
            self._db = self._db or _create()
            return self._db.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            logger.error("The assistant can no longer search or summarise this meeting: %s", error)
            self.close()
            return []


def _create() -> sqlite3.Connection:
    db = sqlite3.connect("", isolation_level=None)
    db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
    db.execute(
        "CREATE VIRTUAL TABLE lines USING fts5(words, at_s UNINDEXED, text UNINDEXED, "
        f'speaker UNINDEXED, owner UNINDEXED, item UNINDEXED, tokenize="{TOKENIZER}")'
    )
    return db


def _interleave(*rankings: Iterable[ArchivedLine]) -> list[ArchivedLine]:
    return list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*rankings)))))


def _fitting(lines: Iterable[ArchivedLine], room: int, largest: int) -> Iterator[ArchivedLine]:
    """Yield the first lines that fit. Each is cut to `largest` tokens."""
    for line in lines:
        stamp = count_tokens(str(line._replace(text="\n")))
        line = line._replace(text=cut_middle(line.text, largest - stamp))
        if (room := room - stamp - count_tokens(line.text)) < 0:
            return
        yield line
