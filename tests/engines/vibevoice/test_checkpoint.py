"""Loading: the published layouts fit, and anything else is refused in one line."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from livekit_vibeasr.core.protocol import Open
from livekit_vibeasr.engines.base import ModelError
from livekit_vibeasr.engines.load import load_engine
from livekit_vibeasr.engines.plan import Placement
from livekit_vibeasr.engines.vibevoice import weights
from livekit_vibeasr.engines.vibevoice.engine import load
from tests.support.vibevoice import MINIATURE

SHARD = "model-00002-of-00003.safetensors"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(MINIATURE, tmp_path / "model", copy_function=shutil.copyfile)


def refusal(folder):
    with pytest.raises(ModelError) as caught:
        load(folder, name="mine", device="cpu")
    message = str(caught.value)
    assert "mine" in message and "\n" not in message
    return message


def replace_in(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


@pytest.mark.parametrize("size", ["7B", "1.5B"])
def test_every_weight_of_the_real_models_has_its_place(data, size):
    folder = data / "reference" / "checkpoints" / f"VibeVoice-ASR-Streaming-{size}"
    shapes = json.loads((folder / "weight_shapes.derived.json").read_bytes())
    network = weights.empty_network(json.loads((folder / "config.json").read_bytes()))

    names = weights.match(network, shapes)

    assert all(weight.is_meta for weight in network.parameters())
    assert sorted(names.values()) == sorted(network.state_dict())
    assert all(".acoustic_tokenizer.decoder." in key for key in shapes.keys() - names.keys())
    assert network.config.text_config.rope_parameters["rope_theta"] == 1e6
    assert network.config.acoustic_tokenizer_encoder_config.hop_length == 3200


async def test_a_folder_loads_with_its_own_geometry_in_float32_on_a_cpu(folder):
    replace_in(folder / "preprocessor_config.json", '"chunk_frames": 22', '"chunk_frames": 15')

    engine = load_engine(Placement(str(folder)))

    assert engine.open(Open()).window_samples == (15 + 4) * 3200
    assert {weight.dtype for weight in engine.checkpoint.network.parameters()} == {torch.float32}
    assert engine.info.labels and engine.info.keyterms and "zh" in engine.info.languages
    await engine.aclose()


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("config.json", "ASRStreamingTraining", "ASRTraining", "offline"),
        ("config.json", "ASRStreamingTraining", "ConditionalGeneration", "text-to-speech"),
        ("config.json", '"intermediate_size": 256', '"intermediate_size": 8', "does not fit"),
        ("config.json", "2-1-1-1-1-1-2", "2-1-1-1-1-1-1", "does not fit"),
        ("config.json", '"vocab_size": 544', '"vocab_size": 500', "more tokens"),
        ("config.json", "{", "", "config.json is not JSON"),
        ("tokenizer.json", "<|text_chunk_end|>", "<|other|>", "no <|text_chunk_end|>"),
        ("preprocessor_config.json", "chunk_frames", "other", "'chunk_frames' is missing"),
        ("preprocessor_config.json", "24000", "16000", "target_sample_rate is 16000"),
        ("preprocessor_config.json", "false", "true", "normalize_audio"),
    ],
)
def test_the_wrong_kind_of_checkpoint_is_refused(folder, file, old, new, cause):
    replace_in(folder / file, old, new)

    assert cause in refusal(folder)


def test_a_tokenizer_with_the_chunk_end_elsewhere_is_refused(folder):
    for old, new in [("AUDIO", "spare"), ("text_chunk_end", "AUDIO"), ("spare", "text_chunk_end")]:
        replace_in(folder / "tokenizer.json", f"<|{old}|>", f"<|{new}|>")

    assert "wrong id" in refusal(folder)


@pytest.mark.parametrize("file", [SHARD, "tokenizer.json", "preprocessor_config.json"])
def test_a_missing_file_is_named(folder, file):
    (folder / file).unlink()

    assert f"{file} is missing" in refusal(folder)


def test_a_download_that_was_cut_short_is_named(folder):
    (folder / SHARD).write_bytes((folder / SHARD).read_bytes()[:-100])

    assert f"{SHARD} is damaged" in refusal(folder)


def test_a_missing_weight_is_named(folder):
    tensors = {}
    for shard in folder.glob("*.safetensors"):
        tensors |= load_file(shard)
    del tensors["lm_head.weight"]
    save_file(tensors, folder / "model.safetensors")

    assert "lm_head.weight is missing" in refusal(folder)
