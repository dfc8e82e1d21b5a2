"""CUDA graphs, which launch a network's many small kernels in one call."""

from collections.abc import Callable, Sequence

import torch

Forward = Callable[[torch.Tensor], torch.Tensor]

WARM_UP_RUNS = 3


@torch.inference_mode()
def capture(forward: Forward, inputs: Sequence[torch.Tensor]) -> Forward:
    """Return `forward` for the shapes of `inputs`, which are on one GPU, the largest first.

    The graphs share their memory, so a result is good only until the next call.
    """
    graphs = {}
    with torch.cuda.device(inputs[0].device):
        stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        for static_input in inputs:
            # Libraries choose kernels and make workspaces in their first runs on a stream.
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_RUNS):
                    forward(static_input)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=pool, stream=stream):
                graphs[static_input.shape] = (graph, static_input, forward(static_input))
        torch.cuda.current_stream().wait_stream(stream)

    def replay(values: torch.Tensor) -> torch.Tensor:
        graph, static_input, static_output = graphs[values.shape]
        static_input.copy_(values)
        graph.replay()
        return static_output

    return replay
