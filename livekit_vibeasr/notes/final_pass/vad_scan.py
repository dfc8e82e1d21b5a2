"""Finds the speech in each track, where the echo remover took sound out, and any damage."""

import math
from dataclasses import dataclass, is_dataclass
from functools import partial

import numpy as np
import numpy.typing as npt
from livekit.agents.vad import VAD

from ...client.speech import find_speech
from ...core.audio import Pcm, to_samples, to_seconds
from ...core.echo import BLOCK_SAMPLES
from ...core.transcript import Span, Spans, TrackKey
from ..store.audio import PIECE_S, AudioReader, RecordedAudio
from ..store.threads import in_thread
from .checkpoints import Checkpoints

STEP_S = 600.0

_BLOCK_S = to_seconds(BLOCK_SAMPLES)
_MARGIN_S = 1.0
_ENDPOINT_S = 0.3
# Mean squares of 16-bit samples. Sound above -50 dBFS always reaches the VAD, and below -75 never.
_LOUDEST_NOISE = 10_000.0
_QUIETEST_SOUND = 30.0
_OVER_NOISE = 2.5  # 4 dB
_ECHO_SHARE = 0.5


@dataclass(frozen=True)
class VadScan:
    """When a track had speech, when echo was removed from it, and where its files are damaged."""

    speech: Spans
    echo: Spans
    damaged: Spans


_Found = dict[str, list[Span]]


def vad_settings(vad: VAD) -> object:
    """Return what tells one VAD from another in a checkpoint's name. LiveKit has no such value."""
    settings = vars(vad).items()
    return type(vad), [(k, v) for k, v in settings if isinstance(v, int | float) or is_dataclass(v)]


async def scan_track(
    recording: RecordedAudio, track: TrackKey, vad: VAD, checkpoints: Checkpoints
) -> VadScan:
    reader, recorded = AudioReader(recording), recording.spans(track)
    steps = []
    for number in range(math.ceil(recording.end_s / STEP_S)):
        if spans := recorded.within(number * STEP_S, (number + 1) * STEP_S):
            inputs = vad_settings(vad), track, spans
            search = partial(_search, reader, track, spans, vad)
            steps.append(await checkpoints.step(inputs, _Found, search))
    kinds = "speech", "echo", "damaged"
    return VadScan(*(Spans(span for step in steps for span in step[kind]) for kind in kinds))


async def _search(reader: AudioReader, track: TrackKey, spans: list[Span], vad: VAD) -> _Found:
    speech: list[Span] = []
    echo: list[Span] = []
    for start_s, end_s in spans:
        before: Pcm = np.zeros(0, np.int16)
        for at_s in np.arange(start_s, end_s, PIECE_S).tolist():
            heard, pcm = await in_thread(reader.read_both, track, at_s, min(at_s + PIECE_S, end_s))
            echo += _where(_power(pcm) < _ECHO_SHARE * _power(heard), at_s)
            # The VAD hears the last second again, so a word that straddles two pieces is found.
            pcm, at_s = np.concatenate([before, pcm]), at_s - to_seconds(len(before))
            before = pcm[-to_samples(_MARGIN_S) :]
            speech += [Span(at_s + low, at_s + high) for low, high in await _speech(pcm, vad)]
    return {"speech": speech, "echo": echo, "damaged": list(reader.damaged)}


async def _speech(pcm: Pcm, vad: VAD) -> list[Span]:
    """Run the VAD only where there is more than steady noise, which saves most of its time."""
    power = _power(pcm)
    if not power.any():
        return []
    noise = float(np.percentile(power, 10))
    sound = _where(power > np.clip(_OVER_NOISE * noise, _QUIETEST_SOUND, _LOUDEST_NOISE), 0.0)
    widened = Spans((max(0.0, low - _MARGIN_S), high + _MARGIN_S) for low, high in sound)
    pieces = [(to_samples(low), pcm[to_samples(low) : to_samples(high)]) for low, high in widened]
    return [stretch.span for stretch in await find_speech(pieces, vad, _ENDPOINT_S)]


def _power(pcm: Pcm) -> npt.NDArray[np.float32]:
    blocks = pcm[: len(pcm) // BLOCK_SAMPLES * BLOCK_SAMPLES].reshape(-1, BLOCK_SAMPLES)
    power: npt.NDArray[np.float32] = blocks.var(axis=1, dtype=np.float32)
    return power


def _where(blocks: npt.NDArray[np.bool_], start_s: float) -> list[Span]:
    edges = start_s + _BLOCK_S * np.flatnonzero(np.diff(blocks, prepend=False, append=False))
    return list(map(Span, edges[::2].tolist(), edges[1::2].tolist()))
