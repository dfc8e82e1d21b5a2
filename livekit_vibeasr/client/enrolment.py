"""Makes voiceprints, and keeps them in a folder: one private file for each enrolled person."""

import hashlib
import os
import unicodedata
from pathlib import Path

from livekit.agents import APIConnectOptions
from pydantic import TypeAdapter, ValidationError

from ..core.audio import Pcm
from ..core.voices import Voiceprint, VoiceTracker
from ..files import write_files
from .options import Options
from .servers import Endpoint
from .transcriber import transcribe
from .vad import DefaultVAD

_SUFFIX = ".voice.json"
_CONNECT = APIConnectOptions(timeout=300.0)
"""A server fetches and loads its voice encoder when the first shared microphone connects."""
_voiceprints = TypeAdapter(Voiceprint)


async def hear_voice(name: str, pcm: Pcm, endpoint: Endpoint) -> Voiceprint:
    """Have a server embed a recording of one person. Nothing is stored.

    Raises:
        ValueError: The name or the recording is unusable.
        APIError: The server refused, or was not reached.
    """
    tracker = VoiceTracker()
    await transcribe(pcm, Options(endpoint, DefaultVAD(), shared_mic=True), tracker, retry=_CONNECT)
    return tracker.voiceprint(name)


def load_voices(directory: str | os.PathLike[str]) -> tuple[Voiceprint, ...]:
    """Return the folder's voiceprints in order of name.

    Raises:
        ValueError: There is no such folder, or one of its voiceprints is damaged.
    """
    if not Path(directory).expanduser().is_dir():
        raise ValueError(
            f"{directory} is not a folder of voices: make one with `vibeasr voices add`"
        )
    return tuple(sorted(map(_read, _files(directory)), key=lambda voiceprint: voiceprint.name))


def save_voice(directory: str | os.PathLike[str], voiceprint: Voiceprint) -> None:
    """Store a voiceprint that only this user can read, in place of any with the same name."""
    # The file is named by a digest, so that no name can steer the path.
    digest = hashlib.sha256(_key(voiceprint.name).encode()).hexdigest()
    path = Path(directory).expanduser() / f"{digest[:32]}{_SUFFIX}"
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_files({path: _voiceprints.dump_json(voiceprint)})


def is_enrolled(directory: str | os.PathLike[str], name: str) -> bool:
    return bool(_files_of(directory, name))


def forget_voice(directory: str | os.PathLike[str], name: str) -> None:
    """Delete a person's voiceprint, and any copy of it in the folder.

    Raises:
        ValueError: Nobody of that name is enrolled, or a voiceprint is damaged.
    """
    paths = _files_of(directory, name)
    if not paths:
        raise ValueError(f"{directory} has no voice called {name!r}")
    for path in paths:
        path.unlink()


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def _files(directory: str | os.PathLike[str]) -> list[Path]:
    """Hidden files are other programs' records, such as the ones macOS adds to an archive."""
    folder = Path(directory).expanduser()
    paths = folder.iterdir() if folder.exists() else ()
    return [path for path in paths if path.match(f"[!.]*{_SUFFIX}")]


def _files_of(directory: str | os.PathLike[str], name: str) -> list[Path]:
    return [path for path in _files(directory) if _key(_read(path).name) == _key(name)]


def _read(path: Path) -> Voiceprint:
    try:
        return _voiceprints.validate_json(path.read_bytes())
    except ValidationError as error:
        raise ValueError(
            f"{path} is not a voiceprint ({error.errors()[0]['msg']}): "
            "delete it and enrol that person again"
        ) from None
