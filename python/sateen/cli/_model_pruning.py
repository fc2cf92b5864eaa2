"""One model, pruned and recovered, and saved as a folder."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from sateen.cli._calibration import Shuffled
from sateen.cli._checkpoint import Checkpoint
from sateen.cli._compression import refusals, show_progress
from sateen.cli._errors import CommandError, first_line
from sateen.cli._files import new_folder
from sateen.cli._tasks import Sample
from sateen.torch import PruningReport, recover, sparsify
from sateen.torch._pruning.auto import choose_patterns
from sateen.torch._pruning.selection import select_patterns
from sateen.torch._pruning.sparsify import DAMPING

Patterns = Mapping[str, str | None]


def chosen_patterns(
    checkpoint: Checkpoint,
    model: torch.nn.Module,
    patterns: Patterns,
    batches: Sequence[dict[str, torch.Tensor]],
    dtype: torch.dtype,
    speedup: float,
) -> Patterns:
    """Replaces "auto". The model is timed in the type in which it will run, on the first batch."""
    print("measuring each pattern's speed and damage", file=sys.stderr)
    with refusals("prune", checkpoint):
        deployed = copy.deepcopy(model).to(dtype)
        choice = choose_patterns(
            deployed, select_patterns(model, patterns)[0], batches, speedup, DAMPING
        )
    if choice.speedup < speedup:
        raise CommandError(
            f"a speedup of {speedup:g} is out of reach for this device and batch, where the "
            f"fastest patterns reach {choice.speedup:.2f}; lower --speedup or raise --batch"
        )
    return choice.patterns


def prune(
    checkpoint: Checkpoint,
    model: torch.nn.Module,
    patterns: Patterns,
    samples: Sequence[Sample],
    device: str,
) -> PruningReport:
    with refusals("prune", checkpoint):
        batches = [each.on(device, torch.float32) for each in samples] or None
        return sparsify(model, patterns, calibration=batches, progress=show_progress)


def distil(
    checkpoint: Checkpoint,
    model: torch.nn.Module,
    teacher: torch.nn.Module,
    batches: Shuffled,
    seconds: int,
) -> str:
    try:
        with refusals("prune", checkpoint):
            found = recover(model, teacher, batches, seconds=seconds)
    except KeyboardInterrupt:
        return "interrupted; going on with what it has gained, unless you press Ctrl-C again"
    return (
        f"{found.steps} steps on {batches.description}: "
        f"loss {found.loss_before:.3g} to {found.loss_after:.3g}"
    )


def save_folder(checkpoint: Checkpoint, model: Any, preprocessor: Any, output: Path) -> None:
    """In the checkpoint's own type."""
    with new_folder(output) as folder:
        try:
            model.to("cpu", checkpoint.config.dtype or torch.float32).save_pretrained(folder)
        except SafetensorError as error:
            raise OSError(first_line(error)) from None
        preprocessor.save_pretrained(folder)
