"""VibeVoice-ASR-Streaming behind the engine interface."""

from collections.abc import AsyncIterator
from pathlib import Path

import numpy as np
import torch

from ...core.audio import Waveform
from ...core.protocol import ModelInfo, Open
from ..base import Priority
from ..thread import InferenceThread
from .checkpoint import Checkpoint, read_checkpoint
from .decoder import Decoder, Item
from .encoder import Encoder
from .recognizer import Counters, VibeVoiceRecognizer
from .releases import LANGUAGES
from .sequence import MAX_CHUNK_TOKENS, Sequencer
from .transformers_decoder import TransformersDecoder


class VibeVoiceEngine:
    interim_rest = 1.0

    def __init__(self, checkpoint: Checkpoint, *, name: str) -> None:
        self.info = ModelInfo(
            name=name, languages=LANGUAGES, labels=True, word_times=False, keyterms=True
        )
        self.checkpoint = checkpoint
        self.counters = Counters()
        self.thread = InferenceThread("vibevoice")
        self.encoder = Encoder(checkpoint.network, self.thread)
        decoder = TransformersDecoder(checkpoint.network, self.thread)
        self.decoder: Decoder = decoder
        # The first run sets up kernels and pages the weights in; no caller should wait for that.
        silence = np.zeros(checkpoint.geometry.window_samples, dtype=np.float32)
        decoder.warm_up([*checkpoint.vocabulary.prompt(()), self.encoder.encode_blocking(silence)])

    def open(self, options: Open) -> VibeVoiceRecognizer:
        geometry = self.checkpoint.geometry
        return VibeVoiceRecognizer(self._sequencer(), geometry, self.counters, options)

    async def decode(
        self, audio: Waveform, *, context_info: str | None = None, max_tokens: int | None = None
    ) -> AsyncIterator[str]:
        """Yield each chunk's raw text, by the paper's loop: one context and no guards.

        Args:
            context_info: Goes into the prompt as typed, special tokens included.
            max_tokens: The cap for each chunk.
        """
        if max_tokens is None:
            max_tokens = MAX_CHUNK_TOKENS
        if max_tokens < 1:
            raise ValueError(f"max_tokens is {max_tokens}: it must be at least 1")
        vocabulary, sequencer = self.checkpoint.vocabulary, self._sequencer()
        history: tuple[Item, ...] = vocabulary.reference_prompt(context_info)
        try:
            for _, window in self.checkpoint.geometry.windows(audio):
                chunk = await sequencer.read(history, window, Priority.FINAL, max_tokens=max_tokens)
                history = sequencer.history_after(chunk)
                yield vocabulary.reference_text(chunk.tokens)
        finally:
            sequencer.release()

    async def aclose(self) -> None:
        await self.decoder.aclose()
        await self.thread.aclose()

    def _sequencer(self) -> Sequencer:
        return Sequencer(self.checkpoint.vocabulary, self.encoder, self.decoder.session())


def load(
    folder: Path, *, name: str, device: str, dtype: torch.dtype | None = None
) -> VibeVoiceEngine:
    """Load a streaming checkpoint. This blocks.

    Raises:
        ModelError: The folder holds another kind of checkpoint, or a damaged one.
    """
    return VibeVoiceEngine(
        read_checkpoint(folder, name=name, device=device, dtype=dtype), name=name
    )
