"""Fits Microsoft's checkpoint layout to the transformers network, which has other names for it."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights  # type: ignore[import-untyped]
from safetensors import SafetensorError, safe_open
from transformers import VibeVoiceAsrConfig, VibeVoiceAsrForConditionalGeneration

Network = VibeVoiceAsrForConditionalGeneration

# The rest of a checkpoint is the acoustic tokenizer's decoder, which only makes speech.
_USED = re.compile(
    r"(model\.)?(lm_head|language_model|multi_modal_projector|\w+_(connector|tokenizer.encoder))\."
)
_RENAMES = (
    # The offline checkpoint.
    (r"^language_model\.lm_head\.", "lm_head."),
    (r"^language_model\.model\.", "model.language_model."),
    (r"^(?=multi_modal_projector|\w+_tokenizer_encoder)", "model."),
    # The streaming ones.
    (r"\.downsample_layers\.(\d+)\.0\.", r".level\1."),
    (r"\.stages\.(\d+)\.", r".level\1.stage."),
    (r"_tokenizer\.encoder\.", "_tokenizer_encoder."),
    (r"\.(mixer|head)(\.conv)+\.", r".\1.conv."),
    (r"\.(\w+)_connector\.fc(\d)\.", r".multi_modal_projector.\1_linear_\2."),
    (r"\.(\w+)_connector\.norm\.", r".multi_modal_projector.\1_norm."),
)


def empty_network(config: Mapping[str, Any]) -> Network:
    """Build the network that a checkpoint's config.json describes, with no memory for weights."""
    if config["model_type"] == VibeVoiceAsrConfig.model_type:
        converted = VibeVoiceAsrConfig.from_dict(copy.deepcopy(dict(config)))
    else:
        # The Auto classes would read this config as the text-to-speech model's, without an error.
        converted = VibeVoiceAsrConfig(
            acoustic_tokenizer_encoder_config=_encoder_config(config["acoustic_tokenizer_config"]),
            semantic_tokenizer_encoder_config=_encoder_config(config["semantic_tokenizer_config"]),
            text_config=dict(config["decoder_config"]),
        )
    with init_empty_weights(include_buffers=False):
        return Network(converted)


def fill(
    network: Network, shards: Sequence[Path], device: str, dtype: torch.dtype, *, decoder: bool
) -> None:
    """Read the weights straight onto the device. Without `decoder`, only the encoders remain.

    Raises:
        ValueError: The files and the network disagree. Nothing has been read yet.
    """
    names = match(network, {key: shape for shard in shards for key, shape in _shapes(shard)})
    if not decoder:
        del network.lm_head, network.model.language_model
        kept = network.state_dict().keys()
        names = {key: name for key, name in names.items() if name in kept}
    weights = {}
    for shard in shards:
        with safe_open(shard, "pt") as file:
            for key in names.keys() & file.keys():
                weights[names[key]] = file.get_tensor(key).to(device, dtype)
    network.load_state_dict(weights, assign=True)
    # Only the rotary frequencies are left to move. Casting them too would round them.
    torch.nn.Module.to(network, device).train(False).requires_grad_(False)


def match(network: Network, shapes: Mapping[str, Sequence[int]]) -> dict[str, str]:
    """Return the network's name for each stored weight that it uses."""
    wanted = {name: list(weight.shape) for name, weight in network.state_dict().items()}
    names = {key: _rename(key) for key in shapes if _USED.match(key)}
    if missing := sorted(wanted.keys() - names.values()):
        raise ValueError(f"the weight {missing[0]} is missing")
    for key, name in names.items():
        if wanted.get(name) != list(shapes[key]):
            raise ValueError(f"the weight {key} does not fit config.json")
    return names


def _shapes(shard: Path) -> list[tuple[str, list[int]]]:
    try:
        with safe_open(shard, "pt") as file:
            return [(key, file.get_slice(key).get_shape()) for key in file.offset_keys()]
    except SafetensorError as error:
        raise ValueError(f"{shard.name} is damaged ({error})") from error


def _rename(key: str) -> str:
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return re.sub(r"(?<=\.)level(\d+)", lambda found: _level(int(found[1])), key)


def _level(index: int) -> str:
    return f"conv_layers.{index - 1}" if index else "stem"


def _encoder_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "hidden_size": stored["vae_dim"],
        "num_filters": stored["encoder_n_filters"],
        "depths": [int(depth) for depth in stored["encoder_depths"].split("-")],
        "downsampling_ratios": stored["encoder_ratios"][::-1],
        "rms_norm_eps": stored["layernorm_eps"],
    }
