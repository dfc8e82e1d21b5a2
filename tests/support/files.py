"""Writes audio files in any format."""

from fractions import Fraction

import av
import numpy as np
import soxr

from livekit_vibeasr.core.audio import SAMPLE_RATE


def write_audio(path, pcm, codec="pcm_s16le", rate=SAMPLE_RATE, layout="mono", omit_zeros=False):
    """The suffix picks the container. `omit_zeros` leaves silence out, as call recorders do."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if rate != SAMPLE_RATE:
        pcm = soxr.resample(pcm, SAMPLE_RATE, rate)
    with path.open("wb") as file, av.open(file, "w") as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        container.start_encoding()
        for start in range(0, len(pcm), rate // 10):
            piece = pcm[start : start + rate // 10]
            if piece.any() or not omit_zeros:
                channels = np.repeat(piece, av.AudioLayout(layout).nb_channels)[None]
                frame = av.AudioFrame.from_ndarray(channels, "s16", layout)
                frame.rate, frame.pts, frame.time_base = rate, start, Fraction(1, rate)
                container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
