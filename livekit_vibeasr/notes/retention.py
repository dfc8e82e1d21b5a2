"""Removes audio that has been kept as long as its meeting asked."""

import logging
import shutil
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from .minutes import load_minutes, save_minutes
from .store.folder import MeetingBusy, MeetingError, MeetingFolder, read_header
from .store.schema import Header

logger = logging.getLogger(__name__)


def expire_audio(meeting: MeetingFolder) -> None:
    """Remove audio that is due, unless an unfinished or failed pass still needs it."""
    if is_due(meeting.header) and meeting.audio_path.exists() and meeting.read_state().finished_at:
        shutil.rmtree(meeting.audio_path)
        if (meeting.path / "minutes.json").exists() and (
            minutes := load_minutes(meeting.path)
        ).audio:
            save_minutes(minutes.model_copy(update={"audio": None}), meeting.path)


def expire_all(folders: Iterable[Path]) -> None:
    for folder in folders:
        try:
            if (folder / "audio").exists() and is_due(read_header(folder)):
                with MeetingFolder.open(folder) as meeting:
                    expire_audio(meeting)
        except MeetingBusy:
            pass
        except (MeetingError, OSError, ValueError) as error:
            logger.warning("The audio in %s was not checked for its age: %s", folder, error)


def is_due(header: Header) -> bool:
    age_days = (datetime.now(UTC) - header.started_at).total_seconds() / 86_400
    return header.keep_audio_days is not None and max(age_days, 0) >= header.keep_audio_days
