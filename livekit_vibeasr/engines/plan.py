"""Decides which models a machine serves, and how. It does no I/O.

All sizes are in GiB. docs/sizing.md works through the arithmetic.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .base import ModelError
from .hardware import Gpu, Hardware

ENGINES = ("transformers", "vllm")

PARAKEET_TYPE, STREAMING_TYPE, OFFLINE_TYPE = "parakeet_tdt", "vibevoice", "vibevoice_asr"

ACTIVATIONS_GIB = 1.0
"""For Parakeet, or VibeVoice's encoders (0.48 for 8 windows) and the logits of drafts (0.29)."""
CUDA_CONTEXT_GIB = 0.5
_DECODER_GIB = {"transformers": 1.0, "vllm": 2.0 + CUDA_CONTEXT_GIB}
"""Each engine's working memory. vLLM has a process of its own, and so a CUDA context."""

CONTEXT_POSITIONS = 8192
LIVE_POSITIONS = 2 * CONTEXT_POSITIONS
"""The least live KV cache. It is twice a context for `vibeasr decode`, which never restarts one."""
OFFLINE_POSITIONS = 65_536 + 1024
KEPT_SHARE = 0.8
"""The share of the KV cache for streams that keep their context. The rest is for the others."""
MIN_CONTEXTS_BESIDE_OFFLINE = 20

EIGHT_BITS = "fp8_per_tensor"
"""vLLM converts each layer as it loads. Below compute capability 8.9 it multiplies in 16 bits."""


@dataclass(frozen=True)
class ModelSpec:
    """What is known of a checkpoint before its weights are fetched. Unknown sizes are zero.

    Attributes:
        name: A hub name or a folder.
        revision: The pinned commit of a release, so that a change on the hub changes no transcript.
        shape: The width and the number of layers, by which a copy or a fine-tune is recognised.
        weights_gib: On a GPU: in 16 bits for VibeVoice, and in 32 for Parakeet.
        linear_gib: The decoder's linear layers, which are the part that 8 bits halve.
        position_kib: The KV cache for one position.
    """

    name: str
    model_type: str
    revision: str | None = None
    shape: tuple[int, int] | None = None
    weights_gib: float = 0.0
    linear_gib: float = 0.0
    position_kib: int = 0

    def cache_gib(self, positions: int) -> float:
        return positions * self.position_kib / 2**20


STREAMING_7B = ModelSpec(
    "microsoft/VibeVoice-ASR-Streaming-7B",
    STREAMING_TYPE,
    "60d858b518b4e19d404af3737f848fc185b30177",
    shape=(3584, 28),
    weights_gib=15.52,
    linear_gib=12.15,
    position_kib=56,
)
STREAMING_1_5B = ModelSpec(
    "microsoft/VibeVoice-ASR-Streaming-1.5B",
    STREAMING_TYPE,
    "4262d23d8a539a6530cf64fbd0b1751ef9a30853",
    shape=(1536, 28),
    weights_gib=4.6,
    linear_gib=2.44,
    position_kib=28,
)
OFFLINE_7B = replace(
    STREAMING_7B,
    name="microsoft/VibeVoice-ASR-HF",
    model_type=OFFLINE_TYPE,
    revision="f22241c2062b3b25272bf117397e03d73381037a",
)
PARAKEET = ModelSpec(
    "nvidia/parakeet-tdt-0.6b-v3",
    PARAKEET_TYPE,
    "541d1f99c6b0c3cd0b11a95167540bb8edefd82b",
    shape=(1024, 24),
    weights_gib=2.34,
)
RELEASES = {spec.name: spec for spec in (STREAMING_7B, STREAMING_1_5B, OFFLINE_7B, PARAKEET)}


@dataclass(frozen=True)
class Runtime:
    """What the user asked for with `--engine`, `--device` and `--vllm`."""

    engine: str | None = None
    device: str | None = None
    vllm: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.engine not in (None, *ENGINES):
            raise ModelError(
                f"there is no engine called {self.engine!r}: use {' or '.join(ENGINES)}"
            )
        if str(self.vllm.get("kv_cache_dtype")).startswith("fp8"):
            raise ModelError(
                "an fp8 KV cache makes VibeVoice's Qwen2 decoder loop into nonsense: drop "
                f"kv_cache_dtype, and free memory with --vllm quantization={EIGHT_BITS}"
            )


@dataclass(frozen=True)
class Placement:
    """How one model is run.

    Attributes:
        vllm: vLLM's engine arguments, or None to run on transformers.
        needs_gib: The least memory on `device` with which it starts.
        contexts: How many streams can keep a full context, for a streaming model on a GPU.
    """

    model: str
    device: str = "cpu"
    vllm: Mapping[str, Any] | None = None
    needs_gib: float = 0.0
    contexts: int = 0

    @property
    def is_quantised(self) -> bool:
        return bool(self.vllm and self.vllm.get("quantization"))

    def __str__(self) -> str:
        weights = " with quantised weights" if self.is_quantised else ""
        engine = "transformers" if self.vllm is None else "vLLM"
        return f"{self.model}{weights} on {self.device} ({engine})"


