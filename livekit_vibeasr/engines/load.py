"""Chooses a model, fetches it, and loads the engine that its files call for."""

import contextlib
import importlib.util
import json
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .base import Engine, ModelError, OfflineEngine

logger = logging.getLogger(__name__)

GPU_MODEL = "microsoft/VibeVoice-ASR-Streaming-7B"
OFFLINE_MODEL = "microsoft/VibeVoice-ASR-HF"
CPU_MODEL = "nvidia/parakeet-tdt-0.6b-v3"
CPU_MODEL_REVISION = "541d1f99c6b0c3cd0b11a95167540bb8edefd82b"

GPU_MODEL_BYTES = 20 * 2**30
"""The 7B's weights take 15.5 GiB in bfloat16; the rest is for KV caches and activations."""

OFFLINE_MODEL_BYTES = 22 * 2**30
"""Its weights take 15.5 GiB, and an hour's KV cache 3.5."""

ENGINES = ("transformers", "vllm")

_PARAKEET, _STREAMING, _OFFLINE = _KINDS = ("parakeet_tdt", "vibevoice", "vibevoice_asr")
_FILES = ["*.json", "*.safetensors", "merges.txt"]


def load_engine(
    model: str | None,
    *,
    engine: str | None = None,
    device: str | None = None,
    vllm: Mapping[str, Any] | None = None,
    beside: OfflineEngine | None = None,
) -> Engine:
    """Load a hub name or a folder, or else the best model for this machine. This blocks.

    Args:
        engine: What runs a VibeVoice decoder. By default vLLM, if it is installed and the device
            is a CUDA GPU, and otherwise transformers.
        vllm: Engine arguments for vLLM.
        beside: An offline model on the same device, which is to give way to this one. It is
            loaded first, because vLLM takes the memory that is left, and closed last.

    Raises:
        ModelError: For any failure. No other model is ever loaded instead.
    """
    with _loading(model, engine):
        model = model or choose_model(device)
        folder, kind = _find(model)
        if kind == _OFFLINE:
            raise ModelError(f"{model} cannot stream: serve it with --offline-model")
        if kind == _PARAKEET:
            from .parakeet import engine as parakeet

            if engine == "vllm" or vllm:
                logger.warning("vLLM does not run %s, so transformers does", model)
            return parakeet.load(folder, name=model, device=device or "cpu")
        from .vibevoice import engine as streaming
        from .vibevoice.offline.engine import VibeVoiceOfflineEngine

        device = device or _best_device()
        beside = beside if isinstance(beside, VibeVoiceOfflineEngine) else None
        settings = _vllm_settings(engine, device, vllm)
        return streaming.load(folder, name=model, device=device, vllm=settings, beside=beside)


def load_offline_engine(
    model: str,
    *,
    engine: str | None = None,
    device: str | None = None,
    vllm: Mapping[str, Any] | None = None,
) -> OfflineEngine:
    """Like `load_engine`, for a model that reads whole recordings."""
    with _loading(model, engine):
        folder, kind = _find(model)
        if kind != _OFFLINE:
            raise ModelError(f"{model} is not an offline checkpoint: use {OFFLINE_MODEL}")
        from .vibevoice.offline import engine as offline

        device = device or _best_device()
        settings = _vllm_settings(engine, device, vllm)
        return offline.load(folder, name=model, device=device, vllm=settings)


def require_device(device: str | None) -> None:
    """Report a missing GPU before a model is downloaded for it."""
    if device and device.startswith("cuda"):
        with _loading(None, None):
            import torch

            if not torch.cuda.is_available():
                raise ModelError(
                    f"--device is {device}, but torch finds no CUDA GPU: check `nvidia-smi`, "
                    "and in a container that it was given one (--gpus)"
                )


def is_offline(model: str) -> bool:
    """Whether `load_offline_engine` is the way to load it. This fetches the model."""
    with _loading(model, None):
        return _find(model)[1] == _OFFLINE


@contextlib.contextmanager
def _loading(model: str | None, engine: str | None) -> Iterator[None]:
    if engine not in (None, *ENGINES):
        raise ModelError(f"there is no engine called {engine!r}: use {' or '.join(ENGINES)}")
    if engine == "vllm" and not _has_vllm():
        raise ModelError("vLLM is not installed: install livekit-vibeasr with its [vllm] extra")
    # Between operations, torch's idle threads would spin on cores that the event loops need.
    # OpenMP reads this when torch is first imported.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        _require_server_extra()
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"cannot load {model or 'a model'} ({_summary(error)}): "
            "check that its files are complete and that the device exists and has room for it"
        ) from error


