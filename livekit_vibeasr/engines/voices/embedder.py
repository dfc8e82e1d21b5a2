"""Gives each piece of a shared microphone's text the embedding of its voice."""

import hashlib
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ...core.audio import Waveform, to_samples
from ...core.protocol import Segment, VoiceCalibration
from ..base import Priority
from ..thread import InferenceThread
from .pieces import cut

_MIN_SAMPLES = to_samples(0.25)
"""Less speech than this says nothing about a voice."""
_OPENING_SAMPLES = to_samples(0.6)
_MAX_RECENT = 512
_DECIMALS = 3


class VoiceEncoder(Protocol):
    """A speaker-embedding model, with the calibration by which clients compare its embeddings."""

    @property
    def name(self) -> str: ...

    @property
    def calibration(self) -> VoiceCalibration: ...

    def embed(self, clips: Sequence[Waveform]) -> Waveform:
        """Return a row of unit length for each clip of speech. This blocks."""


class SegmentEmbedder:
    """Cuts segments where the speaker may change, and embeds each piece.

    It has a thread of its own, so that it never waits behind the speech model. An utterance is
    decoded many times as it grows, so the latest embeddings are kept, under digests of their audio.
    """

    def __init__(self, encoder: VoiceEncoder) -> None:
        self.name = encoder.name
        self.calibration = encoder.calibration
        self._encoder = encoder
        self._thread = InferenceThread("voices")
        self._recent: dict[bytes, tuple[float, ...]] = {}

    async def annotate(
        self, segments: Sequence[Segment], audio: Waveform, priority: Priority
    ) -> Sequence[Segment]:
        if not segments:
            return segments
        is_interim = priority is Priority.INTERIM
        return await self._thread.run(lambda: self._annotate(segments, audio, is_interim), priority)

    def _annotate(
        self, segments: Sequence[Segment], audio: Waveform, is_interim: bool
    ) -> list[Segment]:
        pieces = cut(segments, audio)
        annotated = []
        for piece in pieces:
            clip = np.concatenate([audio[:0], *(audio[e.start : e.stop] for e in piece.speech)])
            if is_interim and piece is pieces[-1]:
                # This piece is still growing. It follows the one before, or else its opening.
                is_needed = len(pieces) == 1 and len(clip) >= _OPENING_SAMPLES
                clip = clip[: _OPENING_SAMPLES if is_needed else 0]
            update = {}
            if len(clip) >= _MIN_SAMPLES:
                update = {"embedding": self._embed(clip), "embedded_samples": len(clip)}
            annotated.append(piece.segment.model_copy(update=update))
        return annotated

    def _embed(self, clip: Waveform) -> tuple[float, ...]:
        key = hashlib.sha256(clip.tobytes()).digest()
        embedding = self._recent.pop(key, None)
        if embedding is None:
            self._thread.check()
            (row,) = self._encoder.embed([clip])
            embedding = tuple(row.astype(float).round(_DECIMALS).tolist())
        self._recent[key] = embedding
        if len(self._recent) > _MAX_RECENT:
            del self._recent[next(iter(self._recent))]
        return embedding
