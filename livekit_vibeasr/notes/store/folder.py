"""A meeting's folder: where its files are, and who may touch them."""

import contextlib
import errno
import itertools
import json
import logging
import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import FileLock, Timeout
from pydantic import ValidationError

from ...core.transcript import Gap, Utterance
from ...files import sync, write_files
from .journal import Journal, encode
from .parts import join_parts
from .schema import (
    VERSION,
    FinalFile,
    Header,
    HeaderCopy,
    Missed,
    Record,
    Said,
    State,
    Stored,
    Take,
)

logger = logging.getLogger(__name__)

HEADER = "meeting.json"
JOURNAL = "journal.jsonl"
LOCK = ".lock"
FORGETTING = "forgetting.json"
MIX = "audio/mix.mp3"
DISK_FULL = errno.ENOSPC, errno.EDQUOT
_RESERVED_BYTES = 1024

S = TypeVar("S", bound=Stored)


class MeetingError(ValueError):
    """A folder cannot be used. The message is one line, with the cause and the remedy."""


class MeetingBusy(MeetingError):
    """Another process is recording the meeting, or writing its minutes."""


@dataclass(frozen=True)
class MeetingTranscript:
    """A meeting's text, and the speech that has none.

    Attributes:
        kept: The live finals that the final pass has not replaced.
        redone: The final pass's own text.
    """

    model: str | None
    kept: Sequence[Utterance]
    gaps: Sequence[Gap]
    redone: Sequence[Utterance] = ()


def _save(path: Path, value: Stored) -> None:
    write_files({path: encode(value)})


def _load(path: Path, kind: type[S]) -> S | None:
    try:
        return kind.model_validate_json(path.read_text("utf-8-sig", errors="replace"))
    except FileNotFoundError:
        return None
    except ValidationError:
        set_aside(path)
        return None


def set_aside(path: Path) -> None:
    """Rename a file that cannot be read, so that a new one does not overwrite it."""
    names = (f"{path.name}.{n}.damaged" for n in itertools.count(1))
    aside = path.rename(next(p for p in map(path.with_name, names) if not p.exists()))
    logger.warning("%s is damaged, and is kept as %s", path, aside.name)


def new_path(directory: Path, title: str, started_at: datetime) -> Path:
    """Name a folder by time and title. Only letters and digits of the title reach the path."""
    title = "-".join(re.findall(r"[^\W_]+", title))[:40] or "meeting"
    return directory / f"{started_at:%Y-%m-%d_%H%M%S}_{title}_{secrets.token_hex(3)}"


def find_meetings(directory: Path) -> list[Path]:
    """Return the meeting folders at any depth, oldest first within each directory."""
    found = []
    for parent, folders, files in os.walk(directory):
        if HEADER in files or (JOURNAL in files and _has_journal(Path(parent))):
            found.append(Path(parent))
            folders.clear()
    return sorted(found)


def read_header(path: Path) -> Header:
    """Read meeting.json, or else the best copy of its fields. A copy lets no audio expire."""
    for is_copy, fields in enumerate(_header_fields(path)):
        with contextlib.suppress(ValidationError, LookupError, TypeError):
            if fields["version"] > VERSION:
                raise MeetingError(
                    f"{path} has meeting format {fields['version']}, and this release reads up to "
                    f"{VERSION}: upgrade livekit-vibeasr"
                )
            if not is_copy:
                return Header.model_validate(fields)
            header = Header.model_validate(fields | {"keep_audio_days": None})
            logger.warning(
                "%s is missing or damaged: the other files make up for it", path / HEADER
            )
            return header
    if (path / HEADER).exists():
        raise MeetingError(f"{path / HEADER} is damaged: restore it from a copy")
    raise MeetingError(f"{path} is not a meeting folder: it has no {HEADER}")


def _header_fields(path: Path) -> Iterator[Any]:
    """Yield meeting.json, and then what else the folder knows of it, from most to least."""
    yield _read_json(path / HEADER)
    if not _has_journal(path):
        return
    with (
        (path / JOURNAL).open("rb") as file,
        contextlib.suppress(ValueError, LookupError, TypeError),
    ):
        yield json.loads(file.readline())["header"]
    yield _read_json(path / "minutes.json")  # Its title, start and metadata have the same names.
    try:
        day, time, title, _ = path.absolute().name.split("_")
        started_at = datetime.strptime(day + time, "%Y-%m-%d%H%M%S")
    except ValueError:
        title, started_at = (
            path.absolute().name,
            datetime.fromtimestamp((path / JOURNAL).stat().st_mtime),
        )
    yield {"version": VERSION, "title": title, "started_at": started_at.astimezone()}


def _read_lines(file: Path) -> list[bytes]:
    return file.read_bytes().splitlines(keepends=True) if file.exists() else []


def _read_json(file: Path) -> Any:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return json.loads(file.read_bytes())
    return None