@dataclass(frozen=True)
class Plan:
    """`warning` is set if mending or installing something would serve better."""

    live: Placement | None
    offline: Placement | None = None
    reason: str = ""
    warning: str | None = None


def make_plan(
    hardware: Hardware,
    runtime: Runtime,
    model: ModelSpec | bool = True,
    offline_model: ModelSpec | bool = True,
) -> Plan:
    """Each model is one that the user named, True for the best that fits, or False for none.

    Raises:
        ModelError: What the user asked for cannot start on this machine.
    """
    _require_runtime(hardware, runtime)
    gpu, live, offline = hardware.gpu, None, None
    if gpu:
        reasons = [f"the {gpu.name} has {gpu.free_gib:.1f} GiB free"]
    else:
        reasons = ["the device is cpu" if runtime.device else "there is no GPU that torch can use"]
    if isinstance(offline_model, ModelSpec):
        offline = _place(offline_model, hardware, runtime)
        hardware = _beside(offline, hardware)
        reasons.append(f"the offline model takes {offline.needs_gib:.1f} GiB")
    if isinstance(model, ModelSpec):
        live = _place(model, hardware, runtime)
    elif model:
        live = _place_best(hardware, runtime, reasons)
    if offline_model is True and live and live.model == STREAMING_7B.name and live.contexts:
        live, offline = _add_offline(live, hardware, runtime, reasons)
    if live and live.contexts:
        reasons.append(f"kept contexts that fit: about {live.contexts}")
    return Plan(live, offline, "; ".join(reasons), _warning(hardware, runtime, live))


def _require_runtime(hardware: Hardware, runtime: Runtime) -> None:
    if runtime.device not in (None, "cpu") and not hardware.gpu:
        raise ModelError(
            hardware.gpu_fault
            or f"--device is {runtime.device}, but torch finds no CUDA GPU: check `nvidia-smi`, "
            "and in a container that it was given one (--gpus)"
        )
    if runtime.engine == "vllm" and not hardware.has_vllm:
        raise ModelError("vLLM is not installed: install livekit-vibeasr with its [vllm] extra")
    wants_vllm = runtime.engine == "vllm" or runtime.vllm
    if wants_vllm and hardware.gpu and hardware.has_vllm and hardware.compiler_fault:
        raise ModelError(hardware.compiler_fault)


def _place_best(hardware: Hardware, runtime: Runtime, reasons: list[str]) -> Placement:
    """Take the largest model that fits, and add to `reasons` why each larger one does not."""
    if gpu := hardware.gpu:
        if gpu.is_cuda and gpu.has_bfloat16:
            for spec, size in ((STREAMING_7B, "7B"), (STREAMING_1_5B, "1.5B")):
                ways = _ways_on_gpu(spec, gpu, hardware, runtime)
                for way in ways:
                    if way.needs_gib <= gpu.free_gib:
                        if way is not ways[0]:
                            reasons.append(f"the full {size} needs {ways[0].needs_gib:.1f}")
                        return way
                reasons.append(f"the {size} needs {min(way.needs_gib for way in ways):.1f}")
        else:
            reasons.append("VibeVoice is chosen only for a CUDA GPU with bfloat16")
    return _place(PARAKEET, hardware, runtime)


def _add_offline(
    live: Placement, hardware: Hardware, runtime: Runtime, reasons: list[str]
) -> tuple[Placement, Placement | None]:
    """The offline model joins only if neither loses precision and enough kept contexts remain."""
    assert hardware.gpu
    offline = _ways_on_gpu(OFFLINE_7B, hardware.gpu, hardware, runtime)[0]
    with contextlib.suppress(ModelError):
        shared = _place(STREAMING_7B, _beside(offline, hardware), runtime)
        if shared.vllm == offline.vllm and shared.contexts >= MIN_CONTEXTS_BESIDE_OFFLINE:
            return shared, offline
    reasons.append(f"an offline model would leave under {MIN_CONTEXTS_BESIDE_OFFLINE} contexts")
    return live, None


def _beside(placed: Placement, hardware: Hardware) -> Hardware:
    """Return the hardware that is left for another model."""
    if not (gpu := hardware.gpu):
        return replace(hardware, ram_gib=hardware.ram_gib - placed.needs_gib)
    return replace(hardware, gpu=replace(gpu, free_gib=gpu.free_gib - placed.needs_gib))


