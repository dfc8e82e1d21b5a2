"""Turns windows of audio into the rows that the language model reads.

Windows that wait for the thread together are encoded together. None waits for company, and a
batch holds one priority, so no final pays for an interim beside it.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...core.audio import Waveform
from ..base import Priority
from ..thread import InferenceThread
from .decoder import AudioItem
from .graphs import capture

BATCH_SIZES = (8, 4, 2, 1)
MAX_INTERIM_BATCH = 4
"""A final may have to wait for the batch that is running."""


@dataclass(eq=False)
class _Window:
    audio: Waveform
    priority: Priority
    item: AudioItem | None = None


class Encoder:
    """Encodes windows of one size, each from a cold start, and leaves their rows on `device`."""

    def __init__(
        self, network: Any, thread: InferenceThread, window_samples: int, device: str
    ) -> None:
        self._thread = thread
        self._device = device
        self._dtype = network.dtype
        self._waiting: list[_Window] = []
        forward = functools.partial(encode_batch, network.model)
        self._forward: Callable[[torch.Tensor], torch.Tensor] = lambda samples: forward(
            samples.to(network.device)
        )
        if network.device.type == "cuda":
            batches = [
                torch.zeros(size, window_samples, dtype=network.dtype, device=network.device)
                for size in BATCH_SIZES
            ]
            self._forward = capture(forward, batches)

    async def encode(self, audio: Waveform, priority: Priority) -> AudioItem:
        self._waiting.append(window := _Window(audio, priority))
        try:
            return await self._thread.run(lambda: window.item or self._lead(window), priority)
        finally:
            self._waiting.remove(window)

    @torch.inference_mode()
    def encode_blocking(self, windows: Sequence[Waveform]) -> list[AudioItem]:
        """Their number must be one of `BATCH_SIZES`."""
        rows = self._forward(torch.from_numpy(np.stack(windows)).to(self._dtype))
        # A view would keep the whole batch alive, and a graph's next run would overwrite it.
        return [AudioItem(features.to(self._device, copy=True)) for features in rows]

    def _lead(self, first: _Window) -> AudioItem:
        """Encode a window, and others that would have been next. Their turns then cost nothing."""
        others = [
            window
            for window in self._waiting.copy()
            if window is not first and window.priority is first.priority and not window.item
        ]
        limit = MAX_INTERIM_BATCH if first.priority is Priority.INTERIM else BATCH_SIZES[0]
        size = next(size for size in BATCH_SIZES if size <= min(limit, 1 + len(others)))
        batch = [first, *others[: size - 1]]
        items = self.encode_blocking([window.audio for window in batch])
        for window, item in zip(batch, items, strict=True):
            window.item = item
        return items[0]


def encode_batch(model: Any, samples: torch.Tensor) -> torch.Tensor:
    """The acoustic latents stay without noise, which would give different words each time."""
    encoders = (model.acoustic_tokenizer_encoder, model.semantic_tokenizer_encoder)
    latents = (encoder(samples[:, None]).latents for encoder in encoders)
    rows: torch.Tensor = model.multi_modal_projector(*latents)
    return rows
