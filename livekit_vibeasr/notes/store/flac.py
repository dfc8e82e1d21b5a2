"""FLAC that is whole after every frame, so that a file that a kill cuts short still plays."""

import contextlib
import struct
from collections.abc import Generator
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from ...core.audio import SAMPLE_RATE, Pcm
from ...media.decoder import ANY_TAGS

# The signature, then the header of a STREAMINFO block of 34 bytes.
_SIGNATURE = b"fLaC"
_PREFIX = _SIGNATURE + b"\x00\x00\x00\x22"
_LAST_BLOCK_IS_COMMENTS = b"\x84"
_TAG = "VIBEASR_TAKE"
_LENGTH = slice(22, 26)  # the low 32 bits of the number of samples, which is 0 until it is known
_UNREADABLE = av.error.FileNotFoundError, av.InvalidDataError, av.EOFError


def encode_with(codec: av.AudioCodecContext, pcm: Pcm) -> bytes:
    """Encode a second at a time: large frames would pile up until garbage is collected."""
    packets = []
    for start in range(0, len(pcm), SAMPLE_RATE):
        frame = av.AudioFrame.from_ndarray(pcm[None, start : start + SAMPLE_RATE], "s16", "mono")
        frame.sample_rate = SAMPLE_RATE
        packets += codec.encode(frame)
    return b"".join(map(bytes, packets))


class FlacEncoder:
    """Encodes one file piece by piece. It holds back at most one frame, which is 0.1 s.

    Args:
        description: UTF-8 text that the file carries as a tag, for `read_description`.
    """

    def __init__(self, description: bytes = b"") -> None:
        self.num_samples = 0
        tag = f"{_TAG}=".encode() + description
        # An empty vendor string, the number of tags, and the one tag with its length.
        self._comments = struct.pack("<III", 0, 1, len(tag)) + tag
        self._codec = av.AudioCodecContext.create("flac", "w")
        self._codec.sample_rate, self._codec.layout, self._codec.format = SAMPLE_RATE, "mono", "s16"
        self._codec.open()

    @property
    def header(self) -> bytes:
        header = bytearray(_PREFIX + bytes(self._codec.extradata or b""))
        header[_LENGTH] = self.num_samples.to_bytes(4)
        return bytes(
            header + _LAST_BLOCK_IS_COMMENTS + len(self._comments).to_bytes(3) + self._comments
        )

    def encode(self, pcm: Pcm) -> bytes:
        self.num_samples += len(pcm)
        return encode_with(self._codec, pcm)

    def finish(self, file: BinaryIO) -> None:
        """Write the last frame, and the header again, which now has the length."""
        file.writelines(map(bytes, self._codec.encode(None)))
        file.seek(0)
        file.write(self.header)


def decode(path: Path) -> Generator[tuple[int, Pcm], None, None]:
    """Yield every frame that can be read, with its first sample's number.

    A file that is missing, cut short or damaged yields what it has.
    """
    with (
        contextlib.suppress(*_UNREADABLE),
        _open(path) as container,
    ):
        for packet in container.demux(audio=0):
            with contextlib.suppress(av.InvalidDataError):
                for frame in packet.decode():
                    if (frame.rate, frame.format.name) == (SAMPLE_RATE, "s16"):
                        yield frame.pts or 0, np.asarray(frame.to_ndarray()[0], np.int16)


def read_description(path: Path) -> str:
    with contextlib.suppress(*_UNREADABLE), _open(path) as container:
        return container.metadata.get(_TAG, "")
    return ""


def stated_length(path: Path) -> int | None:
    """Return the header's number of samples: 0 if the file was left open, None with no header."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if (header := file.read(_LENGTH.stop)).startswith(_SIGNATURE):
            return int.from_bytes(header[_LENGTH])
    return None


def count_samples(path: Path) -> int:
    return stated_length(path) or max((at + len(pcm) for at, pcm in decode(path)), default=0)


def is_whole(path: Path) -> bool:
    """Whether every sample can be decoded, up to the length that the header gives, if any."""
    end = 0
    for first, pcm in decode(path):
        if first != end:
            return False
        end += len(pcm)
    return stated_length(path) in (0, end)


def _open(path: Path) -> av.container.InputContainer:
    container: av.container.InputContainer = av.open(f"file:{path}", "r", format="flac", **ANY_TAGS)
    return container
