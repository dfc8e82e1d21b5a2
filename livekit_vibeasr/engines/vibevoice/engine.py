"""VibeVoice-ASR-Streaming behind the engine interface."""

from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...core.audio import Waveform
from ...core.protocol import ModelInfo, Open
from ..base import Capacity, Counters, Priority, Vitals
from ..plan import KEPT_SHARE
from ..thread import InferenceThread
from .checkpoint import LANGUAGES, Checkpoint, read_checkpoint
from .decoder import Decoder, Item
from .encoder import WindowEncoder
from .offline.engine import VibeVoiceOfflineEngine
from .recognizer import MAX_POSITIONS, VibeVoiceRecognizer
from .sequence import MAX_CHUNK_TOKENS, Sequencer
from .transformers_decoder import TransformersDecoder
from .vllm.launch import start_live


class VibeVoiceEngine:
    """The loaded streaming model: its encoders, its decoder and their inference thread."""

    interim_rest = 1.0

    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        name: str,
        decoder: Decoder | None = None,
        beside: VibeVoiceOfflineEngine | None = None,
    ) -> None:
        """Without a `decoder`, transformers runs it. `beside` stays its owner's to close."""
        self.info = ModelInfo(
            name=name, languages=LANGUAGES, labels=True, word_times=False, keyterms=True
        )
        self.checkpoint = checkpoint
        self.counters = Counters()
        self.thread = beside.thread if beside else InferenceThread("vibevoice")
        self._owns_thread = beside is None
        reserved = beside.cache_bytes if beside else 0
        self.decoder = decoder or TransformersDecoder(checkpoint.network, self.thread, reserved)
        size = checkpoint.geometry.window_samples
        self.encoder = WindowEncoder(checkpoint.network, self.thread, size, self.decoder.device)
        # The first run sets up kernels and pages the weights in; no caller should wait for that.
        silence = self.encoder.encode_blocking([np.zeros(size, dtype=np.float32)])
        if isinstance(self.decoder, TransformersDecoder):
            self.decoder.warm_up([*checkpoint.vocabulary.prompt(()), *silence])

    @property
    def capacity(self) -> Capacity:
        positions = self.decoder.cache_positions
        if positions is None:
            return Capacity(self.decoder.max_requests)
        contexts = max(1, int(KEPT_SHARE * positions / MAX_POSITIONS))
        return Capacity(self.decoder.max_requests, contexts)

    @property
    def vitals(self) -> Vitals:
        """The encoders' steps do not count: they go on while a decoder in another process hangs."""
        return self.decoder.vitals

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
        if self._owns_thread:
            await self.thread.aclose()

    def _sequencer(self) -> Sequencer:
        return Sequencer(self.checkpoint.vocabulary, self.encoder, self.decoder.session())


def load(
    folder: Path,
    *,
    name: str,
    device: str,
    dtype: torch.dtype | None = None,
    vllm: Mapping[str, Any] | None = None,
    beside: VibeVoiceOfflineEngine | None = None,
) -> VibeVoiceEngine:
    """Load a streaming checkpoint. This blocks.

    Args:
        vllm: Run the decoder on vLLM, with these engine arguments beside ours.
        beside: An offline model on the same device, which then gives way to this one.

    Raises:
        ModelError: The folder holds another kind of checkpoint, or a damaged one.
    """
    checkpoint = read_checkpoint(
        folder, name=name, device=device, dtype=dtype, decoder=vllm is None
    )
    decoder = None if vllm is None else start_live(folder, checkpoint.network, vllm)
    return VibeVoiceEngine(checkpoint, name=name, decoder=decoder, beside=beside)
