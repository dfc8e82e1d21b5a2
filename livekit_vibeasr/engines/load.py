"""Plans for this machine, fetches a model, and loads the engine that its files call for."""

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .base import Engine, ModelError, OfflineEngine
from .hardware import inspect_hardware
from .plan import (
    OFFLINE_7B,
    OFFLINE_TYPE,
    PARAKEET,
    PARAKEET_TYPE,
    RELEASES,
    STREAMING_7B,
    STREAMING_TYPE,
    ModelSpec,
    Placement,
    Plan,
    Runtime,
    make_plan,
)

logger = logging.getLogger(__name__)

GPU_MODEL = STREAMING_7B.name
CPU_MODEL = PARAKEET.name
NO_MODEL = "none"

_LAYER_CONFIGS = {
    PARAKEET_TYPE: "encoder_config",
    STREAMING_TYPE: "decoder_config",
    OFFLINE_TYPE: "text_config",
}
"""For each type of model that we run, the part of config.json that gives its shape."""
_FILES = ["*.json", "*.safetensors", "merges.txt"]


def plan_for(model: str | None, offline_model: str | None, runtime: Runtime) -> Plan:
    """Plan for this machine and log the reason. This blocks, but downloads no weights.

    Each model is a hub name, a folder, `NO_MODEL`, or None for the best that fits.

    Raises:
        ModelError: What was asked for cannot start.
    """
    with _loading(model):
        hardware = inspect_hardware(runtime.device)
        plan = make_plan(hardware, runtime, _wanted(model, False), _wanted(offline_model, True))
    placements = " and ".join(str(placed) for placed in (plan.live, plan.offline) if placed)
    logger.info("Using %s: %s", placements, plan.reason)
    if plan.warning:
        logger.warning("%s", plan.warning)
    return plan


def _wanted(model: str | None, offline: bool) -> ModelSpec | bool:
    if not model or model == NO_MODEL:
        return not model
    spec = identify(model)
    if offline and spec.model_type != OFFLINE_TYPE:
        raise ModelError(f"{model} is not an offline checkpoint: use {OFFLINE_7B.name}")
    if not offline and spec.model_type == OFFLINE_TYPE:
        raise ModelError(f"{model} cannot stream: serve it with --offline-model")
    return spec


def load_engine(placement: Placement, *, beside: OfflineEngine | None = None) -> Engine:
    """Fetch and load a plan's live model. This blocks.

    Args:
        beside: An offline model on the same device, which is to give way to this one. It is
            loaded first, because vLLM takes the memory that is left, and closed last.

    Raises:
        ModelError: For any failure. No other model is ever loaded instead.
    """
    name, device = placement.model, placement.device
    with _loading(name):
        folder = locate(name)
        if _read_spec(folder, name).model_type == PARAKEET_TYPE:
            from .parakeet import engine as parakeet

            return parakeet.load(folder, name=name, device=device)
        from .vibevoice import engine as streaming
        from .vibevoice.offline.engine import VibeVoiceOfflineEngine

        beside = beside if isinstance(beside, VibeVoiceOfflineEngine) else None
        return streaming.load(folder, name=name, device=device, vllm=placement.vllm, beside=beside)


def load_offline_engine(placement: Placement) -> OfflineEngine:
    """Like `load_engine`, for a model that reads whole recordings."""
    name = placement.model
    with _loading(name):
        from .vibevoice.offline import engine as offline

        return offline.load(locate(name), name=name, device=placement.device, vllm=placement.vllm)


def identify(model: str) -> ModelSpec:
    """Describe a hub name or a folder. At most its config.json is downloaded."""
    if model in RELEASES:
        return RELEASES[model]
    with _loading(model):
        return _read_spec(_folder(model) or _fetch_config(model), model)


def locate(model: str) -> Path:
    """Return the model's folder, downloading whatever the hub's cache lacks."""
    from huggingface_hub import snapshot_download

    if folder := _folder(model):
        return folder
    # This reads an unknown model's config first, so that the wrong kind of model costs no download.
    revision = identify(model).revision
    if revision and (cached := _cached(model, revision)):
        return cached
    with _downloading(model):
        return Path(snapshot_download(model, revision=revision, allow_patterns=_FILES))


def _folder(model: str) -> Path | None:
    """Return None for a hub name."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder
    if folder.exists() or model.count("/") != 1 or model.startswith((".", "/", "~")):
        raise ModelError(f"{model} is not a folder: give a model's folder, or a hub name")
    return None


def _fetch_config(model: str) -> Path:
    """Return a folder that holds the model's config.json."""
    from huggingface_hub import hf_hub_download

    with _downloading(model):
        return Path(hf_hub_download(model, "config.json")).parent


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
    # If only config.json was ever fetched, the hub's client does not know that files are missing.
    return folder if any(folder.glob("*.safetensors")) else None


def _read_spec(folder: Path, model: str) -> ModelSpec:
    """A checkpoint with a release's shape takes its sizes, and its revision if it is a download."""
    if not (folder / "config.json").is_file():
        raise ModelError(f"{model} has no config.json: give the folder that holds the checkpoint")
    config = json.loads((folder / "config.json").read_bytes())
    model_type = config.get("model_type")
    if model_type not in _LAYER_CONFIGS:
        raise ModelError(
            f"{model} is a model of type {model_type!r}: use a VibeVoice-ASR checkpoint "
            f"such as {GPU_MODEL}, or {CPU_MODEL}"
        )
    layers = config.get(_LAYER_CONFIGS[model_type]) or {}
    shape = (layers.get("hidden_size"), layers.get("num_hidden_layers"))
    for release in RELEASES.values():
        if (release.model_type, release.shape) == (model_type, shape):
            is_download = _commit(folder) == release.revision
            return replace(release, name=model, revision=release.revision if is_download else None)
    return ModelSpec(model, model_type)


def _commit(folder: Path) -> str:
    """`hf download --local-dir` notes the commit in a file. The hub's cache names the folder so."""
    note = folder / ".cache/huggingface/download/config.json.metadata"
    return note.read_text().partition("\n")[0] if note.is_file() else folder.resolve().name


@contextlib.contextmanager
def _downloading(model: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ModelError(
            f"cannot download {model} ({summarise(error)}): "
            "check the name and the network, or give a folder that holds the model"
        ) from error


@contextlib.contextmanager
def _loading(model: str | None) -> Iterator[None]:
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
            f"cannot load {model or 'a model'} ({summarise(error)}): "
            "check that its files are complete and that the device exists and has room for it"
        ) from error


def _require_server_extra() -> None:
    try:
        import accelerate  # type: ignore[import-untyped]  # noqa: F401
        import torch  # noqa: F401
        import transformers  # noqa: F401
    except ModuleNotFoundError as error:
        raise ModelError(
            f"running a model needs {error.name}: install livekit-vibeasr with its [server] extra"
        ) from error


def summarise(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
