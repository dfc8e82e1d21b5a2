import platform
import shutil
import sysconfig

import pytest
import torch

from livekit_vibeasr.engines.hardware import GIB, Gpu, inspect_hardware
from livekit_vibeasr.engines.vibevoice.checkpoint import _dtype
from livekit_vibeasr.engines.vibevoice.engine import load
from livekit_vibeasr.engines.vibevoice.vllm.launch import _placement
from tests.engines.vibevoice.driving import read_case


@pytest.fixture
def working_gpu(monkeypatch):
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "card")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (20 * GIB, 24 * GIB))
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 12 * GIB)


@pytest.mark.parametrize(("capability", "bfloat16"), [((7, 5), False), ((8, 0), True)])
def test_a_card_without_bfloat16_gets_float16(monkeypatch, working_gpu, capability, bfloat16):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)

    assert inspect_hardware("cuda:1").gpu == Gpu("cuda:1", "card", 20, bfloat16)
    assert _dtype("cuda:1") == (torch.bfloat16 if bfloat16 else torch.float16)
    assert inspect_hardware("cpu").gpu is None


def test_vllm_is_given_the_free_memory_less_what_the_plan_reserves(working_gpu):
    assert _placement(torch.device("cuda:0"), {})["gpu_memory_utilization"] == (20 - 1.5) / 24


@pytest.mark.parametrize(
    ("version", "too_old"), [("14.7.1", True), ("15.0", True), ("15.1", False)]
)
def test_an_apple_gpu_needs_a_recent_macos(monkeypatch, working_gpu, version, too_old):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(platform, "mac_ver", lambda: (version, (), ""))

    hardware = inspect_hardware(None)

    assert (hardware.gpu.device, bool(hardware.gpu_fault)) == ("mps", too_old)
    assert _dtype("mps") == torch.float16


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("The NVIDIA driver on your system is too old (found version 12040).", "update it to 580"),
        ("CUDA error: no kernel image is available for execution", "does not support this GPU"),
        ("Torch not compiled with CUDA enabled", "built without CUDA"),
        ("CUDA error: invalid device ordinal\nand advice", "(CUDA error: invalid device ordinal)"),
        ("Found no NVIDIA driver on your system.", None),
        ("No CUDA GPUs are available", None),
    ],
)
def test_a_gpu_that_torch_cannot_use_has_its_cause_named(monkeypatch, message, cause):
    def fail(*_, **__):
        raise RuntimeError(message)

    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(shutil, "which", lambda name: name)

    hardware = inspect_hardware("cuda")

    assert hardware.gpu is None
    assert cause in hardware.gpu_fault if cause else hardware.gpu_fault is None


def test_a_missing_compiler_or_header_is_named(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    assert "install gcc or clang" in inspect_hardware("cpu").compiler_fault

    (tmp_path / "clang").touch(0o755)
    assert "Python's headers" in inspect_hardware("cpu").compiler_fault

    (tmp_path / "Python.h").touch()
    assert inspect_hardware("cpu").compiler_fault is None


async def test_float16_gives_the_miniatures_words(golden):
    engine = load(golden / "streaming", name="half", device="cpu", dtype=torch.float16)
    case = read_case("meeting")

    texts = [text async for text in engine.decode(case.audio)]
    await engine.aclose()

    assert texts == case.texts
