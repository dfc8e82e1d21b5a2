"""CAM++ (Wang et al., 2023), run straight from the tensors of 3D-Speaker's checkpoint.

A small ResNet reads the filter banks. Three densely connected blocks of time-delay layers follow,
each layer masked by its context. The mean and deviation over time give the embedding.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import soxr
import torch
from torch import Tensor
from torch.nn import functional
from transformers.audio_utils import mel_filter_bank

from ...core.audio import SAMPLE_RATE, Waveform
from ...core.protocol import VoiceCalibration

_RATE = 16_000
_WINDOW, _HOP, _FFT, _MELS = 400, 160, 512, 80
_PREEMPHASIS = 0.97
_LEVEL_RMS = 0.05
"""Clips are levelled, so that the floor under the logarithm is always as far below the speech."""

_BLOCKS = ((12, 1), (24, 2), (16, 2))
"""Each block's number of layers, and their dilation."""
_GROWTH = 32
_CONTEXT_FRAMES = 100
_FOLLOWS = {
    ".bn1": ".conv1",
    ".bn2": ".conv2",
    ".shortcut.1": ".shortcut.0",
    ".nonlinear.batchnorm": ".linear",
    ".nonlinear2.batchnorm": ".linear1",
}
"""How a batch norm's name ends, and that of the layer it follows. A transit's norm comes first."""