def _place(spec: ModelSpec, hardware: Hardware, runtime: Runtime) -> Placement:
    gpu = hardware.gpu
    if spec.model_type == PARAKEET_TYPE:
        needs_gib = spec.weights_gib + ACTIVATIONS_GIB
        if not gpu or not (runtime.device or (gpu.is_cuda and needs_gib <= gpu.free_gib)):
            return Placement(spec.name)
        ways = [Placement(spec.name, gpu.device, needs_gib=needs_gib)]
    elif hardware.gpu_fault:
        raise ModelError(f"{spec.name} cannot start, because {hardware.gpu_fault}")
    elif gpu:
        ways = _ways_on_gpu(spec, gpu, hardware, runtime)
    elif (needs_gib := 2 * spec.weights_gib + ACTIVATIONS_GIB) <= hardware.ram_gib:
        vllm = runtime.vllm if _uses_vllm(hardware, runtime) else None
        return Placement(spec.name, "cpu", vllm, needs_gib)
    else:
        raise ModelError(
            f"{spec.name} needs {needs_gib:.1f} GiB of memory on a CPU, and this machine has "
            f"{hardware.ram_gib:.1f} for it: use a GPU, or {PARAKEET.name}"
        )
    for way in ways:
        if way.needs_gib <= gpu.free_gib:
            return way
    if "gpu_memory_utilization" in runtime.vllm:
        return ways[-1]  # A user who sizes vLLM's memory may know better than these estimates.
    raise ModelError(
        f"{spec.name} needs {min(way.needs_gib for way in ways):.1f} GiB, and the {gpu.name} has "
        f"{gpu.free_gib:.1f} left for it: free some, or leave the choice of model to the server"
    )


def _ways_on_gpu(
    spec: ModelSpec, gpu: Gpu, hardware: Hardware, runtime: Runtime
) -> list[Placement]:
    """Return the ways to run a VibeVoice model that the user's options allow, best first."""
    if not _uses_vllm(hardware, runtime):
        return [_size(spec, gpu, None)]
    ways = [_size(spec, gpu, runtime.vllm)]
    if "quantization" not in runtime.vllm:
        ways.append(_size(spec, gpu, {**runtime.vllm, "quantization": EIGHT_BITS}))
    if not runtime.engine and not runtime.vllm:
        ways.append(_size(spec, gpu, None))
    return ways


def _uses_vllm(hardware: Hardware, runtime: Runtime) -> bool:
    on_cuda = hardware.gpu is not None and hardware.gpu.is_cuda
    by_default = on_cuda and hardware.has_vllm and not hardware.compiler_fault
    uses_vllm = runtime.engine == "vllm" if runtime.engine else by_default
    if runtime.vllm and not uses_vllm:
        raise ModelError("--vllm has no effect on the transformers engine: add --engine vllm")
    return uses_vllm


def _size(spec: ModelSpec, gpu: Gpu, vllm: Mapping[str, Any] | None) -> Placement:
    """Count the memory on the first GPU, which holds the encoders and its part of the decoder."""
    settings = vllm or {}
    num_gpus = _count(settings, "tensor_parallel_size", 1)
    linear_gib = spec.linear_gib / (2 if settings.get("quantization") else 1) / num_gpus
    working_gib = ACTIVATIONS_GIB + _DECODER_GIB["transformers" if vllm is None else "vllm"]
    fixed_gib = spec.weights_gib - spec.linear_gib + linear_gib + working_gib
    if spec.model_type == OFFLINE_TYPE:
        return Placement(spec.name, gpu.device, vllm, fixed_gib + spec.cache_gib(OFFLINE_POSITIONS))
    cache_gib = spec.cache_gib(_count(settings, "max_model_len", LIVE_POSITIONS)) / num_gpus
    context_gib = spec.cache_gib(CONTEXT_POSITIONS) / num_gpus
    room_gib = KEPT_SHARE * max(0.0, gpu.free_gib - fixed_gib)
    contexts = int(room_gib / context_gib) if context_gib and gpu.is_cuda else 0
    return Placement(spec.name, gpu.device, vllm, fixed_gib + cache_gib, contexts)


def _count(settings: Mapping[str, Any], name: str, default: int) -> int:
    """Any value but a positive number is left for vLLM to interpret or refuse."""
    value = settings.get(name)
    return value if isinstance(value, int) and value > 0 else default


def _warning(hardware: Hardware, runtime: Runtime, live: Placement | None) -> str | None:
    if hardware.gpu_fault and not hardware.gpu:
        return f"The GPU is not used, because {hardware.gpu_fault}"
    if not live or live.vllm is not None:
        return None
    if not live.contexts:
        wants_vllm = runtime.engine == "vllm" or runtime.vllm
        return f"vLLM does not run {live.model}, so transformers does" if wants_vllm else None
    if runtime.engine:
        return None
    cause = "install the [vllm] extra for more"
    if hardware.has_vllm:
        cause = hardware.compiler_fault or "vLLM needs more free GPU memory"
    return f"transformers serves only about two talkers: {cause}"
