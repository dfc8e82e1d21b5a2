"""Turns audio into the rows that the language model reads."""

from typing import Any

import torch

from ...core.audio import Waveform
from ..base import Priority
from ..thread import InferenceThread
from .decoder import AudioItem


class Encoder:
    def __init__(self, network: Any, thread: InferenceThread) -> None:
        self._network = network
        self._thread = thread

    async def encode(self, audio: Waveform, priority: Priority) -> AudioItem:
        """Encode a whole number of frames from a cold start, as the model was trained."""
        return await self._thread.run(lambda: self.encode_blocking(audio), priority)

    @torch.inference_mode()
    def encode_blocking(self, audio: Waveform) -> AudioItem:
        weight = next(self._network.model.multi_modal_projector.parameters())
        samples = torch.tensor(audio, dtype=weight.dtype, device=weight.device)
        # Sampling adds noise, and the same audio would give different words each time.
        output = self._network.get_audio_features(samples[None, None], sample=False)
        return AudioItem(output.pooler_output[0])
