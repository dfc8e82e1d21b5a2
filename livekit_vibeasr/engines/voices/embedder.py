"""Gives each piece of a shared microphone's text the embedding of its voice."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ...core.audio import Waveform, to_samples
from ...core.protocol import Segment
from ..base import Priority
from ..thread import InferenceThread
from .pieces import cut

_MIN_SAMPLES = to_samples(0.25)
"""Less speech than this says nothing about a voice."""
_DECIMALS = 3


class VoiceEncoder(Protocol):
    """A speaker-embedding model. The client's thresholds, in `core.voices`, are fitted to it."""

    @property
    def name(self) -> str: ...

    def embed(self, clips: Sequence[Waveform]) -> Waveform:
        """Return a row of unit length for each clip of speech. This blocks."""


class SegmentEmbedder:
    """Cuts segments where the speaker may change, and embeds each piece.

    It has a thread of its own, so that it never waits behind the speech model.
    """

    def __init__(self, encoder: VoiceEncoder) -> None:
        self.name = encoder.name
        self._encoder = encoder
        self._thread = InferenceThread("voices")

    async def annotate(
        self, segments: Sequence[Segment], audio: Waveform, priority: Priority
    ) -> Sequence[Segment]:
        if not segments:
            return segments
        return await self._thread.run(lambda: self._annotate(segments, audio), priority)

    def _annotate(self, segments: Sequence[Segment], audio: Waveform) -> list[Segment]:
        pieces = cut(segments, audio)
        clips = {
            index: np.concatenate([audio[run.start : run.stop] for run in piece.speech])
            for index, piece in enumerate(pieces)
            if sum(map(len, piece.speech)) >= _MIN_SAMPLES
        }
        annotated = [piece.segment for piece in pieces]
        if clips:
            rows = self._encoder.embed(list(clips.values())).astype(float).round(_DECIMALS)
            for index, row in zip(clips, rows.tolist(), strict=True):
                annotated[index] = annotated[index].model_copy(update={"embedding": tuple(row)})
        return annotated
