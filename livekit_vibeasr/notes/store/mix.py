"""The one audio file that the minutes' page plays: every track, without echo, from time 0."""

import contextlib
from collections.abc import Generator

import av
import numpy as np

from ...core.audio import SAMPLE_RATE, to_samples
from ...files import atomic_write
from .audio import PIECE_S, AudioReader, RecordedAudio
from .flac import encode_with
from .folder import MIX, MeetingFolder

_BIT_RATE = 40_000
"""Every browser plays MP3, and can seek in it exactly if its bit rate is constant."""


def has_mix(meeting: MeetingFolder, recording: RecordedAudio) -> bool:
    """Whether there is a mix that starts with an MP3 frame, and is as long as the audio."""
    with contextlib.suppress(FileNotFoundError), (meeting.path / MIX).open("rb") as file:
        return file.read(1) == b"\xff" and 8 * file.seek(0, 2) >= _BIT_RATE * recording.end_s
    return False


def write_mix(meeting: MeetingFolder, recording: RecordedAudio) -> Generator[None, None, None]:
    """Write the mix, in steps for `in_steps`."""
    reader = AudioReader(recording)
    codec = av.AudioCodecContext.create("libmp3lame", "w")
    codec.sample_rate, codec.layout, codec.format = SAMPLE_RATE, "mono", "s16p"
    codec.bit_rate, codec.options = _BIT_RATE, {"compression_level": "9"}
    with atomic_write(meeting.path / MIX) as file:
        for start_s in np.arange(0, recording.end_s, PIECE_S).tolist():
            end_s = min(start_s + PIECE_S, recording.end_s)
            total = np.zeros(to_samples(end_s) - to_samples(start_s), np.int32)
            for track in recording.tracks:
                if recording.spans(track).within(start_s, end_s):
                    total += reader.read(track, start_s, end_s)
            file.write(encode_with(codec, total.clip(-32768, 32767).astype(np.int16)))
            yield
        file.writelines(map(bytes, codec.encode(None)))
