"""Reads the sound of an audio or video file, in the product's one format."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer

from .core.audio import SAMPLE_RATE, Pcm, to_samples, to_seconds

# FFmpeg also knows playlists and scripts that name other files and hosts. It is given only
# containers that hold their own sound, and no protocol with which to open anything else.
_CONFINED = {
    "format_whitelist": "aac,aiff,amr,asf,au,avi,caf,flac,flv,matroska,mov,mp3,mpeg,mpegts,"
    "nistsphere,ogg,w64,wav",
    "protocol_whitelist": "none",
}
# PyAV 19 reads tags in any encoding. Python 3.11 has only earlier ones, which must be told to.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
_MIN_HOLE_S = 0.1
_MAX_HOLE_S = 3600.0


class AudioFileError(ValueError):
    """A file holds no usable audio. The message is one line, and names the cause."""


def read_audio(source: Path | BinaryIO) -> Iterator[Pcm]:
    """Return a file's sound as short pieces of 24 kHz mono, decoded as they are asked for.

    An open file must be at its start, and stays the caller's to close.

    Raises:
        AudioFileError: At once if the file is missing, empty or not audio, and from the
            iterator if it is damaged further on.
    """
    name = str(source) if isinstance(source, Path) else "the file"
    pieces = _read(source, name if name.isprintable() else repr(name))
    return itertools.chain([next(pieces)], pieces)


def stated_duration_s(path: Path) -> float | None:
    """Return the length that a readable file's header claims. A pipe is left unread."""
    if not path.is_file():
        return None
    with path.open("rb") as file, _open(file, str(path)) as container:
        return container.duration / av.time_base if container.duration else None


def _read(source: Path | BinaryIO, name: str) -> Iterator[Pcm]:
    num_samples = 0
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
            container = stack.enter_context(_open(file, name))
            for piece in _on_the_clock(_frames(container), container.start_time):
                num_samples += len(piece)
                yield piece
            if _is_cut_short(container, to_seconds(num_samples)):
                raise ValueError("the sound ends early")
        except AudioFileError:
            raise
        except (av.FFmpegError, ValueError) as error:
            raise AudioFileError(
                f"{name} is damaged after {to_seconds(num_samples):.1f} s: copy or save it again"
            ) from error
        except OSError as error:
            raise AudioFileError(f"cannot read {name}: {error.strerror}") from error
    if not num_samples:
        raise AudioFileError(f"{name} is not audio, or has a header but no sound")


def _open(file: BinaryIO, name: str) -> InputContainer:
    if file.seekable():
        if not file.read(1):
            raise AudioFileError(f"{name} is empty")
        file.seek(0)
    try:
        container = av.open(file, "r", container_options=_CONFINED, **_ANY_TAGS)
    except (av.FFmpegError, OSError) as error:
        raise AudioFileError(
            f"{name} is not audio, or is damaged: use WAV, FLAC, MP3, M4A, Ogg, WebM or a video"
        ) from error
    if not container.streams.audio:
        container.close()
        raise AudioFileError(f"{name} has no audio track")
    return container


def _is_cut_short(container: InputContainer, heard_s: float) -> bool:
    """Other formats only estimate their length, and a video may outlast its sound."""
    exact = {"flac", "matroska", "mov", "ogg"} & set(container.format.name.split(","))
    stated_s = ((container.duration or 0) - max(0, container.start_time or 0)) / av.time_base
    return bool(exact) and len(container.streams) == 1 and heard_s < stated_s - 1.0


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    for packet in container.demux(container.streams.audio[0]):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            # Taggers leave their records between and after an MP3's frames.
            if container.format.name != "mp3":
                raise


def _on_the_clock(frames: Iterable[av.AudioFrame], start_time: int | None) -> Iterator[Pcm]:
    """Keep the silences that a call's recording leaves out, so that tracks stay in step."""
    due_s = (start_time or 0) / av.time_base
    for _, run in itertools.groupby(frames, lambda f: (f.format.name, f.layout.name, f.rate)):
        resampler = av.AudioResampler("s16", rate=SAMPLE_RATE)
        for frame in run:
            hole_s = (frame.time or 0.0) - due_s
            if hole_s > _MAX_HOLE_S:
                raise ValueError("the timestamps jump")
            if hole_s > _MIN_HOLE_S:
                yield from _silence(to_samples(hole_s))
                due_s += hole_s
            due_s += frame.samples / frame.rate
            yield from map(_to_pcm, resampler.resample(frame))
        yield from map(_to_pcm, resampler.resample(None))


def _silence(num_samples: int) -> Iterator[Pcm]:
    for start in range(0, num_samples, SAMPLE_RATE):
        yield np.zeros(min(SAMPLE_RATE, num_samples - start), np.int16)


def _to_pcm(frame: av.AudioFrame) -> Pcm:
    """FFmpeg's own mix would drop the fourth of six microphones, taking it for a subwoofer."""
    channels = frame.to_ndarray().reshape(frame.samples, -1)
    return np.array(np.rint(channels.mean(axis=1)), np.int16)
