"""Parakeet behind the engine interface. It hears whole utterances and keeps no context."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoProcessor, ParakeetForTDT

from ...core.audio import SAMPLE_RATE, Waveform, quietest_point, to_samples
from ...core.protocol import ModelInfo, Open, Segment
from ..base import Capacity, Counters, Decoded, ModelError, Priority, Vitals
from ..thread import InferenceThread
from .network import MAX_SAMPLES, ParakeetNetwork
from .vocabulary import SCRIPTS, ParakeetVocabulary

_PAUSE_SAMPLES = to_samples(0.2)


class ParakeetEngine:
    """Decodes the utterances of all streams on one thread, one at a time."""

    interim_rest = 2.0
    capacity = Capacity()

    def __init__(
        self, model: Any, extractor: Any, vocabulary: ParakeetVocabulary, *, name: str
    ) -> None:
        self.info = ModelInfo(
            name=name,
            languages=tuple(sorted(SCRIPTS)),
            labels=False,
            word_times=True,
            keyterms=False,
        )
        self.counters = Counters()
        self._vocabulary = vocabulary
        self._barred = {
            script: torch.tensor(vocabulary.foreign_tokens(script), dtype=torch.long)
            for script in set(SCRIPTS.values())
        }
        self._thread = InferenceThread("parakeet")
        self._network = ParakeetNetwork(model, extractor, self._thread.check)
        # The first run sets up kernels and pages the weights in; no caller should wait for that.
        self._network.transcribe(np.random.default_rng(0).random(SAMPLE_RATE, dtype=np.float32))

    @property
    def vitals(self) -> Vitals:
        return self._thread.vitals

    def open(self, options: Open) -> "_ParakeetRecognizer":
        language = (options.language or "").replace("_", "-").partition("-")[0].lower()
        return _ParakeetRecognizer(self, SCRIPTS.get(language))

    async def decode(self, audio: Waveform, script: str | None, priority: Priority) -> Decoded:
        barred = self._barred[script] if script else None
        tokens = await self._thread.run(lambda: self._network.transcribe(audio, barred), priority)
        words = tuple(self._vocabulary.to_words(tokens))
        if not words:
            return Decoded((), len(audio))
        text = "".join(f"{word.text} " for word in words)
        segment = Segment(text=text, start=words[0].start, end=words[-1].end, words=words)
        return Decoded((segment,), len(audio))

    async def aclose(self) -> None:
        await self._thread.aclose()


class _ParakeetRecognizer:
    """One stream. Its only state is the script that its language is written in."""

    window_samples = MAX_SAMPLES

    def __init__(self, engine: ParakeetEngine, script: str | None) -> None:
        self._engine = engine
        self._script = script

    def set_keyterms(self, keyterms: Sequence[str]) -> None:
        """Parakeet takes no keyterms, as its `ModelInfo` says."""

    async def commit_window(self, window: Waveform) -> Decoded:
        """Stop at a pause in the second half, since the model drops a word that is cut."""
        half = len(window) // 2
        end = half + quietest_point(window[half:], _PAUSE_SAMPLES)
        return await self.decode_tail(window[:end], Priority.FINAL)

    async def decode_tail(self, tail: Waveform, priority: Priority) -> Decoded:
        return await self._engine.decode(tail, self._script, priority)

    def finish(self) -> None:
        pass

    def close(self) -> None:
        pass


def load(folder: Path, *, name: str, device: str) -> ParakeetEngine:
    # oneDNN caches kernels by input shape, and every utterance has a new one. The entries are never
    # used again, but pin the heap around them: about 15 MB an utterance.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "1")
    # On a GPU, cuDNN's attention would likewise build a plan for each new length.
    torch.backends.cuda.enable_cudnn_sdp(False)
    processor: Any = AutoProcessor.from_pretrained(folder)  # type: ignore[no-untyped-call]
    loaded: Any = ParakeetForTDT.from_pretrained(
        folder, dtype=torch.float32, device_map=device, output_loading_info=True
    )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise ModelError(f"{name} lacks the weight {missing[0]}: download it again")
    pieces = processor.tokenizer.convert_ids_to_tokens(list(range(model.config.vocab_size)))
    return ParakeetEngine(model, processor.feature_extractor, ParakeetVocabulary(pieces), name=name)
