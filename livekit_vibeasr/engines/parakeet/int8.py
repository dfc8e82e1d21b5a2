"""Rebuilds Parakeet's layers for speed on a CPU."""

import platform
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn


class Int8Linear(nn.Module):
    """A linear layer with 8-bit weights, whose input is quantised at each call."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        scales = weight.abs().amax(dim=1).clamp(min=1e-12) / 127
        zero_points = torch.zeros(len(weight), dtype=torch.long)
        quantised = torch.quantize_per_channel(weight, scales, zero_points, 0, torch.qint8)
        self._packed = torch.ops.quantized.linear_prepack(quantised, bias)
        # x86 kernels overflow on full 8-bit inputs unless the processor has VNNI.
        self._reduce_range = torch.backends.quantized.engine != "qnnpack"

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.quantized.linear_dynamic(
            inputs, self._packed, self._reduce_range
        )
        return outputs


class _Pointwise(Int8Linear):
    """A convolution one frame wide, which is a linear layer over the channels."""

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.transpose(1, 2)).transpose(1, 2)


class _ProjectedPositions(nn.Module):
    """Relative positions are the same for all audio, so they are projected only once."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self._table = table

    def forward(self, positions: Tensor) -> Tensor:
        margin = (self._table.shape[1] - positions.shape[1]) // 2
        return self._table[:, margin : margin + positions.shape[1]]


def quantise(model: Any, max_frames: int) -> None:
    """Convert a `ParakeetForTDT` in place, for up to `max_frames` frames out of the encoder."""
    if platform.machine().lower() in ("arm64", "aarch64"):
        torch.backends.quantized.engine = "qnnpack"  # the default back end is for x86
    positions = model.encoder.encode_positions(torch.empty(1, max_frames, 0))
    with warnings.catch_warnings(), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        warnings.filterwarnings("ignore", message=".*quantize_per_channel.*deprecated")
        list(pool.map(lambda layer: _quantise_layer(layer, positions), model.encoder.layers))
        model.joint.head = Int8Linear(model.joint.head.weight, model.joint.head.bias)


def _quantise_layer(layer: Any, positions: Tensor) -> None:
    attention = layer.self_attn
    attention.relative_k_proj = _ProjectedPositions(attention.relative_k_proj(positions))
    for name, module in list(layer.named_modules()):
        if isinstance(module, nn.Linear):
            layer.set_submodule(name, Int8Linear(module.weight, module.bias))
        elif isinstance(module, nn.Conv1d) and module.kernel_size == (1,):
            layer.set_submodule(name, _Pointwise(module.weight[:, :, 0], module.bias))
