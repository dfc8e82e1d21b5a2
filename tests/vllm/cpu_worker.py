"""Lets vLLM's CUDA wheel, which has no CPU kernels, run on a CPU.

Only attention and the rounding to fp8 are replaced. The scheduler, the caches, the model runner and
the sampler are vLLM's.
A cache is indexed by block, KV head, offset in the block and feature.
"""

import itertools

import torch
from vllm import _cpu_ops


def write_cache(key, value, key_cache, value_cache, slots, *_, **__):
    (rows,) = torch.nonzero(slots >= 0, as_tuple=True)
    block_size = key_cache.shape[2]
    for new, cache in ((key, key_cache), (value, value_cache)):
        cache[slots[rows] // block_size, :, slots[rows] % block_size] = new[rows]


def attend(
    *, query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, scale, **_
):
    spans = itertools.pairwise(query_start_loc.tolist())
    for (start, end), length, blocks in zip(spans, seq_lens.tolist(), block_table, strict=False):
        if start == end:
            continue
        used = blocks[: -(-length // key_cache.shape[2])].long()
        keys, values = (
            cache[used].transpose(0, 1).flatten(1, 2)[None, :, :length]
            for cache in (key_cache, value_cache)
        )
        visible = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start))
        result = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1)[None],
            keys,
            values,
            visible,
            scale=scale,
            enable_gqa=True,
        )
        output[start:end] = result[0].transpose(0, 1)


def to_fp8(output, values, scale, *_):
    largest = torch.finfo(output.dtype).max
    output.copy_((values.float() / scale).clamp(-largest, largest))


torch.ops._C.static_scaled_fp8_quant = to_fp8
_cpu_ops.cpu_attn_reshape_and_cache = write_cache
_cpu_ops.cpu_attention_with_kv_cache = attend
_cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
torch.ops._C.init_cpu_memory_env = lambda nodes: None

from vllm.v1.worker import cpu_worker  # noqa: E402


class CPUWorker(cpu_worker.CPUWorker):
    def weight_dtypes(self):
        return {name: str(weight.dtype) for name, weight in self.get_model().named_parameters()}
