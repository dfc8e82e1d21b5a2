"""Removes audio that has been kept as long as its meeting asked."""

import logging
import math
import shutil
import time

from .minutes import save_minutes
from .recovery import saved_minutes
from .store.folder import MeetingFolder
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
    if state.debt:
        reason = state.debt
    elif not (minutes and meeting.read_final()):
        reason = "the minutes cannot be read: write them again with `vibeasr minutes`"
    elif damaged := find_damage(meeting):
        reason = f"{damaged} is damaged: check the minutes, and remove audio/ yourself"
    else:
        shutil.rmtree(meeting.audio_path)
        if minutes.audio:
            save_minutes(minutes.model_copy(update={"audio": None}), meeting.path)
        return
    logger.warning("The audio in %s is kept past its time, as %s", meeting.location, reason)


def expiry_time(header: Header) -> float:
    """Return when a meeting's audio may go, as a `time.time()`. With 0 days, no clock is asked."""
    if header.keep_audio_days is None:
        return math.inf
    return header.keep_audio_days and header.started_at.timestamp() + header.keep_audio_days * 86400


def is_due(header: Header) -> bool:
    return expiry_time(header) <= time.time()
