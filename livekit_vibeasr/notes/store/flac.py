"""FLAC that is whole after every frame, so that a file that a kill cuts short still plays."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from ...core.audio import SAMPLE_RATE, Pcm

# The signature, then the header of a last metadata block that is a STREAMINFO of 34 bytes.
_PREFIX = b"fLaC\x80\x00\x00\x22"
_LENGTH = slice(22, 26)  # the low 32 bits of the number of samples, which is 0 until it is known


def encode_with(codec: av.AudioCodecContext, pcm: Pcm) -> bytes:
    """Encode a second at a time: large frames would pile up until garbage is collected."""
    packets = []
    for start in range(0, len(pcm), SAMPLE_RATE):
        frame = av.AudioFrame.from_ndarray(pcm[None, start : start + SAMPLE_RATE], "s16", "mono")
        frame.sample_rate = SAMPLE_RATE
        packets += codec.encode(frame)
    return b"".join(map(bytes, packets))


class FlacEncoder:
    """Encodes one file piece by piece. It holds back at most one frame, which is 0.1 s."""

    def __init__(self) -> None:
        self.num_samples = 0
        self._codec = av.AudioCodecContext.create("flac", "w")
        self._codec.sample_rate, self._codec.layout, self._codec.format = SAMPLE_RATE, "mono", "s16"
        self._codec.open()

    @property
    def header(self) -> bytes:
        header = bytearray(_PREFIX + bytes(self._codec.extradata or b""))
        header[_LENGTH] = self.num_samples.to_bytes(4)
        return bytes(header)

    def encode(self, pcm: Pcm) -> bytes:
        self.num_samples += len(pcm)
        return encode_with(self._codec, pcm)

    def finish(self, file: BinaryIO) -> None:
        """Write the last frame, and the header again, which now has the length."""
        file.writelines(map(bytes, self._codec.encode(None)))
        file.seek(0)
        file.write(self.header)


def decode(path: Path) -> Iterator[tuple[int, Pcm]]:
    """Yield every frame that can be read, with its first sample's number.

    A file that is missing, cut short or damaged yields what it has.
    """
    with (
        contextlib.suppress(av.error.FileNotFoundError, av.InvalidDataError, av.EOFError),
        av.open(f"file:{path}", "r", format="flac") as container,
    ):
        for packet in container.demux(audio=0):
            with contextlib.suppress(av.InvalidDataError):
                for frame in packet.decode():
                    if (frame.rate, frame.format.name) == (SAMPLE_RATE, "s16"):
                        yield frame.pts or 0, np.asarray(frame.to_ndarray()[0], np.int16)


def count_samples(path: Path) -> int:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if num_samples := int.from_bytes(file.read(_LENGTH.stop)[_LENGTH]):
            return num_samples
    return max((first + len(pcm) for first, pcm in decode(path)), default=0)
