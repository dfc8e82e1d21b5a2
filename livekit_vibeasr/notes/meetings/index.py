"""Lists and searches meetings, through a cache in SQLite that any call brings up to date.

A meeting's id is the second at which it started, and its passages' row ids follow from that. The
newest hits therefore come first without a sort, however common the word.
"""

import contextlib
import hashlib
import json
import logging
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TypeVar

from ...core.search import TOKENIZER, index_text, query_terms
from ...core.text import loose_keys
from ...files import open_private
from ..store.folder import HEADER, JOURNAL
from ..store.store import LocalStore, Store, StoredMeeting, locate, open_store
from .preview import Preview, Readiness, passages_of, read_preview

logger = logging.getLogger(__name__)

T = TypeVar("T")

INDEX = ".search.sqlite"
_VERSION = 1
"""Raise it when the tables, or the way in which text is split, change."""
_ROW_BITS = 24
_BATCH = 32
_WAIT_S = 600.0
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS meetings(
        id INTEGER PRIMARY KEY, key TEXT UNIQUE, stamp, started_at, day, title, people, state, page
    );
    CREATE VIRTUAL TABLE IF NOT EXISTS passages USING fts5(
        words, people, kind UNINDEXED, line UNINDEXED, start_s UNINDEXED, speaker UNINDEXED,
        text UNINDEXED, tokenize="{TOKENIZER}", columnsize=0
    );
    PRAGMA user_version = {_VERSION};
    COMMIT;
