"""Parakeet behind the engine interface."""

import os
from pathlib import Path
from typing import Any

import torch
from transformers import AutoProcessor, ParakeetForTDT

from ...core.protocol import ModelInfo, Open
from ..base import Capacity, Counters, ModelError, Vitals
from ..thread import InferenceThread
from .encoder import FRAME_SAMPLES, MEMORY_FRAMES
from .network import ParakeetNetwork
from .recognizer import ParakeetRecognizer
from .vocabulary import SCRIPTS


class ParakeetEngine:
    """Decodes the utterances of all streams on one thread, one at a time."""

    interim_rest = 2.0
    capacity = Capacity()

    def __init__(self, model: Any, processor: Any, *, name: str) -> None:
        self.info = ModelInfo(
            name=name,
            languages=tuple(sorted(SCRIPTS)),
            labels=False,
            word_times=True,
            keyterms=True,
            context_samples=MEMORY_FRAMES * FRAME_SAMPLES,
        )
        self.counters = Counters()
        self._thread = InferenceThread("parakeet")
        self._network = ParakeetNetwork(model, processor, self._thread.check)
        # The first run sets up kernels and pages the weights in; no caller should wait for that.
        self._network.primer("en")

    @property
    def vitals(self) -> Vitals:
        return self._thread.vitals

    def open(self, options: Open) -> ParakeetRecognizer:
        return ParakeetRecognizer(self._network, self._thread, options)

    async def aclose(self) -> None:
        await self._thread.aclose()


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
    return ParakeetEngine(model, processor, name=name)
