"""Objects cannot be appended to, so what a file has gained is stored beside it, in parts."""

import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

from ...files import write_files

PARTS = "parts"


def part_name(name: str, size: int, crc: int) -> str:
    """A part is named by all that precedes it, so it never attaches to another version."""
    return f"{PARTS}/{name}/{size}-{crc:08x}"


def with_parts(name: str, data: bytes, read: Callable[[str], bytes | None]) -> bytes:
    whole, crc = bytearray(data), zlib.crc32(data)
    while part := read(part_name(name, len(whole), crc)):
        whole += part
        crc = zlib.crc32(part, crc)
    return bytes(whole)


def join_parts(folder: Path) -> None:
    """Make the files whole in a folder that came from a store while it was being written."""

    def read(name: str) -> bytes | None:
        return (folder / name).read_bytes() if (folder / name).exists() else None

    parts = (folder / PARTS).rglob("*-????????")
    names = {part.parent.relative_to(folder / PARTS).as_posix() for part in parts}
    for name in names:
        if (folder / name).is_file():
            write_files({folder / name: with_parts(name, (folder / name).read_bytes(), read)})
    if names:
        shutil.rmtree(folder / PARTS)
