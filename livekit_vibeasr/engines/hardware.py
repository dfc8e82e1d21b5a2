"""Finds out what this machine can run a model on, and why not if it cannot."""

import importlib.util
import math
import os
import platform
import shutil
import sysconfig
import warnings
from dataclasses import dataclass
from pathlib import Path

GIB = 2**30

_DRIVERS = {"12": 525, "13": 580}
"""The oldest NVIDIA driver for each major version of CUDA."""


@dataclass(frozen=True)
class Gpu:
    """`free_gib` is what is left after this process's own CUDA context."""

    device: str
    name: str
    free_gib: float
    has_bfloat16: bool = True

    @property
    def is_cuda(self) -> bool:
        return self.device.startswith("cuda")


@dataclass(frozen=True)
class Hardware:
    """The facts that a plan is made from. Each fault gives its cause and its remedy.

    Attributes:
        gpu: The GPU that was asked for, or else the first, if torch can compute on it.
        gpu_fault: Why a GPU that is present cannot run VibeVoice.
        compiler_fault: Why Triton, which vLLM needs on a GPU, cannot build its kernels.
    """

    ram_gib: float
    gpu: Gpu | None = None
    gpu_fault: str | None = None
    has_vllm: bool = False
    compiler_fault: str | None = None


def inspect_hardware(device: str | None) -> Hardware:
    """This imports torch, and starts CUDA unless `device` is the CPU."""
    import psutil

    gpu, gpu_fault = (None, None) if device == "cpu" else _inspect_gpu(device)
    has_vllm = importlib.util.find_spec("vllm") is not None
    ram_gib = psutil.virtual_memory().total / GIB
    return Hardware(ram_gib, gpu, gpu_fault, has_vllm, _compiler_fault())


def _inspect_gpu(device: str | None) -> tuple[Gpu | None, str | None]:
    import torch

    device = device or ("mps" if torch.backends.mps.is_available() else "cuda")
    try:
        # `is_available` hides an old driver, and is true of a card that torch has no kernels for.
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add(1).item()
    except Exception as error:
        return None, _gpu_fault(device, str(error), torch.version.cuda or "")
    if device.startswith("cuda"):
        free_bytes, _ = torch.cuda.mem_get_info(device)
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
        return Gpu(device, torch.cuda.get_device_name(device), free_bytes / GIB, has_bfloat16), None
    if not device.startswith("mps"):
        return Gpu(device, device, math.inf), None
    gpu = Gpu(device, "Apple GPU", torch.mps.recommended_max_memory() / GIB, has_bfloat16=False)
    if [int(part) for part in platform.mac_ver()[0].split(".")] < [15, 1]:
        return gpu, "before macOS 15.1 an Apple GPU cannot convolve so much audio: update macOS"
    return gpu, None


def _gpu_fault(device: str, message: str, cuda: str) -> str | None:
    """Explain torch's error. Return None if it only means that the machine has no GPU."""
    if "driver on your system is too old" in message:
        needed = _DRIVERS.get(cuda.partition(".")[0], "a later one")
        return (
            f"the NVIDIA driver is too old for torch's CUDA {cuda}: update it to {needed}, "
            "or install a torch built for the CUDA version that `nvidia-smi` shows"
        )
    if "no kernel image" in message:
        return f"torch for CUDA {cuda} does not support this GPU: install a torch that does"
    if "not compiled with CUDA" in message:
        has_driver = shutil.which("nvidia-smi")
        return "this torch was built without CUDA: install a CUDA build" if has_driver else None
    if "no NVIDIA driver" in message or "No CUDA GPUs" in message:
        return None
    first_line = message.strip().partition("\n")[0]
    return f"torch cannot use {device} ({first_line}): check --device and the GPU's driver"


def _compiler_fault() -> str | None:
    """Look where Triton does."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"vLLM needs a C compiler: install {' or '.join(compilers)}"
    # Debian's default scheme points into /usr/local, where its headers are not.
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").is_file():
        version = sysconfig.get_python_version()
        return f"vLLM needs Python's headers: install python{version}-dev or its equivalent"
    return None
