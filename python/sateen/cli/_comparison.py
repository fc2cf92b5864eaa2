"""One model run by Sateen and by PyTorch."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from sateen._timing import CallTimer, interleave
from sateen.cli._checkpoint import Checkpoint
from sateen.cli._errors import CommandError
from sateen.cli._tasks import Sample
from sateen.cli._tolerance import allowed_difference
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

    allowed = allowed_difference(
        model,
        expected,
        dtype,
        lambda: output_of(model, inputs),
        lambda: output_of(checkpoint.load(torch.float32), sample.tensors),
    )

    fast = optimize(model, inputs)
    output = output_of(fast, inputs)
    wait = torch.cuda.synchronize if device == "cuda" else None
    timers = {
        "sateen": CallTimer(lambda: fast(**inputs), wait),
        "pytorch": CallTimer(lambda: model(**inputs), wait),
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
