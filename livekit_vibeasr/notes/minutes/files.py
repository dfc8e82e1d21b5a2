"""The files of the minutes in a meeting folder."""

import os
import shutil
import tempfile
from pathlib import Path

from pydantic import ValidationError

from ...core import exports
from ..folder.meeting import open_private
from .model import Minutes
from .render import to_html, to_markdown

_DRAFTS = ".minutes-"


def save_minutes(minutes: Minutes, folder: str | os.PathLike[str]) -> None:
    """Write all six files, readable by their owner alone, in place of any earlier ones.

    Nothing is replaced until everything is on disk, and minutes.json is replaced last: its
    status never promises more than the other files hold.

    Raises:
        OSError: The folder cannot be written.
    """
    target = Path(folder)
    lines = [line.utterance for line in minutes.lines]
    contents = {
        "transcript.seglst.json": exports.to_seglst(lines),
        "transcript.srt": exports.to_srt(lines),
        "transcript.vtt": exports.to_vtt(lines),
        "minutes.md": to_markdown(minutes),
        "minutes.html": to_html(minutes),
        "minutes.json": minutes.model_dump_json(indent=2) + "\n",
    }
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    for left_by_a_kill in target.glob(f"{_DRAFTS}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=target, prefix=_DRAFTS) as drafts:
        for name, text in contents.items():
            with open(Path(drafts, name), "xb", opener=open_private) as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
        for name in contents:
            os.replace(Path(drafts, name), target / name)


def load_minutes(folder: str | os.PathLike[str]) -> Minutes:
    """Read a folder's minutes.json.

    Raises:
        OSError: There is none.
        ValueError: It is damaged, or from a newer version.
    """
    path = Path(folder, "minutes.json")
    try:
        return Minutes.model_validate_json(path.read_text("utf-8-sig"))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the file"
        raise ValueError(f"{path} cannot be read: {place}: {problem['msg']}") from None
