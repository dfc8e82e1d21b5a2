"""llama.cpp's OpenAI-compatible server on loopback, with a small real model."""

import asyncio
import contextlib
import json
from pathlib import Path

import aiohttp

from tests.support.serving import free_port

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "a-key-for-this-test"


def convert(path):
    """Write the published safetensors as the GGUF file that llama.cpp reads."""
    import gguf
    from huggingface_hub import snapshot_download
    from safetensors.torch import load_file

    folder = Path(snapshot_download(MODEL, allow_patterns=["tokenizer*", "config.json", "model.*"]))
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_tokenizer(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the rotary halves.
            tensor = tensor.view(count, 2, -1, tensor.shape[1]).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType["Q8_0" if tensor.ndim == 2 else "F32"]
        weights = gguf.quantize(tensor.float().numpy(), kind)
        writer.add_tensor(names.get_name(name, [".weight"]), weights, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, folder, config):
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in special else 1 for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    settings = json.loads((folder / "tokenizer_config.json").read_text("utf-8"))
    writer.add_chat_template(settings["chat_template"])


@contextlib.asynccontextmanager
async def llama_server(model_path, log_path):
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} -c 8192 -n 4096 -np 1 -t 1 --seed 1"
    options += " -ctk f32 -ctv f32 -fa off"  # Half floats are slow in builds for any x86 CPU.
    with log_path.open("w") as log:
        process = await asyncio.create_subprocess_exec(
            "llama-server", "-m", model_path, *options.split(), stdout=log, stderr=log
        )
    try:
        async with aiohttp.ClientSession() as session:
            while not await _is_up(session, port):
                assert process.returncode is None, log_path.read_text()
                await asyncio.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def _is_up(session, port):
    with contextlib.suppress(aiohttp.ClientError):
        async with session.get(f"http://127.0.0.1:{port}/health") as response:
            return response.ok
