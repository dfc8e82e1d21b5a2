"""Starts vLLM on a checkpoint's folder, which is neither copied nor changed."""

import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ...base import ModelError
from ...hardware import GIB
from ...plan import ACTIVATIONS_GIB, CUDA_CONTEXT_GIB, LIVE_POSITIONS
from ..decoder import Decoder, position_bytes
from . import ARCHITECTURE

RESERVED_BYTES = (ACTIVATIONS_GIB + CUDA_CONTEXT_GIB) * GIB
"""Free GPU memory that vLLM does not count on: for the encoders, and for its own CUDA context."""

_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    # Its processes talk to each other without a key, so they listen on loopback.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # We decode greedily, but vLLM's warm-up samples. With FlashInfer that compiles for minutes.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    # Standard output is for results.
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    # This process has threads, and may have a CUDA context. Neither survives a fork.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}

_COMMON = {
    "skip_tokenizer_init": True,
    "generation_config": "vllm",
    "enable_mm_embeds": True,
    "enable_prefix_caching": True,
    "scheduling_policy": "priority",
    "disable_log_stats": True,
    # The first token and the last are always handed over at once. Those between are wanted only
    # to notice a loop.
    "stream_interval": 16,
}

_LIVE = {
    "max_model_len": LIVE_POSITIONS,
    "max_num_seqs": 256,
    # A history that was evicted is read again in pieces, and finals get between them.
    "max_num_batched_tokens": 2048,
    "long_prefill_token_threshold": 512,
}


def start_live(folder: Path, network: Any, settings: Mapping[str, Any]) -> Decoder:
    """Start a decoder that takes the GPU's free memory for its KV cache. This blocks."""
    return _start(folder, network, {**_LIVE, **settings})


def start_offline(
    folder: Path, network: Any, settings: Mapping[str, Any], max_positions: int
) -> Decoder:
    """Start a decoder with room for one recording, whatever `settings` say. This blocks."""
    # Short steps, because priority does not reach across the two models' processes.
    arguments = {"max_num_batched_tokens": 512, **settings, "max_num_seqs": 4}
    arguments.pop("gpu_memory_utilization", None)
    arguments["max_model_len"] = max_positions
    arguments["kv_cache_memory_bytes"] = (max_positions + 1024) * position_bytes(network)
    return _start(folder, network, arguments)


def _start(folder: Path, network: Any, settings: Mapping[str, Any]) -> Decoder:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    from vllm import AsyncEngineArgs
    from vllm.v1.engine.async_llm import AsyncLLM

    from .decoder import VllmDecoder

    with contextlib.ExitStack() as cleanup:
        config_folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="vibeasr-"))
        (Path(config_folder) / "config.json").write_text(json.dumps(_decoder_config(network)))
        arguments = {
            **_COMMON,
            **_placement(network.device, settings),
            "model": str(folder),
            "hf_config_path": config_folder,
            "dtype": str(network.dtype).removeprefix("torch."),
            **settings,
        }
        try:
            llm = AsyncLLM.from_engine_args(AsyncEngineArgs(**arguments))
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise ModelError(
                f"vLLM did not start ({type(error).__name__}: {cause}): "
                "see its log above and check each --vllm setting, or use --engine transformers"
            ) from error
        cleanup.callback(llm.shutdown)
        return VllmDecoder(llm, cleanup.pop_all())


def _decoder_config(network: Any) -> dict[str, Any]:
    # Every checkpoint stores its output layer, and the transformers decoder uses that one too.
    config: dict[str, Any] = network.config.text_config.to_dict()
    return config | {"architectures": [ARCHITECTURE], "tie_word_embeddings": False}


def _placement(device: torch.device, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The encoders' GPU and, for tensor parallelism, those after it."""
    if device.type != "cuda":
        return {}
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    num_devices = settings.get("tensor_parallel_size", 1)
    return {
        "device_ids": list(range(device.index, device.index + num_devices)),
        "gpu_memory_utilization": (free_bytes - RESERVED_BYTES) / total_bytes,
    }
