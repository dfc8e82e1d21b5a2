"""Chooses a model, fetches it, and loads the engine that its files call for."""

import json
import logging
import os
from pathlib import Path

from .base import Engine, ModelError

logger = logging.getLogger(__name__)

GPU_MODEL = "microsoft/VibeVoice-ASR-Streaming-7B"
CPU_MODEL = "nvidia/parakeet-tdt-0.6b-v3"
CPU_MODEL_REVISION = "541d1f99c6b0c3cd0b11a95167540bb8edefd82b"

GPU_MODEL_BYTES = 20 * 2**30
"""The 7B's weights take 16 GiB in bfloat16; the rest is for KV caches and activations."""

_KINDS = ("parakeet_tdt", "vibevoice")
_FILES = ["*.json", "*.safetensors", "merges.txt"]


def load_engine(
    model: str | None, *, engine: str | None = None, device: str | None = None
) -> Engine:
    """Load a hub name or a folder, or else the best model for this machine. This blocks.

    Raises:
        ModelError: For any failure. No other model is ever loaded instead.
    """
    if engine not in (None, "transformers"):
        raise ModelError(f"there is no engine called {engine!r}: use 'transformers'")
    # Between operations, torch's idle threads would spin on cores that the event loops need.
    # OpenMP reads this when torch is first imported.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        _require_server_extra()
        model = model or choose_model(device)
        return _load(model, device)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"cannot load {model or 'a model'} ({_summary(error)}): "
            "check that its files are complete and that the device exists and has room for it"
        ) from error


def choose_model(device: str | None) -> str:
    suitable, reason = _inspect_gpu(device)
    model = GPU_MODEL if suitable else CPU_MODEL
    logger.info("Using %s, because %s", model, reason)
    return model


def _inspect_gpu(device: str | None) -> tuple[bool, str]:
    import torch

    if not (device or "cuda").startswith("cuda"):
        return False, f"the device is {device}"
    if not torch.cuda.is_available():
        return False, "this machine has no CUDA GPU"
    name = torch.cuda.get_device_name(device)
    if torch.cuda.get_device_capability(device) < (8, 0):
        return False, f"the {name} has no bfloat16, which {GPU_MODEL} needs"
    free_bytes, _ = torch.cuda.mem_get_info(device)
    free = f"the {name} has {free_bytes / 2**30:.1f} GiB free"
    if free_bytes < GPU_MODEL_BYTES:
        return False, f"{free} and {GPU_MODEL} needs {GPU_MODEL_BYTES // 2**30}"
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


def _load(model: str, device: str | None) -> Engine:
    folder = locate(model)
    if _kind(folder / "config.json", model) == "parakeet_tdt":
        from .parakeet import engine as parakeet

        return parakeet.load(folder, name=model, device=device or "cpu")
    from .vibevoice import engine as vibevoice

    return vibevoice.load(folder, name=model, device=device or _best_device())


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
    from .vibevoice.releases import REVISIONS

    return REVISIONS.get(model)


def _kind(config: Path, model: str) -> str:
    if not config.is_file():
        raise ModelError(f"{model} has no config.json: give the folder that holds the checkpoint")
    kind: str = json.loads(config.read_bytes()).get("model_type")
    if kind not in _KINDS:
        raise ModelError(
            f"{model} is a model of type {kind!r}: use a streaming VibeVoice-ASR checkpoint "
            f"such as {GPU_MODEL}, or {CPU_MODEL}"
        )
    return kind


def _summary(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
