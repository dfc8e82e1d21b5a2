"""Opens a file with FFmpeg, and decodes each audio track around any damage."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from ..core.audio import SAMPLE_RATE, Pcm, to_samples, to_seconds
from ..core.transcript import Span
from .channels import downmix

MAX_TRACKS = 32

# FFmpeg also knows playlists and scripts that name other files and hosts. It is given only
# containers that hold their own sound, and no protocol with which to open anything else.
_CONFINED = {
    "format_whitelist": "aac,aiff,amr,asf,au,avi,caf,flac,flv,matroska,mov,mp3,mpeg,mpegts,"
    "nistsphere,ogg,w64,wav",
    "protocol_whitelist": "none",
}
# PyAV 19 reads tags in any encoding. Python 3.11 has only earlier ones, which must be told to.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
BLOCK = to_samples(0.1)
_MIN_HOLE_S = 0.1
_MAX_HOLE_S = 3600.0
_MIN_DAMAGE_S = 0.02
_MAX_DAMAGE_S = 24 * 3600.0
_MAX_FRAMING_BYTES = 400
"""Ogg, Matroska and FLAC have fewer bytes than this between packets, unless some were skipped."""
_MP3_TAG = re.compile(rb"ID3|TAG|APETAGEX|LYRICSBEGIN")


class AudioFileError(ValueError):
    """A file holds no usable audio. The message is one line, and names the cause."""


def stated_duration_s(path: Path) -> float | None:
    """Return the length that a readable file's header claims. A pipe is left unread."""
    if not path.is_file():
        return None
    with path.open("rb") as file, _open(file, display_name(path)) as container:
        return container.duration / av.time_base if container.duration else None


class _Packet(NamedTuple):
    """A packet of sound, and how often the demuxer has skipped unreadable bytes before it."""

    data: Any
    num_skips: int


class Demuxer:
    """An open file, which is read once for all of its audio tracks.

    Attributes:
        lost_to_s: Set if the file stops early, to where it should have ended if that is known.
    """

    def __init__(self, source: Path | BinaryIO) -> None:
        self._name = display_name(source)
        with contextlib.ExitStack() as stack, self._reading():
            file = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
            self._container = _open(file, self._name)
            self._closing = stack.pop_all()
        self._file = file
        self.seekable = file.seekable()
        self.formats = set(self._container.format.name.split(","))
        self.origin_s = (self._container.start_time or 0) / av.time_base
        self.num_tracks = len(self._container.streams.audio)
        self.lost_to_s: float | None = None

    def decoders(self, start_s: float) -> list["TrackDecoder"]:
        """Return the tracks that have sound. Raises if there are none."""
        streams = self._container.streams.audio
        known = [stream.index for stream in streams if stream.codec_context]
        for stream in streams:
            if stream.codec_context and stream.codec_context.name == "flac":
                # Otherwise a damaged frame is decoded as noise.
                stream.codec_context.options = {"err_detect": "crccheck+explode"}
        packets = self._packets(known)
        tracks = [
            TrackDecoder(self, index, copy, to_samples(start_s))
            for index, copy in zip(known, itertools.tee(packets, len(known)), strict=True)
        ]
        if not any(track.num_channels for track in tracks):
            self._closing.close()
            raise AudioFileError(f"{self._name} is not audio, or has a header but no sound")
        return [track for track in tracks if track.num_channels]

    def rewind(self) -> None:
        """Let another `Demuxer` read the same source."""
        if not self._file.closed:
            self._file.seek(0)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AudioFileError(f"cannot read {self._name}: {error.strerror}") from error

    def _packets(self, streams: Sequence[int]) -> Iterator[_Packet]:
        """Some demuxers skip damage with no error, which only the packets' positions show."""
        skips_silently = bool(self.formats & {"flac", "matroska", "ogg"})
        position, end, num_skips, read_to_s = None, 0, 0, 0.0
        stated_s = (self._container.duration or 0) / av.time_base
        with self._closing:
            try:
                for packet in self._container.demux():
                    if skips_silently and packet.pos not in (None, position):
                        num_skips += bool(position and packet.pos - end > _MAX_FRAMING_BYTES)
                        position = end = packet.pos
                    end += packet.size
                    if packet.pts is not None:
                        ends = (packet.pts + (packet.duration or 0)) * packet.time_base
                        read_to_s = max(read_to_s, float(ends))
                    if packet.stream.index in streams:
                        yield _Packet(packet, num_skips)
                # Other formats only estimate their length.
                if not (skips_silently or "mov" in self.formats) or read_to_s >= stated_s - 1.0:
                    return
            except (av.FFmpegError, OSError):
                pass
        self.lost_to_s = stated_s - max(0.0, self.origin_s)


