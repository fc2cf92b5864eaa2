"""Times a stack of MLPs under `optimize` on the CPU: in float32, and as torchao quantises it."""

from __future__ import annotations

import copy
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn
from torchao import quantization as ao

import sateen.torch

WIDTH, HIDDEN, BLOCKS = 1024, 4096, 6
TOKENS = 1, 16, 256
CONFIGS = {
    "float32": None,
    "int8": ao.Int8WeightOnlyConfig(set_inductor_config=False),
    "int8, activations too": ao.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False),
    "int4": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(128)),  # type: ignore[attr-defined]
}


def milliseconds(call: Callable[[torch.Tensor], object], x: torch.Tensor) -> float:
    """The median of the calls in half a second."""
    call(x)
    times: list[float] = []
    while sum(times) < 0.5 or len(times) < 5:
        began = time.perf_counter()
        call(x)
        times.append(time.perf_counter() - began)
    return 1e3 * statistics.median(times)


@torch.no_grad()
def main() -> None:
    blocks = (
        nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, WIDTH))
        for _ in range(BLOCKS)
    )
    floats, inputs = nn.Sequential(*blocks).eval(), [torch.randn(x, WIDTH) for x in TOKENS]
    print(f"Milliseconds on {torch.get_num_threads()} threads, for {TOKENS} tokens")
    for name, config in CONFIGS.items():
        model = copy.deepcopy(floats)
        if config is not None:
            ao.quantize_(model, config)
        fast = sateen.torch.optimize(model, (inputs[0],))
        print(f"{name:22}", *(f"{milliseconds(fast, x):8.2f}" for x in inputs), flush=True)


if __name__ == "__main__":
    main()
