"""Reads a checkpoint's folder as published, and refuses any other kind."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from tokenizers import Tokenizer

from ...core.audio import SAMPLE_RATE
from ..base import ModelError
from ..plan import STREAMING_7B
from . import weights
from .offline.features import Loudness
from .sequence import Geometry
from .vocabulary import OfflineVocabulary, StreamingVocabulary

T = TypeVar("T")

LANGUAGES = ("de", "en", "es", "fr", "it", "ja", "ko", "pt", "ru", "zh")

_ARCHITECTURE = "VibeVoiceForASRStreamingTraining"
_OTHER_KINDS = {
    "VibeVoiceForASRTraining": "the offline model (--offline-model takes its -HF release)",
    "VibeVoiceForConditionalGeneration": "a text-to-speech model",
}


@dataclass(frozen=True)
class Checkpoint:
    """A streaming model, loaded."""

    network: weights.Network
    vocabulary: StreamingVocabulary
    geometry: Geometry


@dataclass(frozen=True)
class OfflineCheckpoint:
    """The offline model, loaded."""

    network: weights.Network
    vocabulary: OfflineVocabulary
    loudness: Loudness


def read_checkpoint(
    folder: Path, *, name: str, device: str, dtype: torch.dtype | None, decoder: bool = True
) -> Checkpoint:
    """Raises `ModelError` for the wrong kind of checkpoint or a damaged one, before any weights."""
    with _naming_damage(name):
        config = _read_json(folder / "config.json")
        _require_streaming(config, name)
        geometry = _read_geometry(folder, config)
        vocabulary = _read_vocabulary(folder, StreamingVocabulary)
        if vocabulary.chunk_end >= config["decoder_config"]["vocab_size"]:
            raise ValueError("tokenizer.json has more tokens than the model")
        network = _read_network(folder, config, device, dtype, decoder)
    return Checkpoint(network, vocabulary, geometry)


def read_offline_checkpoint(
    folder: Path, *, name: str, device: str, dtype: torch.dtype | None, decoder: bool = True
) -> OfflineCheckpoint:
    """Raises `ModelError` for a damaged checkpoint, before any weights."""
    with _naming_damage(name):
        config = _read_json(folder / "config.json")
        audio = _read_json(folder / "processor_config.json")["feature_extractor"]
        _require(audio, "processor_config.json", sampling_rate=SAMPLE_RATE, normalize_audio=True)
        loudness = Loudness(audio["target_dB_FS"], audio["eps"])
        vocabulary = _read_vocabulary(folder, OfflineVocabulary)
        if vocabulary.speech_start != config["audio_bos_token_id"]:
            raise ValueError("tokenizer.json does not fit config.json")
        network = _read_network(folder, config, device, dtype, decoder)
    return OfflineCheckpoint(network, vocabulary, loudness)


@contextlib.contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError) as error:
        cause = f"the setting {error} is missing" if isinstance(error, KeyError) else str(error)
        raise ModelError(
            f"cannot load {name}, because {' '.join(cause.split())}: "
            "download the checkpoint again and use its files unchanged"
        ) from error


def _require_streaming(config: dict[str, Any], name: str) -> None:
    architecture = (config.get("architectures") or ["not named"])[0]
    if architecture != _ARCHITECTURE:
        kind = _OTHER_KINDS.get(architecture, f"a model whose architecture is {architecture}")
        raise ModelError(f"{name} is {kind}: use a streaming one, such as {STREAMING_7B.name}")


def _read_geometry(folder: Path, config: dict[str, Any]) -> Geometry:
    audio = _read_json(folder / "preprocessor_config.json")
    frame_samples = math.prod(config["acoustic_tokenizer_config"]["encoder_ratios"])
    _require(
        audio,
        "preprocessor_config.json",
        speech_tok_compress_ratio=frame_samples,
        target_sample_rate=SAMPLE_RATE,
        normalize_audio=False,
    )
    return Geometry(frame_samples, audio["chunk_frames"], audio["lookahead_frames"])


def _require(settings: dict[str, Any], file: str, **required: object) -> None:
    for key, value in required.items():
        if settings[key] != value:
            raise ValueError(f"{key} is {settings[key]} in {file}, not {value}")


def _read_vocabulary(folder: Path, kind: Callable[[Tokenizer], T]) -> T:
    # tokenizer_config.json may name a class that only Microsoft's package has.
    path = _existing(folder / "tokenizer.json")
    try:
        return kind(Tokenizer.from_file(str(path)))
    except Exception as error:  # tokenizers raises nothing narrower
        raise ValueError(f"tokenizer.json is not this model's ({error})") from error


def _read_network(
    folder: Path, config: dict[str, Any], device: str, dtype: torch.dtype | None, decoder: bool
) -> weights.Network:
    network = weights.empty_network(config)
    weights.fill(network, _shards(folder), device, dtype or _dtype(device), decoder=decoder)
    return network


def _dtype(device: str) -> torch.dtype:
    """The dtype in config.json is no guide: it says float32 for weights stored in bfloat16."""
    kind = torch.device(device).type
    if kind == "cpu":
        return torch.float32
    # Apple's M1 and M2, and NVIDIA's cards before Ampere, only emulate bfloat16.
    if kind == "mps" or (kind == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)):
        return torch.float16
    return torch.bfloat16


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