@dataclass
class TrackDecoder:
    """Decodes one audio track onto the file's clock, and notes where it is damaged.

    Attributes:
        lead: Samples of silence before the file.
        blocks: The sound, in blocks of shape (channels, samples).
        num_channels: Those of the first frame, or 0 if there is none.
    """

    demuxer: Demuxer
    index: int
    packets: Iterator[_Packet]
    lead: int
    damage: list[Span] = field(default_factory=list)
    _due_s: float = 0.0

    def __post_init__(self) -> None:
        frames = self._frames()
        first = list(itertools.islice(frames, 1))
        self.num_channels = first[0][1].layout.nb_channels if first else 0
        self.blocks = _in_blocks(self._resample(itertools.chain(first, frames)))

    def _frames(self) -> Iterator[tuple[float, av.AudioFrame]]:
        """Yield each frame, with the seconds of silence that belong before it.

        A hole in the timestamps is silence that a recorder left out, unless bytes were lost there.
        """
        origin_s, is_mp3 = self.demuxer.origin_s, "mp3" in self.demuxer.formats
        failed_s, in_tag, num_skips, skipped_at_s = 0.0, is_mp3, 0, -np.inf
        for packet, skips in self.packets:
            if skips > num_skips:
                num_skips, skipped_at_s = skips, self._due_s
            if packet.stream.index != self.index:
                continue
            try:
                frames = packet.decode()
            except av.FFmpegError:
                # Taggers leave their records before, between and after an MP3's frames.
                in_tag = in_tag or (is_mp3 and bool(_MP3_TAG.search(bytes(packet))))
                if not in_tag:
                    failed_s += max(_MIN_DAMAGE_S, (packet.duration or 0) * packet.time_base)
                continue
            for frame in frames:
                hole_s = 0.0 if frame.time is None else frame.time - origin_s - self._due_s
                if hole_s > _MAX_HOLE_S:
                    origin_s, hole_s, failed_s = origin_s + hole_s, 0.0, failed_s + _MIN_DAMAGE_S
                if failed_s or (hole_s > _MIN_DAMAGE_S and self._due_s < skipped_at_s + 1.0):
                    self._lose(max(hole_s, failed_s))
                    hole_s = max(hole_s, 0.0)
                elif hole_s < _MIN_HOLE_S:
                    hole_s = 0.0
                self._due_s += hole_s + frame.samples / frame.rate
                failed_s, in_tag = 0.0, False
                yield hole_s, frame
        if (end_s := self.demuxer.lost_to_s) is not None:
            self._lose(max(_MIN_DAMAGE_S, end_s - self._due_s))
        elif failed_s and not is_mp3:
            self._lose(failed_s)

    def _lose(self, length_s: float) -> None:
        start_s = to_seconds(self.lead) + self._due_s
        self.damage.append(Span(start_s, start_s + min(length_s, _MAX_DAMAGE_S)))

    def _resample(self, frames: Iterable[tuple[float, av.AudioFrame]]) -> Iterator[Pcm]:
        """Files that were joined can change their format on the way."""
        yield from self._silence(self.lead)
        for _, run in itertools.groupby(frames, lambda each: _format(each[1])):
            resampler = av.AudioResampler("s16", rate=SAMPLE_RATE)
            for hole_s, frame in run:
                yield from self._silence(to_samples(hole_s))
                yield from map(self._to_pcm, resampler.resample(frame))
            yield from map(self._to_pcm, resampler.resample(None))

    def _silence(self, num_samples: int) -> Iterator[Pcm]:
        for start in range(0, num_samples, BLOCK):
            yield np.zeros((self.num_channels, min(BLOCK, num_samples - start)), np.int16)

    def _to_pcm(self, frame: av.AudioFrame) -> Pcm:
        channels: Pcm = np.array(frame.to_ndarray().reshape(frame.samples, -1).T, np.int16)
        if len(channels) == self.num_channels:
            return channels
        return np.tile(next(downmix([channels])), (self.num_channels, 1))


def _format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.rate


def _in_blocks(pieces: Iterable[Pcm]) -> Iterator[Pcm]:
    rest: Pcm | None = None
    for piece in pieces:
        rest = piece if rest is None else np.concatenate([rest, piece], axis=1)
        while rest.shape[1] >= BLOCK:
            yield rest[:, :BLOCK]
            rest = rest[:, BLOCK:]
    if rest is not None and rest.size:
        yield rest


def display_name(source: Path | BinaryIO) -> str:
    name = str(source) if isinstance(source, Path) else "the file"
    return name if name.isprintable() else repr(name)


def _open(file: BinaryIO, name: str) -> InputContainer:
    if file.seekable():
        if not file.read(1):
            raise AudioFileError(f"{name} is empty")
        file.seek(0)
    try:
        container: InputContainer = av.open(file, "r", container_options=_CONFINED, **ANY_TAGS)
    except (av.FFmpegError, OSError) as error:
        raise AudioFileError(
            f"{name} is not audio, or is damaged: use WAV, FLAC, MP3, M4A, Ogg, WebM or a video"
        ) from error
    if not 0 < (num_tracks := len(container.streams.audio)) <= MAX_TRACKS:
        container.close()
        cause = f"over {MAX_TRACKS} audio tracks" if num_tracks else "no audio track"
        raise AudioFileError(f"{name} has {cause}")
    return container