"""


@dataclass(frozen=True)
class ListedMeeting:
    """A stored meeting.

    Attributes:
        location: Its folder's path or URL.
        people: Their names, by speaker id.
    """

    key: str
    location: str
    started_at: datetime | None
    title: str
    people: dict[str, str]
    state: Readiness


@dataclass(frozen=True)
class Hit:
    """A line or a note that has the words.

    Attributes:
        kind: "said", "typed", or a note's section, such as "decisions".
        line: The line's number, or that of the line which the note quotes.
        link: The page at that line. A meeting that has no minutes yet has none.
    """

    meeting: ListedMeeting
    kind: str
    line: int
    start_s: float
    speaker: str
    text: str
    link: str | None


def list_meetings(root: str | os.PathLike[str]) -> list[ListedMeeting]:
    """Return the meetings at a path or a URL, at any depth, oldest first."""
    return MeetingIndex(root).meetings()


def search_meetings(
    root: str | os.PathLike[str],
    words: str,
    *,
    speaker: str | None = None,
    since: date | None = None,
    until: date | None = None,
    limit: int = 50,
) -> list[Hit]:
    """Return the lines and notes that have all of the words, from the newest meeting back.

    Args:
        speaker: Whole words of a name, or an id. A note is its owners', and the quoted speaker's.
        since: The first day, in each meeting's own time zone.
        until: The last day.
    """
    terms = [f"words: {term}" for term in query_terms(words)]
    if not terms and (words.strip() or speaker is None):
        raise ValueError("give a word to search for")
    if speaker is not None:
        terms.append(f'people: "{_name_terms(speaker)}"')
    if limit < 1:
        raise ValueError("the limit must be 1 or more")
    days = f"{since or date.min}"[:10], f"{until or date.max}"[:10]
    return MeetingIndex(root).search(" AND ".join(terms), days, limit)


class MeetingIndex:
    """The meetings under a root, which may be one meeting's folder, and the file that caches them.

    The file is in the root if that is a directory which can be written, and else in the user's
    cache. One meeting needs no file.
    """

    def __init__(self, root: str | os.PathLike[str]) -> None:
        parent, key = locate(root)
        is_one = bool(key) and any(parent.read(key, name) for name in (HEADER, JOURNAL))
        self.store: Store = parent if is_one else open_store(root)
        self._only = StoredMeeting(key, "", False) if is_one else None

    def meetings(self) -> list[ListedMeeting]:
        query = "SELECT * FROM meetings ORDER BY id"
        return self._ask(lambda db: list(map(self._listed, db.execute(query))))

    def search(self, match: str, days: tuple[str, str], limit: int) -> list[Hit]:
        def ask(db: sqlite3.Connection) -> list[Hit]:
            ids = db.execute(
                "SELECT min(id), max(id) FROM meetings WHERE day BETWEEN ? AND ?", days
            )
            first, last = (id or 0 for id in ids.fetchone())
            rows = db.execute(
                f"""SELECT meetings.*, kind, line, start_s, speaker, text FROM passages
                CROSS JOIN meetings ON id = passages.rowid >> {_ROW_BITS}
                WHERE passages MATCH ? AND passages.rowid BETWEEN ? AND ? AND day BETWEEN ? AND ?
                ORDER BY passages.rowid DESC LIMIT ?""",
                (match, _rows_of(first)[0], _rows_of(last)[1], *days, min(limit, 2**31)),
            )
            return list(map(self._hit, rows))

        return self._ask(ask)

    def follow(self, key: str, new_key: str) -> None:
        """Note that a meeting was renamed, as it may be the root itself."""
        if self._only and self._only.key == key:
            self._only = StoredMeeting(new_key, "", False)

    def purge(self, keys: Sequence[str]) -> None:
        """Leave no byte of these meetings in any index that can hold them.

        Another root may be above or below this one, so they are known by their folders' names.
        """
        files = set(_cache().glob("*.sqlite"))
        if isinstance(self.store, LocalStore):
            paths = [path for key in keys for path in _both_ways(self.store.root / key)]
            files.update(parent / INDEX for path in paths for parent in path.parents)
        names = {PurePosixPath(key).name for key in keys}
        for file in filter(os.path.exists, files):
            try:
                with contextlib.closing(_connect(file)) as db:
                    with _writing(db):
                        for id, key in db.execute("SELECT id, key FROM meetings").fetchall():
                            if PurePosixPath(key).name in names:
                                _delete(db, id)
                        # Deleted words stay in the index's segments, and then in free pages.
                        db.execute("INSERT INTO passages(passages) VALUES ('optimize')")
                    db.execute("VACUUM")
            except sqlite3.Error:
                _remove(file)

    def _ask(self, query: Callable[[sqlite3.Connection], T]) -> T:
        entries = [self._only] if self._only else self.store.entries()
        file = None if self._only else self._file()

        def attempt() -> T:
            with contextlib.closing(_connect(file)) as db:
                self._update(db, entries)
                return query(db)

        try:
            return attempt()
        except (sqlite3.Error, ValueError) as error:
            if file is None or getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                raise
            logger.info("The index %s is damaged or out of date, and is built again", file)
            _remove(file)
        return attempt()

    def _file(self) -> Path | None:
        digest = hashlib.sha256(os.fsencode(self.store.location())).hexdigest()[:32]
        if isinstance(self.store, LocalStore) and _can_write(self.store.root / INDEX):
            return self.store.root / INDEX
        with contextlib.suppress(OSError):
            _cache().mkdir(mode=0o700, parents=True, exist_ok=True)
        return file if _can_write(file := _cache() / f"{digest}.sqlite") else None

    def _update(self, db: sqlite3.Connection, entries: list[StoredMeeting]) -> None:
        known = {row[0]: row[1] for row in db.execute("SELECT key, stamp FROM meetings")}
        changed = [each for each in entries if known.get(each.key) != each.stamp]
        if gone := known.keys() - {each.key for each in entries}:
            with _writing(db):
                for key in gone:
                    _delete_key(db, key)
        if len(changed) > _BATCH:
            logger.info("Reading %d meetings into the index", len(changed))
        with ThreadPoolExecutor(8) as pool:  # An object store takes a round trip for each file.
            for at in range(0, len(changed), _BATCH):
                batch = changed[at : at + _BATCH]
                # Reading under the lock keeps words that are being erased from outliving a purge.
                with _writing(db):
                    previews = pool.map(partial(read_preview, self.store), (e.key for e in batch))
                    for entry, preview in zip(batch, previews, strict=True):
                        _delete_key(db, entry.key)
                        _insert(db, entry, preview)

    def _listed(self, row: sqlite3.Row) -> ListedMeeting:
        started_at = datetime.fromisoformat(row["started_at"]) if row["started_at"] else None
        key, people = row["key"], json.loads(row["people"])
        location = self.store.location(key)
        return ListedMeeting(key, location, started_at, row["title"], people, row["state"])

    def _hit(self, row: sqlite3.Row) -> Hit:
        page = self.store.link(row["key"], "minutes.html")
        link = f"{page}#line-{row['line']}" if row["page"] else None
        fields = (row[name] for name in ("kind", "line", "start_s", "speaker", "text"))
        return Hit(self._listed(row), *fields, link=link)  # type: ignore[misc]


def _connect(file: Path | None) -> sqlite3.Connection:
    if file:
        os.close(open_private(file, os.O_RDWR | os.O_CREAT))
    db = sqlite3.connect(file or ":memory:", timeout=_WAIT_S, isolation_level=None)
    db.row_factory = sqlite3.Row
    try:
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) == 0:
            db.executescript(_SCHEMA)
        elif version != _VERSION:
            raise sqlite3.DatabaseError("another release wrote this index")
    except sqlite3.Error:
        db.close()
        raise
    return db


@contextlib.contextmanager
def _writing(db: sqlite3.Connection) -> Iterator[None]:
    with db:
        db.execute("BEGIN IMMEDIATE")
        yield


def _insert(db: sqlite3.Connection, entry: StoredMeeting, preview: Preview) -> None:
    minutes = preview.minutes
    id = max(1, int(minutes.started_at.timestamp())) if minutes else 1
    while db.execute("SELECT 1 FROM meetings WHERE id = ?", [id]).fetchone():
        id += 1
    started_at = minutes.started_at.isoformat() if minutes else ""
    stamp = "" if preview.state == "unreadable" else entry.stamp  # It is tried again each time.
    title, people = minutes.title if minutes else "", json.dumps(preview.people)
    row = started_at, started_at[:10], title, people, preview.state, preview.has_page
    db.execute("INSERT INTO meetings VALUES (?,?,?,?,?,?,?,?,?)", (id, entry.key, stamp, *row))
    terms = {id: _name_terms(name) + " 0 " + _name_terms(id) for id, name in preview.people.items()}
    rows = [
        (
            _rows_of(id)[1] - number,
            index_text(text),
            " 0 ".join(terms.get(person, "") for person in ids),
            *(kind, line.number, line.start_s, line.speaker, text),
        )
        for number, (kind, line, text, ids) in enumerate(passages_of(minutes) if minutes else ())
    ]
    db.executemany(
        "INSERT INTO passages(rowid, words, people, kind, line, start_s, speaker, text) "
        "VALUES (?,?,?,?,?,?,?,?)",
        reversed(rows),
    )


def _name_terms(name: str) -> str:
    """The digit keeps a name from being stemmed, and apart from the same word when it is said."""
    return " ".join(f"{key}0" for key in loose_keys(name))


def _rows_of(id: int) -> tuple[int, int]:
    return id << _ROW_BITS, (id + 1 << _ROW_BITS) - 1


def _delete_key(db: sqlite3.Connection, key: str) -> None:
    for (id,) in db.execute("SELECT id FROM meetings WHERE key = ?", [key]).fetchall():
        _delete(db, id)


def _delete(db: sqlite3.Connection, id: int) -> None:
    db.execute("DELETE FROM passages WHERE rowid BETWEEN ? AND ?", _rows_of(id))
    db.execute("DELETE FROM meetings WHERE id = ?", [id])


def _remove(file: Path) -> None:
    for each in (file.with_name(f"{file.name}-journal"), file):
        each.unlink(missing_ok=True)


def _can_write(file: Path) -> bool:
    return os.access(file.parent, os.W_OK) and (
        not os.path.lexists(file) or (file.is_file() and os.access(file, os.R_OK | os.W_OK))
    )


def _both_ways(path: Path) -> tuple[Path, Path]:
    """A root may be reached through a symbolic link."""
    return Path(os.path.normpath(path)), path.resolve()


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "vibeasr/search").expanduser()