def _find(model: str) -> tuple[Path, str]:
    folder = locate(model)
    return folder, _kind(folder / "config.json", model)


def _has_vllm() -> bool:
    return importlib.util.find_spec("vllm") is not None


def _vllm_settings(
    engine: str | None, device: str, settings: Mapping[str, Any] | None
) -> Mapping[str, Any] | None:
    """Return None where transformers runs the decoder."""
    on_gpu = device.startswith("cuda")
    if engine == "vllm" or (engine is None and on_gpu and _has_vllm()):
        return settings or {}
    if settings:
        raise ModelError("--vllm has no effect on the transformers engine: add --engine vllm")
    if engine is None and on_gpu:
        logger.info("Using transformers, a request at a time: the [vllm] extra serves many at once")
    return None


def choose_model(device: str | None) -> str:
    suitable, reason = _inspect_gpu(device, GPU_MODEL, GPU_MODEL_BYTES)
    model = GPU_MODEL if suitable else CPU_MODEL
    logger.info("Using %s, because %s", model, reason)
    return model


def choose_offline_model(model: str | None, device: str | None) -> str | None:
    """Return the offline model if it fits beside `model`, which must be the default one."""
    if model not in (None, GPU_MODEL):
        return None
    with _loading(OFFLINE_MODEL, None):
        needed = GPU_MODEL_BYTES + OFFLINE_MODEL_BYTES
        suitable, reason = _inspect_gpu(device, "the pair of models", needed)
    logger.info("Serving %s, because %s", OFFLINE_MODEL if suitable else "no offline model", reason)
    return OFFLINE_MODEL if suitable else None


def _inspect_gpu(device: str | None, model: str, needed_bytes: int) -> tuple[bool, str]:
    import torch

    if not (device or "cuda").startswith("cuda"):
        return False, f"the device is {device}"
    if not torch.cuda.is_available():
        return False, "this machine has no CUDA GPU"
    name = torch.cuda.get_device_name(device)
    if torch.cuda.get_device_capability(device) < (8, 0):
        return False, f"the {name} has no bfloat16, which {model} needs"
    free_bytes, _ = torch.cuda.mem_get_info(device)
    free = f"the {name} has {free_bytes / 2**30:.1f} GiB free"
    if free_bytes < needed_bytes:
        return False, f"{free} and {model} needs {needed_bytes // 2**30}"
    return True, free


def _require_server_extra() -> None:
    try:
        import accelerate  # type: ignore[import-untyped]  # noqa: F401
        import torch  # noqa: F401
        import transformers  # noqa: F401
    except ModuleNotFoundError as error:
        raise ModelError(
            f"running a model needs {error.name}: install livekit-vibeasr with its [server] extra"
        ) from error


def _best_device() -> str:
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def locate(model: str) -> Path:
    """Return the model's folder, downloading whatever the hub's cache lacks."""
    from huggingface_hub import hf_hub_download, snapshot_download

    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder
    if folder.exists() or model.count("/") != 1 or model.startswith((".", "/", "~")):
        raise ModelError(f"{model} is not a folder: give a model's folder, or a hub name")
    revision = _revision(model)
    if revision and (cached := _cached(model, revision)):
        return cached
    try:
        # The config comes first, so that the wrong kind of model costs no download.
        _kind(Path(hf_hub_download(model, "config.json", revision=revision)), model)
        return Path(snapshot_download(model, revision=revision, allow_patterns=_FILES))
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"cannot download {model} ({_summary(error)}): "
            "check the name and the network, or give a folder that holds the model"
        ) from error


def _cached(model: str, revision: str) -> Path | None:
    from huggingface_hub import snapshot_download

    try:
        folder = Path(
            snapshot_download(
                model, revision=revision, allow_patterns=_FILES, local_files_only=True
            )
        )
    except FileNotFoundError:
        return None
    # The hub notices missing files only once it has listed them, which a lone config precedes.
    return folder if any(folder.glob("*.safetensors")) else None


def _revision(model: str) -> str | None:
    if model == CPU_MODEL:
        return CPU_MODEL_REVISION
    from .vibevoice.releases import OFFLINE_REVISIONS, REVISIONS

    return (REVISIONS | OFFLINE_REVISIONS).get(model)


def _kind(config: Path, model: str) -> str:
    if not config.is_file():
        raise ModelError(f"{model} has no config.json: give the folder that holds the checkpoint")
    kind: str = json.loads(config.read_bytes()).get("model_type")
    if kind not in _KINDS:
        raise ModelError(
            f"{model} is a model of type {kind!r}: use a VibeVoice-ASR checkpoint "
            f"such as {GPU_MODEL}, or {CPU_MODEL}"
        )
    return kind


def _summary(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
