"""Turns one utterance into tokens: features, the encoder, and greedy TDT decoding."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import soxr
import torch
from torch import Tensor

from ...core.audio import SAMPLE_RATE, Waveform, to_samples, to_seconds
from .int8 import quantise
from .vocabulary import TimedToken

MAX_SAMPLES = to_samples(32)
MAX_TOKENS_PER_S = 20
"""Fast speech needs about half of this; a repetition loop needs far more."""

_MIN_SAMPLES = to_samples(0.08)
_LEVEL_RMS = 0.05
"""The features' log has a floor, which would otherwise swallow a quiet speaker's consonants."""

_State = list[tuple[Tensor, Tensor]]


class ParakeetNetwork:
    """Wraps a transformers `ParakeetForTDT`. `check` is called every few milliseconds."""

    def __init__(self, model: Any, extractor: Any, check: Callable[[], None]) -> None:
        self._model = model.eval().requires_grad_(False)
        self._extractor = extractor
        self._check = check
        self._config = model.config
        hop_s = extractor.hop_length / extractor.sampling_rate
        self._frame_samples = to_samples(hop_s * self._config.encoder_config.subsampling_factor)
        if model.device.type == "cpu":
            quantise(model, max_frames=MAX_SAMPLES // self._frame_samples + 2)
        for layer in model.encoder.layers:
            for block in (layer.feed_forward1, layer.self_attn, layer.feed_forward2):
                block.register_forward_pre_hook(lambda *_: check())

    @torch.inference_mode()
    def transcribe(self, audio: Waveform, barred: Tensor | None = None) -> list[TimedToken]:
        """Return the tokens of up to `MAX_SAMPLES` of audio, using none whose id is `barred`."""
        if len(audio) > MAX_SAMPLES:
            raise ValueError(f"Parakeet takes at most {to_seconds(MAX_SAMPLES):.0f} s at a time")
        if len(audio) < _MIN_SAMPLES or not audio.any():
            return []
        return self._decode(self._encode(audio), len(audio), barred)

    def _encode(self, audio: Waveform) -> Tensor:
        rate = self._extractor.sampling_rate
        levelled = audio * np.float32(_LEVEL_RMS / np.sqrt(np.mean(np.square(audio))))
        inputs = self._extractor(
            soxr.resample(levelled, SAMPLE_RATE, rate), sampling_rate=rate, return_tensors="pt"
        )
        # Without its one padding frame the input needs no attention mask, which saves time.
        features = inputs.input_features[:, : int(inputs.attention_mask.sum())]
        encoded = self._model.get_audio_features(features.to(self._model.device))
        frames: Tensor = encoded.pooler_output[0]
        return frames

    def _decode(self, frames: Tensor, num_samples: int, barred: Tensor | None) -> list[TimedToken]:
        config = self._config
        max_tokens = math.ceil(MAX_TOKENS_PER_S * max(1.0, to_seconds(num_samples)))
        zeros = frames.new_zeros(1, config.decoder_hidden_size)
        state = [(zeros, zeros)] * config.num_decoder_layers
        prediction, state = self._predict(config.blank_token_id, state)
        tokens: list[TimedToken] = []
        frame = tokens_on_frame = 0
        while frame < len(frames) and len(tokens) < max_tokens:
            self._check()
            logits = self._model.joint(prediction, frames[frame])[0]
            scores = logits[: config.vocab_size]
            token = int(scores.argmax())
            duration = config.durations[int(logits[config.vocab_size :].argmax())]
            if token != config.blank_token_id:
                if barred is not None:
                    # The model heard speech here, so take the best allowed token, never the blank.
                    scores[barred] = scores[config.blank_token_id] = -math.inf
                    token = int(scores.argmax())
                start = min(frame * self._frame_samples, num_samples)
                end = min(start + max(1, duration) * self._frame_samples, num_samples)
                tokens.append(TimedToken(token, start, end))
                prediction, state = self._predict(token, state)
                tokens_on_frame += 1
            if token == config.blank_token_id or tokens_on_frame >= config.max_symbols_per_step:
                duration = max(1, duration)
            if duration:
                frame, tokens_on_frame = frame + duration, 0
        return tokens

    def _predict(self, token: int, state: _State) -> tuple[Tensor, _State]:
        """Step the prediction network cell by cell: `nn.LSTM` repacks its weights at each call."""
        decoder = self._model.decoder
        hidden = decoder.embedding.weight[token : token + 1]
        new_state = []
        for weights, layer_state in zip(decoder.lstm.all_weights, state, strict=True):
            hidden, cell = torch.lstm_cell(hidden, layer_state, *weights)
            new_state.append((hidden, cell))
        return decoder.decoder_projector(hidden), new_state
