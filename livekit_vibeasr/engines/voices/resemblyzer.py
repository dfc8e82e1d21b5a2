"""Resemblyzer's GE2E voice encoder: three LSTM layers over a mel power spectrogram."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soxr
import torch
from torch import Tensor, nn
from transformers.audio_utils import mel_filter_bank

from ...core.audio import SAMPLE_RATE, Waveform
from ...core.protocol import VoiceCalibration

_RATE = 16_000
_FFT = 400
_HOP = 160
_MELS = 40
_WIDTH = 256
_SPAN = 160
"""The network was trained on this many frames at a time."""
_LEVEL_RMS = 10 ** (-30 / 20)
"""The spectrogram has no log, so an embedding would otherwise change with loudness."""


class Resemblyzer:
    """A `VoiceEncoder` that runs on the CPU."""

    name = "resemblyzer-0.1.4"
    calibration = VoiceCalibration(noise_s=0.38, noise=0.065, same_voice=0.95, same_name=0.92)

    def __init__(self, weights: Path) -> None:
        self._lstm = nn.LSTM(_MELS, _WIDTH, num_layers=3, batch_first=True)
        self._linear = nn.Linear(_WIDTH, _WIDTH)
        network = nn.ModuleDict({"lstm": self._lstm, "linear": self._linear})
        # The file predates the format that torch can load safely, but its checksum was verified.
        state = torch.load(weights, map_location="cpu", weights_only=False)["model_state"]
        network.load_state_dict({key: state[key] for key in network.state_dict()})
        filters = mel_filter_bank(_FFT // 2 + 1, _MELS, 0, _RATE / 2, _RATE, "slaney", "slaney")
        self._filters = torch.from_numpy(filters).float()
        self._window = torch.hann_window(_FFT)

    @torch.inference_mode()
    def embed(self, clips: Sequence[Waveform]) -> Waveform:
        spans = [self._spans(clip) for clip in clips]
        _, (hidden, _) = self._lstm(torch.cat(spans))
        units = nn.functional.normalize(self._linear(hidden[-1]).relu())
        means = [part.mean(dim=0) for part in torch.split(units, [len(each) for each in spans])]
        return nn.functional.normalize(torch.stack(means)).numpy()

    def _spans(self, clip: Waveform) -> Tensor:
        """Cover the clip with spans. Repeating a short one keeps more of a voice than padding."""
        audio = torch.from_numpy(soxr.resample(clip, SAMPLE_RATE, _RATE))
        audio = audio * (_LEVEL_RMS / audio.square().mean().sqrt().clamp(min=1e-9))
        spectrum = torch.stft(
            audio, _FFT, _HOP, window=self._window, pad_mode="constant", return_complex=True
        )
        frames = spectrum.abs().square().T @ self._filters
        count = math.ceil(len(frames) / _SPAN)
        starts = np.linspace(0, max(0, len(frames) - _SPAN), count).astype(int)
        return frames[(starts[:, None] + np.arange(_SPAN)) % len(frames)]
