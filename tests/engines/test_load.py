import json
import logging
import shutil
import sys

import huggingface_hub
import pytest
import torch

from livekit_vibeasr.engines import load
from livekit_vibeasr.engines.base import ModelError
from livekit_vibeasr.engines.load import (
    CPU_MODEL,
    CPU_MODEL_REVISION,
    GPU_MODEL,
    OFFLINE_MODEL,
    choose_model,
    choose_offline_model,
    load_engine,
    load_offline_engine,
    locate,
)


class Hub:
    """A hub that holds one model, and a cache that starts empty."""

    def __init__(self, cache):
        self.cache = cache
        self.model_type = "parakeet_tdt"
        self.reachable = True
        self.downloads = []

    def hf_hub_download(self, model, name, *, revision):
        self._fetch(name, revision, json.dumps({"model_type": self.model_type}))
        return str(self.cache / name)

    def snapshot_download(self, model, *, revision, allow_patterns, local_files_only=False):
        if not local_files_only:
            self._fetch("model.safetensors", revision, "")
        elif not any(self.cache.iterdir()):
            raise FileNotFoundError(model)
        return str(self.cache)

    def _fetch(self, name, revision, text):
        if not self.reachable:
            raise ConnectionError("no route\nand a long explanation")
        self.downloads.append((name, revision))
        (self.cache / name).write_text(text)


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path_factory):
    hub = Hub(tmp_path_factory.mktemp("cache"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.hf_hub_download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub.snapshot_download)
    return hub


def fit_gpu(monkeypatch, *, capability=(9, 0), free_gib=70):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_gib * 2**30, 0))


@pytest.mark.parametrize(
    ("gpu", "device", "model", "reason"),
    [
        (None, None, CPU_MODEL, "no CUDA GPU"),
        ({}, None, GPU_MODEL, "70.0 GiB free"),
        ({}, "cuda:1", GPU_MODEL, "70.0 GiB free"),
        ({}, "cpu", CPU_MODEL, "the device is cpu"),
        ({"free_gib": 12}, None, CPU_MODEL, "needs 20"),
        ({"capability": (7, 5)}, None, CPU_MODEL, "no bfloat16"),
    ],
)
def test_the_default_model_suits_the_machine(monkeypatch, caplog, gpu, device, model, reason):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    if gpu is not None:
        fit_gpu(monkeypatch, **gpu)

    with caplog.at_level(logging.INFO, logger="livekit_vibeasr"):
        assert choose_model(device) == model

    assert reason in caplog.text


async def test_a_folders_files_decide_the_engine(golden):
    engine = load_engine(str(golden / "streaming"), device="cpu")
    await engine.aclose()

    assert engine.info.labels and not engine.info.word_times


@pytest.mark.parametrize(
    ("free_gib", "model", "device", "offline"),
    [
        (70, None, None, OFFLINE_MODEL),
        (44, GPU_MODEL, "cuda:1", OFFLINE_MODEL),
        (39, None, None, None),
        (70, None, "cpu", None),
        (70, CPU_MODEL, None, None),
    ],
)
def test_the_offline_model_is_on_where_the_gpu_holds_both(
    monkeypatch, free_gib, model, device, offline
):
    fit_gpu(monkeypatch, free_gib=free_gib)

    assert choose_offline_model(model, device) == offline


async def test_two_models_on_a_device_share_its_queue(golden):
    offline = load_offline_engine(str(golden / "offline"), device="cpu")
    engine = load_engine(str(golden / "streaming"), device="cpu", beside=offline)
    await engine.aclose()
    await offline.aclose()

    assert engine.thread is offline.thread


def test_each_kind_of_checkpoint_is_sent_to_its_own_option(golden):
    with pytest.raises(ModelError, match="serve it with --offline-model"):
        load_engine(str(golden / "offline"))
    with pytest.raises(ModelError, match="not an offline checkpoint"):
        load_offline_engine(str(golden / "streaming"))


@pytest.mark.parametrize(
    ("installed", "engine", "device", "on_vllm"),
    [
        (True, None, "cuda:1", True),
        (True, None, "cpu", False),
        (True, None, "mps", False),
        (True, "transformers", "cuda", False),
        (True, "vllm", "cpu", True),
        (False, None, "cuda", False),
    ],
)
def test_vllm_is_the_default_on_a_gpu(monkeypatch, golden, installed, engine, device, on_vllm):
    monkeypatch.setattr(load, "_has_vllm", lambda: installed)
    monkeypatch.setattr("livekit_vibeasr.engines.vibevoice.engine.load", lambda _, **given: given)

    given = load_engine(str(golden / "streaming"), engine=engine, device=device)

    assert given["vllm"] == ({} if on_vllm else None)


def test_vllm_is_never_asked_for_in_vain(monkeypatch, golden):
    monkeypatch.setattr(load, "_has_vllm", lambda: False)

    with pytest.raises(ModelError, match=r"\[vllm\] extra"):
        load_engine(GPU_MODEL, engine="vllm")
    with pytest.raises(ModelError, match="add --engine vllm"):
        load_engine(str(golden / "streaming"), vllm={"tensor_parallel_size": 2})


def test_a_pinned_model_is_downloaded_once_and_then_needs_no_network(hub):
    assert locate(CPU_MODEL) == hub.cache
    hub.reachable = False

    assert locate(CPU_MODEL) == hub.cache
    assert {revision for _, revision in hub.downloads} == {CPU_MODEL_REVISION}


def test_an_interrupted_download_is_resumed(hub):
    (hub.cache / "config.json").write_text("{}")

    assert (locate(CPU_MODEL) / "model.safetensors").exists()


def test_the_wrong_kind_of_model_costs_no_download(hub):
    hub.model_type = "whisper"

    with pytest.raises(ModelError, match="type 'whisper'"):
        load_engine("some/model")
    assert hub.downloads == [("config.json", None)]


def test_a_failed_download_is_one_line_and_no_fallback(hub):
    hub.reachable = False

    with pytest.raises(
        ModelError, match=r"cannot download some/model \(ConnectionError: no route\)"
    ):
        load_engine("some/model")


@pytest.mark.parametrize("model", ["./absent/model", "/absent", "absent", "a/b/c"])
def test_a_missing_folder_is_not_taken_for_a_hub_name(hub, model):
    with pytest.raises(ModelError, match="is not a folder"):
        load_engine(model)
    assert hub.downloads == []


@pytest.mark.parametrize(
    ("config", "message"),
    [(None, "has no config.json"), ("{", "JSONDecodeError"), ("{}", "type None")],
)
def test_a_folder_without_a_model_names_the_cause(tmp_path, config, message):
    if config is not None:
        (tmp_path / "config.json").write_text(config)

    with pytest.raises(ModelError, match=message):
        load_engine(str(tmp_path))


def test_damaged_weights_are_a_one_line_error(golden, tmp_path):
    folder = shutil.copytree(golden / "streaming", tmp_path / "model")
    next(folder.glob("*.safetensors")).write_bytes(b"cut short")

    with pytest.raises(ModelError) as caught:
        load_engine(str(folder), device="cpu")
    assert str(folder) in str(caught.value) and "\n" not in str(caught.value)


def test_an_unknown_engine_is_refused():
    with pytest.raises(ModelError, match="no engine called 'onnx'"):
        load_engine(CPU_MODEL, engine="onnx")


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "accelerate", None)

    with pytest.raises(ModelError, match=r"needs accelerate.*\[server\]"):
        load_engine(CPU_MODEL)
