"""The one audio file that the minutes' page plays: every track, without echo, from time 0."""

import os

import av
import numpy as np

from ..core.audio import SAMPLE_RATE, to_samples
from .folder.audio import PIECE_S, Reader, Recording
from .folder.flac import encode_with
from .folder.meeting import MIX, Meeting, open_private
from .threads import in_thread

_BIT_RATE = 40_000
"""MP3, which every browser plays, at a constant rate, by which they seek exactly."""


async def write_mix(meeting: Meeting, recording: Recording) -> None:
    path, reader = meeting.path / MIX, Reader(recording)
    codec = av.AudioCodecContext.create("libmp3lame", "w")
    codec.sample_rate, codec.layout, codec.format = SAMPLE_RATE, "mono", "s16p"
    codec.bit_rate, codec.options = _BIT_RATE, {"compression_level": "9"}

    def append(start_s: float) -> None:
        end_s = min(start_s + PIECE_S, recording.end_s)
        total = np.zeros(to_samples(end_s) - to_samples(start_s), np.int32)
        for track in recording.tracks:
            if recording.spans(track).within(start_s, end_s):
                total += reader.read(track, start_s, end_s)
        with open(draft, "ab", opener=open_private) as file:
            file.write(encode_with(codec, total.clip(-32768, 32767).astype(np.int16)))
            if end_s == recording.end_s:
                file.writelines(map(bytes, codec.encode(None)))
                file.flush()
                os.fsync(file.fileno())

    draft = path.with_suffix(".draft")
    try:
        draft.unlink(missing_ok=True)
        for start_s in np.arange(0, recording.end_s, PIECE_S).tolist():
            await in_thread(append, start_s)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
