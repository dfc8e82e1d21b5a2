"""Files that only their owner can read, and that are replaced whole or not at all."""

import contextlib
import glob
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO


def open_private(path: str | Path, flags: int) -> int:
    """An `opener` for `open`, whose new files only their owner can read."""
    return os.open(path, flags, 0o600)


def sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` if the block ends without an error."""
    prefix = f".{path.name}.draft-"
    for left_by_a_kill in path.parent.glob(f"{glob.escape(prefix)}*"):
        left_by_a_kill.unlink(missing_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=prefix)
    try:
        with open(descriptor, "wb") as file:
            yield file
            sync(file)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Replace files in the order given, and none until all of them are on disk."""
    with contextlib.ExitStack() as stack:
        for path, data in reversed(list(contents.items())):
            file = stack.enter_context(atomic_write(path))
            file.write(data)
            sync(file)
