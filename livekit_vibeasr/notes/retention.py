"""Removes audio that has been kept as long as its meeting asked."""

import logging
import shutil
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from .minutes import save_minutes
from .recovery import saved_minutes
from .store.folder import MeetingBusy, MeetingError, MeetingFolder, read_header
from .store.reconcile import find_damage
from .store.schema import Header

logger = logging.getLogger(__name__)


def expire_audio(meeting: MeetingFolder) -> None:
    """Remove audio that is due, unless minutes are owed or the folder is damaged."""
    if not (is_due(meeting.header) and meeting.audio_path.exists()):
        return
    state = meeting.read_state()
    if not state.finished_at:
        return
    minutes = saved_minutes(meeting)
    if state.undelivered:
        reason = "a webhook is still owed the minutes"
    elif state.notes_owed:
        reason = "the LLM's notes are still owed"
    elif not (minutes and meeting.read_final()):
        reason = "the minutes cannot be read: write them again with `vibeasr minutes`"
    elif damaged := find_damage(meeting):
        reason = f"{damaged} is damaged: check the minutes, and remove audio/ yourself"
    else:
        shutil.rmtree(meeting.audio_path)
        if minutes.audio:
            save_minutes(minutes.model_copy(update={"audio": None}), meeting.path)
        return
    logger.warning("The audio in %s is kept past its time, as %s", meeting.path, reason)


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
