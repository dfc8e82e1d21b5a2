"""The operations and the memory traffic of the 7B's encoders, for one window.

    python -m benchmarks.encoder_traffic

It adds up the tensors that each operation reads and writes, on torch's meta device. So it needs no
GPU, and does not count what a GPU's own caches would save.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from livekit_vibeasr.engines.vibevoice.encoder import encode_batch

from .random_model import DECODER_7B, ENCODER_7B, empty_network

WINDOW_SAMPLES = 83_200


class Traffic(TorchDispatchMode):
    operations = num_bytes = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view:
            self.operations += 1
            tensors = filter(torch.is_tensor, tree_leaves((args, result)))
            self.num_bytes += sum(tensor.nbytes for tensor in tensors)
        return result


if __name__ == "__main__":
    network = torch.nn.Module.to(empty_network(DECODER_7B, ENCODER_7B), torch.bfloat16)
    for batch in (1, 8):
        samples = torch.zeros(batch, WINDOW_SAMPLES, device="meta", dtype=torch.bfloat16)
        with torch.no_grad(), Traffic() as traffic:
            encode_batch(network.model, samples)
        gigabytes = traffic.num_bytes / batch / 1e9
        print(f"Batch of {batch}: {traffic.operations} operations, {gigabytes:.1f} GB a window")