def _has_journal(path: Path) -> bool:
    """Other programs keep files of that name too, so it must list a participant or a header."""
    with (
        contextlib.suppress(FileNotFoundError, NotADirectoryError),
        (path / JOURNAL).open("rb") as file,
    ):
        first = list(itertools.islice(file, 10))
        return bool(Journal.parse(first).names) or b"".join(first).startswith(b'{"type": "meeting"')
    return False


class MeetingFolder:
    """An open folder. It is locked until it is closed, or until its process dies.

    Attributes:
        location: What to call the meeting in a message: its path, or its URL in a remote store.
        is_forgetting: Its holder is the one that finishes an erasure.
    """

    def __init__(self, path: Path, header: Header) -> None:
        self.path = path
        self.location = str(path)
        self.header = header
        self.is_forgetting = False
        self.header_path = path / HEADER
        self.journal_path = path / JOURNAL
        self.unsaved_path = path / "unsaved.jsonl"
        self.final_path = path / "final.json"
        self.state_path = path / "state.json"
        self.audio_path = path / "audio"
        self.progress_path = path / "progress"
        self._lock = FileLock(path / LOCK, mode=0o600, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise MeetingBusy(
                f"another process is recording {path}, or writing its minutes: wait for it"
            ) from None

    @classmethod
    def create(cls, path: Path, header: Header) -> Self:
        """Start a meeting in a folder that is new or empty."""
        path = path.absolute()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        check_unused(path)
        path.mkdir(mode=0o700, exist_ok=True)
        path.chmod(0o700)
        meeting = cls(path, header)
        meeting.audio_path.mkdir(mode=0o700)
        _save(meeting.header_path, header)
        _save(meeting.journal_path, HeaderCopy(header=header))
        meeting.header = read_header(path)  # Saving replaces what UTF-8 cannot hold.
        return meeting

    @classmethod
    def open(cls, path: Path) -> Self:
        meeting = cls(path.absolute(), read_header(path))
        join_parts(meeting.path)
        return meeting

    def flush(self) -> None:
        """Make the store equal to the folder now, as `close` does. A local one always is."""

    def close(self) -> None:
        self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def take_path(self, take: Take) -> Path:
        return self.audio_path / f"{take.number:05}.flac"

    def check_not_erasing(self) -> None:
        """Files that are half erased must not be mended from each other, added to or delivered."""
        if (self.path / FORGETTING).exists() and not self.is_forgetting:
            raise MeetingError(
                f"a person is being erased from {self.location}: "
                "if that was cut off, run `vibeasr meetings forget` again"
            )

    def journal_lines(self) -> list[bytes]:
        self.check_not_erasing()
        lines = *_read_lines(self.journal_path), *_read_lines(self.unsaved_path)
        return list(filter(bytes.strip, lines))

    def read_journal(self) -> Journal:
        journal = Journal.parse(self.journal_lines())
        if journal.num_damaged:
            logger.warning("%s: skipped %d damaged lines", self.journal_path, journal.num_damaged)
        return journal

    def reserve_space(self) -> None:
        write_files({self.unsaved_path: b" " * _RESERVED_BYTES})

    def note_unsaved(self, records: Iterable[Record]) -> None:
        """Say what the journal could not take. This overwrites in place, as a full disk allows."""
        with self.unsaved_path.open("r+b") as file:
            file.write(b"".join(map(encode, records)).ljust(_RESERVED_BYTES))
            sync(file)

    def read_final(self) -> MeetingTranscript | None:
        if (file := _load(self.final_path, FinalFile)) is None:
            return None
        return MeetingTranscript(
            file.model,
            kept=[said.to_utterance(f"live-{n}") for n, said in enumerate(file.kept)],
            gaps=[missed.to_gap() for missed in file.missed],
            redone=[said.to_utterance("") for said in file.redone],
        )

    def save_final(self, final: MeetingTranscript) -> None:
        kept, redone = (tuple(map(Said.of, lines)) for lines in (final.kept, final.redone))
        missed = tuple(map(Missed.of, final.gaps))
        _save(
            self.final_path, FinalFile(model=final.model, redone=redone, kept=kept, missed=missed)
        )

    def read_state(self) -> State:
        return _load(self.state_path, State) or State.initial(self.header)

    def damaged_files(self) -> list[Path]:
        """Return the files that were set aside."""
        return sorted(self.path.glob("*.damaged"))

    def update_state(self, **changes: object) -> None:
        _save(self.state_path, self.read_state().model_copy(update=changes))


def check_directory(directory: str | os.PathLike[str]) -> None:
    """Refuse a place for meetings that cannot be written. Nothing is left there."""
    path = Path(directory).expanduser().absolute()
    try:
        existing = next(each for each in (path, *path.parents) if os.path.lexists(each))
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        if error.errno not in DISK_FULL:  # There may be room by the time a meeting starts.
            raise MeetingError(
                f"meetings cannot be written in {path} ({error.strerror}): name another directory"
            ) from None


def check_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise MeetingError(f"{path} is in use, and is never overwritten: name a new folder")
