"""Writes a meeting's page as one file that holds its audio, for forwarding."""

import logging
import os
from pathlib import Path

from ..files import write_files
from .minutes.files import parse_minutes
from .minutes.render import to_html
from .store.folder import FORGETTING, MeetingError
from .store.store import locate

logger = logging.getLogger(__name__)


def export_page(meeting: str | os.PathLike[str], file: str | os.PathLike[str]) -> None:
    """Write a meeting's page, with its audio inside. The meeting may be in use.

    Raises:
        ValueError: The meeting has no minutes, or `file` would be part of it.
        OSError: `file` cannot be written.
    """
    store, key = locate(meeting)
    location, target = store.location(key), Path(file).expanduser()
    if target.resolve().is_relative_to(Path(location).resolve()):
        # It could replace one of the meeting's files, and would outlive a correction or an erasure.
        raise MeetingError(f"{target} is inside the meeting's folder: name a file outside it")
    if target.suffix.lower() not in (".html", ".htm") or not target.parent.is_dir():
        raise ValueError(f"{target} must be a name that ends in .html, in a folder that exists")
    if store.read(key, FORGETTING) is not None:
        raise MeetingError(f"a person is being erased from {location}: export it when that is done")
    if (data := store.read(key, "minutes.json")) is None:
        raise MeetingError(f"{location} has no minutes: `vibeasr minutes` writes a meeting's")
    minutes = parse_minutes(data, f"{location}/minutes.json")
    mp3 = store.read(key, minutes.audio) if minutes.audio else None
    if not mp3:
        logger.warning("%s has no audio, so the page has no player", location)
        minutes = minutes.model_copy(update={"audio": None})
    write_files({target: to_html(minutes, mp3).encode()})
