"""The environment and the engine arguments with which vLLM runs on a CPU."""

import os
from pathlib import Path

SETTINGS = {
    "worker_cls": "tests.vllm.cpu_worker.CPUWorker",
    "enforce_eager": True,
    "compilation_config": {"custom_ops": ["none"]},
    "block_size": 32,
    "kv_cache_memory_bytes": 32 * 2**20,
}


def prepare():
    """Call before vLLM is imported."""
    os.environ.update(
        VLLM_TARGET_DEVICE="cpu",
        VLLM_CPU_OMP_THREADS_BIND="nobind",
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
        TRITON_INTERPRET="1",
        CUDA_VISIBLE_DEVICES="",
        OMP_NUM_THREADS="1",
        PYTHONPATH=str(Path(__file__).parents[2]),
    )


def count_sent_bytes(llm, replace=setattr):
    """Return a list that grows by the size of each message to vLLM's engine core."""
    send, sizes = llm.engine_core._send_input_message, []

    def counted(frames, *args):
        sizes.append(sum(memoryview(frame).nbytes for frame in frames))
        return send(frames, *args)

    replace(llm.engine_core, "_send_input_message", counted)
    return sizes
