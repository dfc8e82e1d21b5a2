"""A meeting's folder: where its files are, and who may touch them."""

import json
import logging
import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self, TypeVar

from filelock import FileLock, Timeout
from pydantic import ValidationError

from ...core.transcript import Gap, Utterance
from ...files import write_files
from .journal import Journal, encode
from .schema import VERSION, FinalFile, Header, Missed, Said, State, Stored, Take

logger = logging.getLogger(__name__)

HEADER = "meeting.json"
MIX = "audio/mix.mp3"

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
    except ValidationError as error:
        raise MeetingError(f"{path} is damaged: restore it from a copy, or delete it") from error


def new_path(directory: Path, title: str, started_at: datetime) -> Path:
    """Name a folder by time and title. Only letters and digits of the title reach the path."""
    title = "-".join(re.findall(r"[^\W_]+", title))[:40] or "meeting"
    return directory / f"{started_at:%Y-%m-%d_%H%M%S}_{title}_{secrets.token_hex(3)}"


def find_meetings(directory: Path) -> list[Path]:
    """Return the meeting folders at any depth, oldest first within each directory."""
    found = []
    for parent, folders, files in os.walk(directory):
        if HEADER in files:
            found.append(Path(parent))
            folders.clear()
    return sorted(found)


def read_header(path: Path) -> Header:
    file = path / HEADER
    try:
        fields = json.loads(file.read_bytes())
        if fields["version"] > VERSION:
            raise MeetingError(
                f"{path} has meeting format {fields['version']}, and this release reads up to "
                f"{VERSION}: upgrade livekit-vibeasr"
            )
        return Header.model_validate(fields)
    except (FileNotFoundError, NotADirectoryError):
        raise MeetingError(f"{path} is not a meeting folder: it has no {HEADER}") from None
    except MeetingError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise MeetingError(f"{file} is damaged: restore it from a copy") from error


class MeetingFolder:
    """An open folder. It is locked until it is closed, or until its process dies."""

    def __init__(self, path: Path, header: Header) -> None:
        self.path = path
        self.header = header
        self.journal_path = path / "journal.jsonl"
        self.final_path = path / "final.json"
        self.state_path = path / "state.json"
        self.audio_path = path / "audio"
        self.progress_path = path / "progress"
        self._lock = FileLock(path / ".lock", mode=0o600, thread_local=False)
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
        _save(path / HEADER, header)
        meeting.header = read_header(path)  # Saving replaces what UTF-8 cannot hold.
        return meeting

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls(path.absolute(), read_header(path))

    def close(self) -> None:
        self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def take_path(self, take: Take) -> Path:
        return self.audio_path / f"{take.number:05}.flac"

    def read_journal(self) -> Journal:
        if not self.journal_path.exists():
            return Journal()
        with self.journal_path.open("rb") as file:
            journal = Journal.parse(file)
        if journal.num_damaged:
            logger.warning("%s: skipped %d damaged lines", self.journal_path, journal.num_damaged)
        return journal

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
        return _load(self.state_path, State) or State()

    def update_state(self, **changes: object) -> None:
        _save(self.state_path, self.read_state().model_copy(update=changes))


def check_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise MeetingError(f"{path} is in use, and is never overwritten: name a new folder")
