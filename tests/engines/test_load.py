import json
import logging
import shutil
import sys
from dataclasses import replace

import huggingface_hub
import pytest
from huggingface_hub._local_folder import write_download_metadata

from livekit_vibeasr.cli import main
from livekit_vibeasr.engines import load
from livekit_vibeasr.engines.base import ModelError
from livekit_vibeasr.engines.hardware import Gpu, Hardware
from livekit_vibeasr.engines.load import (
    CPU_MODEL,
    GPU_MODEL,
    identify,
    load_engine,
    load_offline_engine,
    locate,
    plan_for,
)
from livekit_vibeasr.engines.plan import PARAKEET, STREAMING_1_5B, STREAMING_7B, Placement, Runtime

SHAPE_OF_THE_7B = {
    "model_type": "vibevoice",
    "decoder_config": {"hidden_size": 3584, "num_hidden_layers": 28},
}


class Hub:
    """A hub that holds one model, and a cache that starts empty."""

    def __init__(self, cache):
        self.cache = cache
        self.config = {"model_type": "parakeet_tdt"}
        self.reachable = True
        self.downloads = []

    def hf_hub_download(self, model, name, *, revision=None):
        self._fetch(name, revision, json.dumps(self.config))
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


def fit_gpu(monkeypatch, free_gib):
    hardware = Hardware(64, Gpu("cuda", "card", free_gib), has_vllm=True)
    monkeypatch.setattr(load, "inspect_hardware", lambda device: hardware)


def test_the_plan_and_its_reason_are_logged_without_a_download(monkeypatch, caplog, hub):
    fit_gpu(monkeypatch, 15.5)

    with caplog.at_level(logging.INFO, logger="livekit_vibeasr"):
        plan_for(None, None, Runtime())

    assert f"Using {GPU_MODEL} with quantised weights on cuda (vLLM)" in caplog.text
    assert "15.5 GiB free; the full 7B needs 19.9" in caplog.text
    assert hub.downloads == []


def test_a_model_that_cannot_start_costs_no_download(monkeypatch, hub):
    fit_gpu(monkeypatch, 11.5)
    hub.config = SHAPE_OF_THE_7B

    for model in (GPU_MODEL, "some/fine-tune"):
        assert main(["serve", "--port=0", f"--model={model}"]) == 1
    assert hub.downloads == [("config.json", None)]


def test_a_missing_gpu_is_an_error_before_any_download(hub, capfd):
    assert main(["serve", "--port=0", "--device=cuda:99", f"--model={GPU_MODEL}"]) == 1
    assert "cuda:99" in capfd.readouterr().err and hub.downloads == []


def test_a_folder_is_a_release_only_if_it_was_downloaded_at_its_revision(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SHAPE_OF_THE_7B))
    assert identify(str(tmp_path)) == replace(STREAMING_7B, name=str(tmp_path), revision=None)

    write_download_metadata(tmp_path, "config.json", STREAMING_7B.revision, "etag")
    assert identify(str(tmp_path)).revision == STREAMING_7B.revision


@pytest.mark.parametrize("spec", [STREAMING_7B, STREAMING_1_5B], ids=["7B", "1.5B"])
def test_a_published_config_has_its_releases_shape(data, spec):
    folder = data / "reference/checkpoints" / spec.name.partition("/")[2]

    assert identify(str(folder)).weights_gib == spec.weights_gib


async def test_a_folders_files_decide_the_engine(golden):
    engine = load_engine(Placement(str(golden / "streaming")))
    await engine.aclose()

    assert engine.info.labels and not engine.info.word_times


async def test_two_models_on_a_device_share_its_queue(golden):
    offline = load_offline_engine(Placement(str(golden / "offline")))
    engine = load_engine(Placement(str(golden / "streaming")), beside=offline)
    await engine.aclose()
    await offline.aclose()

    assert engine.thread is offline.thread


def test_each_kind_of_checkpoint_is_sent_to_its_own_option(golden):
    with pytest.raises(ModelError, match="serve it with --offline-model"):
        plan_for(str(golden / "offline"), None, Runtime())
    with pytest.raises(ModelError, match="not an offline checkpoint"):
        plan_for(None, str(golden / "streaming"), Runtime())


def test_the_placement_reaches_the_engine(monkeypatch, golden):
    monkeypatch.setattr("livekit_vibeasr.engines.vibevoice.engine.load", lambda _, **given: given)

    given = load_engine(Placement(str(golden / "streaming"), "cuda:1", {"max_num_seqs": 8}))

    assert (given["device"], given["vllm"]) == ("cuda:1", {"max_num_seqs": 8})


def test_a_pinned_model_is_downloaded_once_and_then_needs_no_network(hub):
    assert locate(CPU_MODEL) == hub.cache
    hub.reachable = False

    assert locate(CPU_MODEL) == hub.cache
    assert {revision for _, revision in hub.downloads} == {PARAKEET.revision}


def test_an_interrupted_download_is_resumed(hub):
    (hub.cache / "config.json").write_text("{}")

    assert (locate(CPU_MODEL) / "model.safetensors").exists()


def test_the_wrong_kind_of_model_costs_no_download(hub):
    hub.config = {"model_type": "whisper"}

    with pytest.raises(ModelError, match="type 'whisper'"):
        load_engine(Placement("some/model"))
    assert hub.downloads == [("config.json", None)]


def test_a_failed_download_is_one_line_and_no_fallback(hub):
    hub.reachable = False

    with pytest.raises(
        ModelError, match=r"cannot download some/model \(ConnectionError: no route\)"
    ):
        load_engine(Placement("some/model"))


@pytest.mark.parametrize("model", ["./absent/model", "/absent", "absent", "a/b/c"])
def test_a_missing_folder_is_not_taken_for_a_hub_name(hub, model):
    with pytest.raises(ModelError, match="is not a folder"):
        load_engine(Placement(model))
    assert hub.downloads == []


@pytest.mark.parametrize(
    ("config", "message"),
    [(None, "has no config.json"), ("{", "JSONDecodeError"), ("{}", "type None")],
)
def test_a_folder_without_a_model_names_the_cause(tmp_path, config, message):
    if config is not None:
        (tmp_path / "config.json").write_text(config)

    with pytest.raises(ModelError, match=message):
        load_engine(Placement(str(tmp_path)))


def test_damaged_weights_are_a_one_line_error(golden, tmp_path):
    folder = shutil.copytree(golden / "streaming", tmp_path / "model")
    next(folder.glob("*.safetensors")).write_bytes(b"cut short")

    with pytest.raises(ModelError) as caught:
        load_engine(Placement(str(folder)))
    assert str(folder) in str(caught.value) and "\n" not in str(caught.value)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "accelerate", None)

    with pytest.raises(ModelError, match=r"needs accelerate.*\[server\]"):
        load_engine(Placement(CPU_MODEL))
