"""Parakeet's encoder, run on new audio while it attends to audio that it has already encoded.

Nearly all its cost is in linear layers, which look at one frame each. So keeping each layer's keys
and values makes earlier audio almost free to hear again, as a language model's cache does for text.
Unlike there, the result is approximate: the earlier frames do not get to see the new ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import soxr
import torch
from torch import Tensor
from torch.nn import functional

from ...core.audio import SAMPLE_RATE, Waveform, to_samples
from .int8 import quantise

FRAME_SAMPLES = to_samples(0.08)
MAX_SAMPLES = to_samples(32)
MEMORY_FRAMES = 75
"""6 s, which is 22 MB for each stream."""

_EDGE_FRAMES = 2  # the convolutions before the first layer look back this far


class _LayerCache(NamedTuple):
    """What later frames need of earlier ones, with a row for each frame."""

    keys: Tensor
    values: Tensor
    gated: Tensor


@dataclass(frozen=True)
class EncoderCache:
    """Some whole frames of audio, and what each layer made of them."""

    audio: Waveform = field(default_factory=lambda: np.zeros(0, np.float32))
    layers: tuple[_LayerCache, ...] = ()

    @property
    def num_frames(self) -> int:
        return len(self.audio) // FRAME_SAMPLES

    def up_to(self, frame: int) -> "EncoderCache":
        """Return a copy of the `MEMORY_FRAMES` before a frame."""
        first = max(0, frame - MEMORY_FRAMES)
        layers = tuple(
            _LayerCache(*(rows[first:frame].clone() for rows in layer)) for layer in self.layers
        )
        return EncoderCache(self.audio[first * FRAME_SAMPLES : frame * FRAME_SAMPLES], layers)


class ParakeetEncoder:
    """Runs the encoder of a transformers `ParakeetForTDT`. `check` is called between its steps."""

    def __init__(self, model: Any, extractor: Any, check: Callable[[], None]) -> None:
        self._model = model
        self._extractor = extractor
        self._check = check
        if model.device.type == "cpu":
            quantise(model, max_frames=MAX_SAMPLES // FRAME_SAMPLES + MEMORY_FRAMES + 2)

    def encode(self, audio: Waveform, before: EncoderCache) -> tuple[Tensor, EncoderCache]:
        """Return the frames of audio that follows `before`, and the cache of both together."""
        encoder = self._model.encoder
        joined = np.concatenate([before.audio, audio])
        edge = min(before.num_frames, _EDGE_FRAMES)
        skipped = (before.num_frames - edge) * encoder.config.subsampling_factor
        hidden = encoder.subsampling(self._features(joined)[:, skipped:])[0, edge:]
        hidden = hidden * encoder.input_scale
        positions = encoder.encode_positions(
            hidden.new_empty(1, before.num_frames + len(hidden), 0)
        )
        empty = _LayerCache(*[hidden[:0]] * 3)
        caches = []
        for index, layer in enumerate(encoder.layers):
            past = before.layers[index] if before.layers else empty
            hidden, cache = self._run_layer(layer, hidden, positions, past)
            caches.append(cache)
        return self._model.encoder_projector(hidden), EncoderCache(joined, tuple(caches))

    def _features(self, audio: Waveform) -> Tensor:
        rate = self._extractor.sampling_rate
        inputs = self._extractor(
            soxr.resample(audio, SAMPLE_RATE, rate),
            sampling_rate=rate,
            return_tensors="pt",
        )
        # Without its one padding frame the input needs no attention mask.
        features: Tensor = inputs.input_features[:, : int(inputs.attention_mask.sum())]
        return features.to(self._model.device)

    def _run_layer(
        self, layer: Any, hidden: Tensor, positions: Tensor, past: _LayerCache
    ) -> tuple[Tensor, _LayerCache]:
        self._check()
        hidden = hidden + 0.5 * layer.feed_forward1(layer.norm_feed_forward1(hidden))
        self._check()
        normed, attention = layer.norm_self_att(hidden), layer.self_attn
        keys = torch.cat([past.keys, attention.k_proj(normed)])
        values = torch.cat([past.values, attention.v_proj(normed)])
        hidden = hidden + _attend(attention, normed, keys, values, positions)
        conv = layer.conv
        gated = functional.glu(conv.pointwise_conv1(layer.norm_conv(hidden).T[None]), dim=1)
        gated = torch.cat([past.gated, gated[0].T])
        hidden = hidden + _convolve(conv, gated, len(hidden))
        self._check()
        hidden = hidden + 0.5 * layer.feed_forward2(layer.norm_feed_forward2(hidden))
        return layer.norm_out(hidden), _LayerCache(keys, values, gated)


def _attend(
    attention: Any, hidden: Tensor, keys: Tensor, values: Tensor, positions: Tensor
) -> Tensor:
    """Attention with relative positions, from the last `len(hidden)` frames to them all."""

    def by_head(rows: Tensor) -> Tensor:
        return rows.view(len(rows), -1, attention.head_dim).transpose(0, 1)

    num_new, num_all = len(hidden), len(keys)
    queries = by_head(attention.q_proj(hidden))
    # Row r of the positions is for a key that lies `num_all - 1 - r` frames before its query.
    distances = by_head(attention.relative_k_proj(positions)[0, : num_all + num_new - 1])
    by_distance = ((queries + attention.bias_v[:, None]) @ distances.mT).contiguous()
    head_stride, query_stride, _ = by_distance.stride()
    by_key = by_distance.as_strided(
        (len(queries), num_new, num_all), (head_stride, query_stride - 1, 1), num_new - 1
    )
    scores = (queries + attention.bias_u[:, None]) @ by_head(keys).mT + by_key
    mixed = (scores * attention.scaling).softmax(dim=-1) @ by_head(values)
    output: Tensor = attention.o_proj(mixed.transpose(0, 1).flatten(1))
    return output


def _convolve(conv: Any, gated: Tensor, num_new: int) -> Tensor:
    """Finish the convolution module for the last `num_new` frames."""
    mixed = conv.depthwise_conv(gated[-(num_new + conv.padding) :].T[None])[..., -num_new:]
    output: Tensor = conv.pointwise_conv2(conv.activation(conv.norm(mixed)))[0].T
    return output