class CamPlusPlus:
    """A `VoiceEncoder` that runs on the CPU. `benchmarks.voice_fit` fits its calibration."""

    name = "campplus-cn-en-1.0.0"
    calibration = VoiceCalibration(noise_s=1.05, noise=0.0, same_voice=0.82, same_name=0.75)

    def __init__(self, weights: Path) -> None:
        self._layers = _fold_norms(torch.load(weights, map_location="cpu", weights_only=True))
        filters = mel_filter_bank(
            _FFT // 2 + 1,
            _MELS,
            20,
            _RATE / 2,
            _RATE,
            None,
            "kaldi",
            triangularize_in_mel_space=True,
        )
        self._filters = torch.from_numpy(filters).float()
        self._window = torch.hann_window(_WINDOW, periodic=False) ** 0.85  # Kaldi's Povey window

    @torch.inference_mode()
    def embed(self, clips: Sequence[Waveform]) -> Waveform:
        rows = [self._embed(self.filter_banks(clip)) for clip in clips]
        return functional.normalize(torch.stack(rows)).numpy()

    def filter_banks(self, clip: Waveform) -> Tensor:
        """Return Kaldi's log filter banks less their mean, with a row for each 10 ms."""
        audio = torch.from_numpy(soxr.resample(clip, SAMPLE_RATE, _RATE))
        audio = audio * (_LEVEL_RMS / audio.square().mean().sqrt().clamp(min=1e-9))
        frames = audio.unfold(0, _WINDOW, _HOP)
        frames = frames - frames.mean(dim=1, keepdim=True)
        frames = frames - _PREEMPHASIS * torch.cat([frames[:, :1], frames[:, :-1]], dim=1)
        power = torch.fft.rfft(frames * self._window, _FFT).abs().square()
        banks: Tensor = (power @ self._filters).clamp(min=np.finfo(np.float32).eps.item()).log()
        return banks - banks.mean(dim=0)

    def _embed(self, banks: Tensor) -> Tensor:
        x = self._convolve(self._head(banks), "tdnn.linear", taps=5, stride=2).relu_()
        # A frame's context is the mean of the clip plus the mean of its own stretch of frames.
        stretch = torch.arange(len(x)) // _CONTEXT_FRAMES
        members = functional.one_hot(stretch).T.float()
        context = members / members.sum(dim=1, keepdim=True) + 1 / len(x)
        for block, (num_layers, dilation) in enumerate(_BLOCKS, 1):
            x = functional.pad(x, (0, num_layers * _GROWTH))
            for layer, added in enumerate(
                torch.split(x[:, -num_layers * _GROWTH :], _GROWTH, dim=1), 1
            ):
                name = f"block{block}.tdnnd{layer}"
                y = self._activate(x, f"{name}.nonlinear1.batchnorm")
                y = self._linear(y, f"{name}.linear1").relu_()
                mask = self._linear(context @ y, f"{name}.cam_layer.linear1").relu_()
                mask = self._linear(mask, f"{name}.cam_layer.linear2").sigmoid_()
                y = self._convolve(y, f"{name}.cam_layer.linear_local", taps=3, dilation=dilation)
                torch.mul(y, mask[stretch], out=added)
            x = self._activate(x, f"transit{block}.nonlinear.batchnorm")
            x = self._linear(x, f"transit{block}.linear")
        x = self._activate(x, "out_nonlinear.batchnorm")
        return self._linear(torch.cat([x.mean(dim=0), x.std(dim=0)]), "dense.linear")

    def _head(self, banks: Tensor) -> Tensor:
        """Return a row for each frame. Each stride halves the bands, and keeps the frames."""

        def convolve(x: Tensor, name: str, stride: int = 1) -> Tensor:
            weight, bias = self._layers[f"head.{name}"]
            return functional.conv2d(x, weight, bias, (stride, 1), weight.shape[-1] // 2)

        x = convolve(banks.T[None, None], "conv1").relu_()
        for block, stride in (("layer1.0", 2), ("layer1.1", 1), ("layer2.0", 2), ("layer2.1", 1)):
            y = convolve(x, f"{block}.conv1", stride).relu_()
            if stride > 1:
                x = convolve(x, f"{block}.shortcut.0", stride)
            x = convolve(y, f"{block}.conv2").add_(x).relu_()
        return convolve(x, "conv2", 2).relu_().reshape(-1, len(banks)).T

    def _convolve(
        self, x: Tensor, name: str, *, taps: int, stride: int = 1, dilation: int = 1
    ) -> Tensor:
        """Convolve over time as one product, which needs no kernel built for each length."""
        reach = taps // 2 * dilation
        windows = functional.pad(x, (0, 0, reach, reach)).unfold(0, 2 * reach + 1, stride)
        return self._linear(windows[..., ::dilation].flatten(1), name)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return functional.linear(x, *self._layers[name])

    def _activate(self, x: Tensor, norm: str) -> Tensor:
        """Apply a batch norm and a ReLU to as many channels as the norm has."""
        scale, shift = self._layers[norm]
        return torch.addcmul(shift, x[:, : len(scale)], scale).relu_()


def _fold_norms(state: Mapping[str, Tensor]) -> dict[str, tuple[Tensor, Tensor]]:
    """Return each layer's weight and bias, with any batch norm that follows it folded in.

    A norm that comes before its layer becomes a scale and a shift under its own name.
    """
    tensors = {key.removeprefix("xvector."): value for key, value in state.items()}
    layers = {}
    for key, weight in tensors.items():
        name, _, kind = key.rpartition(".")
        if weight.ndim > 2:
            is_image = weight.ndim == 4
            weight = weight.to(memory_format=torch.channels_last) if is_image else weight.flatten(1)
            layers[name] = weight, tensors.get(f"{name}.bias", torch.zeros(len(weight)))
        elif kind == "running_var":
            scale = tensors.get(f"{name}.weight", 1.0) * (weight + 1e-5).rsqrt()
            shift = tensors.get(f"{name}.bias", 0.0) - tensors[f"{name}.running_mean"] * scale
            layers[name] = scale, shift
    for norm in list(layers):
        for suffix, layer_suffix in _FOLLOWS.items():
            layer = norm.removesuffix(suffix) + layer_suffix
            if norm.endswith(suffix) and not norm.startswith("transit"):
                (weight, _), (scale, shift) = layers[layer], layers.pop(norm)
                layers[layer] = weight * scale.view(-1, *[1] * (weight.ndim - 1)), shift
    return layers
