"""VibeVoice-ASR behind the offline engine interface."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....core.audio import Waveform, to_seconds
from ....core.offline import MAX_DURATION_S
from ...base import OfflineResult, Priority, Vitals
from ...thread import InferenceThread
from ..checkpoint import OfflineCheckpoint, read_offline_checkpoint
from ..decoder import Decoder, DecodeRequest, Item, count_positions, position_bytes
from ..transformers_decoder import TransformersDecoder
from ..vllm.launch import start_offline
from .answer import Answer
from .features import encode_recording

MAX_POSITIONS = 65_536
MAX_TOKENS = 32_768
"""The default cap of `decode`, as in Microsoft's code."""

STEP_TOKENS = 256
"""The answer is checked after this many tokens, which is the most that a loop can waste."""
TOKENS_PER_S = 20
"""The budget of a pass, failures included. A recorded half hour of talk took 6.3."""
SPARE_TOKENS = 2048


class VibeVoiceOfflineEngine:
    """The loaded offline model. It encodes a recording, then decodes its answer in steps."""

    def __init__(
        self, checkpoint: OfflineCheckpoint, *, name: str, decoder: Decoder | None = None
    ) -> None:
        """Without a `decoder`, transformers runs it."""
        self.name = name
        self.checkpoint = checkpoint
        self.thread = InferenceThread("vibevoice")
        self.decoder = decoder or TransformersDecoder(checkpoint.network, self.thread)
        self._num_encoding = 0

    @property
    def cache_bytes(self) -> int:
        """The most KV cache that a recording takes. On transformers it is free between them."""
        return MAX_POSITIONS * position_bytes(self.checkpoint.network)

    @property
    def vitals(self) -> Vitals:
        """The thread may be shared, so its steps count only while a recording waits for it."""
        vitals = self.decoder.vitals
        return self.thread.vitals if self._num_encoding and not vitals.failure else vitals

    async def transcribe(self, audio: Waveform, context: str) -> OfflineResult:
        vocabulary, duration_s = self.checkpoint.vocabulary, to_seconds(len(audio))
        stop_ids = frozenset({vocabulary.turn_end, vocabulary.end_of_text})
        history = prompt = await self._prompt(audio, context)
        answer, session = Answer(duration_s), self.decoder.session()
        budget = SPARE_TOKENS + round(TOKENS_PER_S * duration_s)
        try:
            while budget > 0 and count_positions(history) + STEP_TOKENS <= MAX_POSITIONS:
                request = DecodeRequest(history, stop_ids, STEP_TOKENS, Priority.OFFLINE)
                tokens = await session.generate(request)
                budget -= len(tokens) + 1
                step = answer.feed(vocabulary.to_bytes(tokens), stopped=len(tokens) < STEP_TOKENS)
                if step.done:
                    return answer.transcript()
                if step.rewrite:
                    history = prompt + await asyncio.to_thread(vocabulary.answer, step.rewrite)
                else:
                    history += tokens
        finally:
            session.release()
        answer.give_up()
        return answer.transcript()

    async def decode(
        self, audio: Waveform, *, context_info: str | None = None, max_tokens: int | None = None
    ) -> str:
        """Return the raw output, markers included, of one greedy pass with no guards."""
        if max_tokens is None:
            max_tokens = MAX_TOKENS
        if max_tokens < 1:
            raise ValueError(f"max_tokens is {max_tokens}: it must be at least 1")
        vocabulary, session = self.checkpoint.vocabulary, self.decoder.session()
        prompt = await self._prompt(audio, context_info or "")
        max_tokens = min(max_tokens, MAX_POSITIONS - count_positions(prompt))
        stop = vocabulary.end_of_text
        tokens = await session.generate(
            DecodeRequest(prompt, frozenset({stop}), max_tokens, Priority.OFFLINE)
        )
        return vocabulary.raw_text((*tokens, stop)[:max_tokens])

    async def aclose(self) -> None:
        await self.decoder.aclose()
        await self.thread.aclose()

    async def _prompt(self, audio: Waveform, context: str) -> tuple[Item, ...]:
        network, duration_s = self.checkpoint.network, to_seconds(len(audio))
        if not 0 < duration_s <= MAX_DURATION_S:
            raise ValueError(
                f"the audio lasts {duration_s:.0f} s: {self.name} reads up to {MAX_DURATION_S} s"
            )
        loudness, device = self.checkpoint.loudness, self.decoder.device
        self._num_encoding += 1
        try:
            items = await encode_recording(network, audio, loudness, self.thread, device)
        finally:
            self._num_encoding -= 1
        return self.checkpoint.vocabulary.prompt(items, duration_s, context)


def load(
    folder: Path, *, name: str, device: str, vllm: Mapping[str, Any] | None = None
) -> VibeVoiceOfflineEngine:
    """Load an offline checkpoint, on vLLM if `vllm` holds its settings. This blocks.

    Raises:
        ModelError: The folder holds a damaged checkpoint.
    """
    checkpoint = read_offline_checkpoint(
        folder, name=name, device=device, dtype=None, decoder=vllm is None
    )
    decoder = (
        None if vllm is None else start_offline(folder, checkpoint.network, vllm, MAX_POSITIONS)
    )
    return VibeVoiceOfflineEngine(checkpoint, name=name, decoder=decoder)
