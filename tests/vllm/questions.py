"""Requests built from the golden features, or from noise."""

import torch

from livekit_vibeasr.engines.base import Priority
from livekit_vibeasr.engines.vibevoice.decoder import AudioItem, DecodeRequest


def golden_requests(engine, case):
    """One request for each window, each with the reference's history."""
    vocabulary, requests = engine.checkpoint.vocabulary, []
    history = vocabulary.reference_prompt(case.context_info)
    for window in case.windows:
        history += framed(engine, torch.tensor(window.features))
        requests.append(
            DecodeRequest(history, vocabulary.stop_ids, case.max_tokens, Priority.FINAL)
        )
        history += (*window.tokens, vocabulary.chunk_end)
    return requests


def framed(engine, features):
    vocabulary = engine.checkpoint.vocabulary
    return (vocabulary.speech_start, AudioItem(features), vocabulary.speech_end)


def noise_history(engine, num_windows, tokens_per_window=15):
    """A context whose last window has no text yet."""
    vocabulary, network = engine.checkpoint.vocabulary, engine.checkpoint.network
    shape = (engine.checkpoint.geometry.window_frames, network.config.text_config.hidden_size)
    noise = torch.Generator().manual_seed(0)
    text = (*range(tokens_per_window), vocabulary.chunk_end)
    history = vocabulary.prompt(())
    for _ in range(num_windows):
        history += (*framed(engine, torch.randn(shape, generator=noise).to(network.dtype)), *text)
    return history[: -len(text)]


def writing(history, num_tokens, priority=Priority.FINAL):
    """A request that writes exactly this many tokens."""
    return DecodeRequest(history, frozenset(), num_tokens, priority)
