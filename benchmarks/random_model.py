"""A VibeVoice engine with random weights, which costs what a trained one of its shapes costs."""

import json

import torch
from tokenizers import Tokenizer

from livekit_vibeasr.engines.vibevoice import weights
from livekit_vibeasr.engines.vibevoice.checkpoint import Checkpoint
from livekit_vibeasr.engines.vibevoice.engine import VibeVoiceEngine
from livekit_vibeasr.engines.vibevoice.sequence import Geometry
from livekit_vibeasr.engines.vibevoice.vllm.launch import start_live
from livekit_vibeasr.engines.vibevoice.vocabulary import StreamingVocabulary
from tests.support.vibevoice import MINIATURE
from tests.vllm import on_cpu

DECODER_7B = {
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 152_064,
}
ENCODER_7B = {"encoder_n_filters": 32, "encoder_depths": "3-3-3-3-3-3-8"}


def empty_network(decoder, encoder):
    """The miniature's network, with these shapes in place of its own."""
    config = json.loads((MINIATURE / "config.json").read_bytes())
    config["decoder_config"] |= decoder | {"layer_types": None}
    config["acoustic_tokenizer_config"] |= encoder
    config["semantic_tokenizer_config"] |= encoder
    return weights.empty_network(config)


def random_checkpoint(decoder, encoder, device, dtype):
    network = empty_network(decoder, encoder)
    torch.manual_seed(0)
    values = {
        name: torch.empty(weight.shape, device=device, dtype=dtype).normal_(std=0.02)
        for name, weight in network.state_dict().items()
    }
    network.load_state_dict(values, assign=True)
    torch.nn.Module.to(network, device).train(False).requires_grad_(False)
    vocabulary = StreamingVocabulary(Tokenizer.from_file(str(MINIATURE / "tokenizer.json")))
    return Checkpoint(network, vocabulary, Geometry(3200, 22, 4))


def on_vllm(checkpoint, settings):
    """Take the decoder out of the checkpoint, and have vLLM make a random one of its own."""
    network = checkpoint.network
    del network.lm_head, network.model.language_model
    if network.device.type == "cpu":
        on_cpu.prepare()
        settings = on_cpu.SETTINGS | settings
    else:
        torch.cuda.empty_cache()
    decoder = start_live(MINIATURE, network, settings | {"load_format": "dummy"})
    return VibeVoiceEngine(checkpoint, name="random", decoder=decoder)
