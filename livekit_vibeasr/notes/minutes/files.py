"""The files of the minutes in a meeting folder."""

import os
from pathlib import Path

from pydantic import ValidationError

from ...core import exports
from ...files import write_files
from .model import Minutes
from .render import to_html, to_markdown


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
        "minutes.json": _to_json(minutes),
    }
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_files({target / name: text.encode() for name, text in contents.items()})


def _to_json(minutes: Minutes) -> str:
    """Give each transcript line one row. Indented, its word times would take five rows a word."""
    rest = minutes.model_dump_json(indent=2, exclude={"lines"}).removesuffix("\n}")
    rows = ",".join(f"\n    {line.model_dump_json()}" for line in minutes.lines)
    return f'{rest},\n  "lines": [{rows}\n  ]\n}}\n'


def load_minutes(folder: str | os.PathLike[str]) -> Minutes:
    """Read a folder's minutes.json.

    Raises:
        OSError: There is none.
        ValueError: It is damaged, or from a newer version.
    """
    path = Path(folder, "minutes.json")
    return parse_minutes(path.read_bytes(), str(path))


def parse_minutes(data: bytes, location: str) -> Minutes:
    try:
        return Minutes.model_validate_json(data.decode("utf-8-sig"))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the file"
        raise ValueError(f"{location} cannot be read: {place}: {problem['msg']}") from None
