"""A part's audio as a FLAC file, for the offline model."""

from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager, closing
from pathlib import Path

import numpy as np

from ...core.audio import to_samples
from ..folder.audio import Reader
from ..folder.flac import Encoder
from ..folder.meeting import open_private
from ..threads import in_thread
from .plan import Part


@asynccontextmanager
async def encoded(reader: Reader, part: Part, directory: Path) -> AsyncIterator[Path]:
    """A part's audio as a file, since an hour of it would double the bot's memory."""
    path = directory / "part.flac"
    try:
        with closing(_write(reader, part, path)) as steps:
            while await in_thread(next, steps, False):
                pass
        yield path
    finally:
        await in_thread(path.unlink, missing_ok=True)


def _write(reader: Reader, part: Part, path: Path) -> Generator[bool, None, None]:
    """Works in short steps, so that the pass can be cancelled between them."""
    encoder = Encoder()
    with open(path, "wb", opener=open_private) as file:
        file.write(encoder.header)
        for index, piece in enumerate(part.pieces):
            file.write(encoder.encode(np.zeros(to_samples(part.space_s) if index else 0, np.int16)))
            for pcm in reader.pieces(piece.track, piece.start_s, piece.end_s):
                file.write(encoder.encode(pcm))
                yield True
        encoder.finish(file)
