"""Writes audio files in any format."""

from fractions import Fraction

import av
import numpy as np
import soxr

from livekit_vibeasr.core.audio import SAMPLE_RATE


def write_audio(path, pcm, codec="pcm_s16le", rate=SAMPLE_RATE, layout="mono", omit_zeros=False):
    """The suffix picks the container. `omit_zeros` leaves silence out, as call recorders do."""
    channels = [pcm] * av.AudioLayout(layout).nb_channels
    return write_tracks(path, [channels], codec, rate, layout, omit_zeros)


def write_tracks(path, tracks, codec="pcm_s16le", rate=SAMPLE_RATE, layout=None, omit_zeros=False):
    """Each track is a list of channels. Short channels are padded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    layouts = [layout or ("mono", "stereo")[len(channels) - 1] for channels in tracks]
    with path.open("wb") as file, av.open(file, "w") as container:
        streams = [container.add_stream(codec, rate=rate, layout=each) for each in layouts]
        container.start_encoding()
        for stream, layout, channels in zip(streams, layouts, tracks, strict=True):
            length = max(map(len, channels))
            pcm = np.stack([np.pad(each, (0, length - len(each))) for each in channels], axis=1)
            if rate != SAMPLE_RATE:
                pcm = soxr.resample(pcm, SAMPLE_RATE, rate)
            for start in range(0, len(pcm), rate // 10):
                piece = pcm[start : start + rate // 10]
                if piece.any() or not omit_zeros:
                    frame = av.AudioFrame.from_ndarray(piece.reshape(1, -1), "s16", layout)
                    frame.rate, frame.pts, frame.time_base = rate, start, Fraction(1, rate)
                    container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return path


def damage(path, at_s, num_bytes=600):
    """Zero some bytes, from the first packet that is played after `at_s`."""
    with path.open("rb") as file, av.open(file) as container:
        packets = (each for each in container.demux() if each.pos and each.pts)
        start = next(each.pos for each in packets if each.pts * each.time_base >= at_s)
    data = path.read_bytes()
    path.write_bytes(data[:start] + bytes(num_bytes) + data[start + num_bytes :])
    return path
