"""Encodes a whole recording, a piece at a time."""

import asyncio
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ....core.audio import Waveform
from ...base import Priority
from ...thread import InferenceThread
from ..decoder import AudioItem

PIECE_FRAMES = 75
"""Ten seconds. The convolutions' state carries over, so the size changes no feature."""


@dataclass(frozen=True)
class Loudness:
    """The level that the model was trained on."""

    target_dbfs: float
    epsilon: float

    def gain(self, audio: Waveform) -> float:
        """Reach the target, or else come as near as is possible without clipping."""
        rms = np.sqrt(np.einsum("i,i->", audio, audio, dtype=np.float64) / len(audio))
        gain = float(10 ** (self.target_dbfs / 20) / (rms + self.epsilon))
        peak = gain * float(max(audio.max(), -audio.min()))
        return gain / (peak + self.epsilon) if peak > 1 else gain


async def encode_recording(
    network: Any, audio: Waveform, loudness: Loudness, thread: InferenceThread, device: str
) -> list[AudioItem]:
    """Return the recording's rows in consecutive items, on `device`."""
    model = network.model
    encoders = (model.acoustic_tokenizer_encoder, model.semantic_tokenizer_encoder)
    weight = next(model.multi_modal_projector.parameters())
    frame_samples = network.config.acoustic_tokenizer_encoder_config.hop_length
    gain = await asyncio.to_thread(loudness.gain, audio)
    states = [None, None]

    @torch.inference_mode()
    def encode(piece: Waveform) -> AudioItem:
        piece = np.pad(piece * gain, (0, -len(piece) % frame_samples))
        samples = torch.tensor(piece, dtype=weight.dtype, device=weight.device)[None, None]
        outputs = [
            encoder(samples, padding_cache=state, use_cache=True)
            for encoder, state in zip(encoders, states, strict=True)
        ]
        states[:] = [output.padding_cache for output in outputs]
        rows = model.multi_modal_projector(*(output.latents for output in outputs))
        return AudioItem(rows[0].to(device))

    size = PIECE_FRAMES * frame_samples
    return [
        await thread.run(functools.partial(encode, audio[start : start + size]), Priority.OFFLINE)
        for start in range(0, len(audio), size)
    ]
