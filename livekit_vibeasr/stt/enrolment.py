"""A folder of voiceprints, one private file for each enrolled person."""

import hashlib
import os
import tempfile
import unicodedata
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ..core.voices import Voiceprint

_SUFFIX = ".voice.json"
_voiceprints = TypeAdapter(Voiceprint)


def load_voices(directory: str | os.PathLike[str]) -> tuple[Voiceprint, ...]:
    """Return the folder's voiceprints in order of name.

    Raises:
        ValueError: There is no such folder, or one of its voiceprints is damaged.
    """
    folder = Path(directory).expanduser()
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder of voices: make one with `vibeasr voices add`")
    files = (path for path in folder.iterdir() if path.name.endswith(_SUFFIX))
    # Hidden files are other programs' records, such as the ones macOS adds to an archive.
    voiceprints = (_read(path) for path in files if not path.name.startswith("."))
    return tuple(sorted(voiceprints, key=lambda voiceprint: voiceprint.name))


def save_voice(directory: str | os.PathLike[str], voiceprint: Voiceprint) -> None:
    """Store a voiceprint that only this user can read, in place of any with the same name."""
    path = _path(directory, voiceprint.name)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with open(descriptor, "wb") as file:
            file.write(_voiceprints.dump_json(voiceprint))
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def is_enrolled(directory: str | os.PathLike[str], name: str) -> bool:
    return _path(directory, name).exists()


def forget_voice(directory: str | os.PathLike[str], name: str) -> None:
    """Delete a person's voiceprint.

    Raises:
        ValueError: Nobody of that name is enrolled.
    """
    try:
        _path(directory, name).unlink()
    except FileNotFoundError:
        raise ValueError(f"{directory} has no voice called {name!r}") from None


def _path(directory: str | os.PathLike[str], name: str) -> Path:
    """Name the file by a digest, so that no name can steer the path."""
    key = unicodedata.normalize("NFC", " ".join(name.split()).casefold())
    return Path(directory).expanduser() / (hashlib.sha256(key.encode()).hexdigest()[:32] + _SUFFIX)


def _read(path: Path) -> Voiceprint:
    try:
        return _voiceprints.validate_json(path.read_bytes())
    except ValidationError as error:
        raise ValueError(
            f"{path} is not a voiceprint ({error.errors()[0]['msg']}): "
            "delete it and enrol that person again"
        ) from None
