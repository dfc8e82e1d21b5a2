"""Reads a streaming checkpoint's folder as published, and refuses any other kind."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from ...core.audio import SAMPLE_RATE
from ..base import ModelError
from . import weights
from .geometry import Geometry
from .releases import REVISIONS
from .vocabulary import Vocabulary

_ARCHITECTURE = "VibeVoiceForASRStreamingTraining"
_OTHER_KINDS = {
    "VibeVoiceForASRTraining": "the offline VibeVoice-ASR model",
    "VibeVoiceForConditionalGeneration": "a text-to-speech model",
}


@dataclass(frozen=True)
class Checkpoint:
    network: weights.Network
    vocabulary: Vocabulary
    geometry: Geometry


def read_checkpoint(folder: Path, *, name: str, device: str, dtype: torch.dtype) -> Checkpoint:
    """Raises `ModelError` for the wrong kind of checkpoint or a damaged one, before any weights."""
    try:
        config = _read_json(folder / "config.json")
        _require_streaming(config, name)
        geometry = _read_geometry(folder, config)
        vocabulary = _read_vocabulary(folder, config)
        network = weights.empty_network(config)
        weights.fill(network, _shards(folder), device, dtype)
    except (ValueError, KeyError) as error:
        cause = f"the setting {error} is missing" if isinstance(error, KeyError) else str(error)
        raise ModelError(
            f"cannot load {name}, because {' '.join(cause.split())}: "
            "download the checkpoint again and use its files unchanged"
        ) from error
    return Checkpoint(network, vocabulary, geometry)


def _require_streaming(config: dict[str, Any], name: str) -> None:
    architecture = (config.get("architectures") or ["not named"])[0]
    if architecture != _ARCHITECTURE:
        kind = _OTHER_KINDS.get(architecture, f"a model whose architecture is {architecture}")
        raise ModelError(f"{name} is {kind}: use a streaming one, {' or '.join(REVISIONS)}")


def _read_geometry(folder: Path, config: dict[str, Any]) -> Geometry:
    audio = _read_json(folder / "preprocessor_config.json")
    frame_samples = math.prod(config["acoustic_tokenizer_config"]["encoder_ratios"])
    required = {
        "speech_tok_compress_ratio": frame_samples,
        "target_sample_rate": SAMPLE_RATE,
        "normalize_audio": False,
    }
    for key, value in required.items():
        if audio[key] != value:
            raise ValueError(f"{key} is {audio[key]} in preprocessor_config.json, not {value}")
    return Geometry(frame_samples, audio["chunk_frames"], audio["lookahead_frames"])


def _read_vocabulary(folder: Path, config: dict[str, Any]) -> Vocabulary:
    # tokenizer_config.json may name a class that only Microsoft's package has.
    path = _existing(folder / "tokenizer.json")
    try:
        vocabulary = Vocabulary(Tokenizer.from_file(str(path)))
    except Exception as error:  # tokenizers raises nothing narrower
        raise ValueError(f"tokenizer.json is not the streaming model's ({error})") from error
    if vocabulary.chunk_end >= config["decoder_config"]["vocab_size"]:
        raise ValueError("tokenizer.json has more tokens than the model")
    return vocabulary


def _shards(folder: Path) -> list[Path]:
    if (single := folder / "model.safetensors").is_file():
        return [single]
    files = _read_json(folder / "model.safetensors.index.json")["weight_map"].values()
    return [_existing(folder / file) for file in sorted(set(files))]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(_existing(path).read_bytes())
    except json.JSONDecodeError as error:
        raise ValueError(f"{path.name} is not JSON ({error})") from error
    return content


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"{path.name} is missing")
    return path
