"""Turns windows of audio into the rows that the language model reads.

Windows that are waiting for the thread at the same moment are encoded in one batch. No window waits
for a batch to fill, and a batch holds only one priority, so that interims do not slow finals.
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

BATCH_SIZES = (8, 4, 2, 1)
MAX_INTERIM_BATCH = 4
"""Smaller, because a final may have to wait for the batch that is running."""
WARM_UP_RUNS = 3

Forward = Callable[[torch.Tensor], torch.Tensor]


@dataclass(eq=False)
class _PendingWindow:
    """A window that waits for the thread. `item` is set once some batch has encoded it."""

    audio: Waveform
    priority: Priority
    item: AudioItem | None = None


class WindowEncoder:
    """Encodes windows of one size, each from a cold start, and leaves their rows on `device`."""

    def __init__(
        self, network: Any, thread: InferenceThread, window_samples: int, device: str
    ) -> None:
        self._thread = thread
        self._device = device
        self._dtype = network.dtype
        self._waiting: list[_PendingWindow] = []
        forward = functools.partial(encode_batch, network.model)
        self._forward: Forward = lambda samples: forward(samples.to(network.device))
        if network.device.type == "cuda":
            batches = [
                torch.zeros(size, window_samples, dtype=network.dtype, device=network.device)
                for size in BATCH_SIZES
            ]
            self._forward = capture_graphs(forward, batches)

    async def encode(self, audio: Waveform, priority: Priority) -> AudioItem:
        self._waiting.append(window := _PendingWindow(audio, priority))
        try:
            return await self._thread.run(
                lambda: window.item or self._encode_with_others(window), priority
            )
        finally:
            self._waiting.remove(window)

    @torch.inference_mode()
    def encode_blocking(self, windows: Sequence[Waveform]) -> list[AudioItem]:
        """Their number must be one of `BATCH_SIZES`."""
        rows = self._forward(torch.from_numpy(np.stack(windows)).to(self._dtype))
        # A view would keep the whole batch alive, and a graph's next run would overwrite it.
        return [AudioItem(features.to(self._device, copy=True)) for features in rows]

    def _encode_with_others(self, first: _PendingWindow) -> AudioItem:
        """Encode a window in a batch with waiting ones, whose own jobs then return at once."""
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
    """No noise is added to the acoustic latents, since it would change the words on each run."""
    encoders = (model.acoustic_tokenizer_encoder, model.semantic_tokenizer_encoder)
    latents = (encoder(samples[:, None]).latents for encoder in encoders)
    rows: torch.Tensor = model.multi_modal_projector(*latents)
    return rows


@torch.inference_mode()
def capture_graphs(forward: Forward, inputs: Sequence[torch.Tensor]) -> Forward:
    """Return `forward` as CUDA graphs, which launch its many small kernels in one call.

    There is one graph for the shape of each of `inputs`, which are on one GPU, the largest first.
    The graphs share their memory, so a result is good only until the next call.
    """
    graphs = {}
    with torch.cuda.device(inputs[0].device):
        stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        for static_input in inputs:
            # Libraries choose kernels and make workspaces in their first runs on a stream.
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_RUNS):
                    forward(static_input)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=pool, stream=stream):
                graphs[static_input.shape] = (graph, static_input, forward(static_input))
        torch.cuda.current_stream().wait_stream(stream)

    def replay(values: torch.Tensor) -> torch.Tensor:
        graph, static_input, static_output = graphs[values.shape]
        static_input.copy_(values)
        graph.replay()
        return static_output

    return replay
