"""One model run by Sateen and by PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch

from sateen.bench._contest import model_tolerance
from sateen.bench._timing import interleave, median_seconds
from sateen.cli._checkpoint import Checkpoint
from sateen.cli._errors import CommandError
from sateen.cli._tasks import Sample
from sateen.torch import Report, optimize, report


@dataclass(frozen=True)
class Comparison:
    output: torch.Tensor  # Sateen's, as float32 on the CPU
    difference: float
    allowed: float
    sateen_ms: float
    pytorch_ms: float
    report: Report

    @property
    def agrees(self) -> bool:
        return self.difference <= self.allowed  # false for NaN


@torch.no_grad()
def compare(checkpoint: Checkpoint, sample: Sample, device: str, dtype_name: str) -> Comparison:
    dtype = getattr(torch, dtype_name)

    def output_of(model: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        output: torch.Tensor = model(**inputs)[checkpoint.task.output]
        return output.float().cpu()

    model = checkpoint.load(dtype)
    with checkpoint.running():
        inputs = sample.on(device, dtype)
        expected = output_of(model.to(device), inputs)
    if not expected.isfinite().all():
        raise CommandError(f"PyTorch's own {dtype_name} output is not finite; try another --dtype")

    allowed = model_tolerance(
        expected, dtype, lambda: output_of(checkpoint.load(torch.float32), sample.tensors)
    )

    fast = optimize(model, inputs)
    output = output_of(fast, inputs)
    timers = {
        "sateen": _Timer(lambda: fast(**inputs), device),
        "pytorch": _Timer(lambda: model(**inputs), device),
    }
    times = interleave(timers, rounds=4)
    return Comparison(
        output=output,
        difference=float((output - expected).abs().max()),
        allowed=allowed,
        sateen_ms=times["sateen"] / 1e3,
        pytorch_ms=times["pytorch"] / 1e3,
        report=report(fast),
    )


@dataclass(frozen=True)
class _Timer:
    """The latency of one call, host time included."""

    call: Callable[[], object]
    device: str

    def turn(self) -> float:
        self._finish_call()
        return median_seconds(self._finish_call, 0.05)

    def _finish_call(self) -> None:
        self.call()
        if self.device == "cuda":
            torch.cuda.synchronize()
