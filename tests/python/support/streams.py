"""What the tests of streams and CUDA graphs share."""

import torch

from reference import small_integers

# About a quarter of a second: far longer than the host takes to queue what follows.
STALL_CYCLES = 500_000_000


def operands(m, n, k):
    x = small_integers(m, k, dtype=torch.bfloat16, device="cuda")
    return x, small_integers(n, k).to(x)


def capture(stream, function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = function()
    return graph, result
