"""A pruned or quantised model as an engine file, with what it has cost and gained."""

from __future__ import annotations

import argparse
import copy
import math
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

import sateen as st
from sateen._timing import CallTimer, interleave
from sateen.cli._built import Built
from sateen.cli._checkpoint import Checkpoint
from sateen.cli._engine_files import explained, show
from sateen.cli._model_building import engine_of
from sateen.cli._tasks import NEXT_TOKEN, Sample
from sateen.torch import QuantizedLinear
from sateen.torch._masks import Sparsity

_ROUNDS = 8


@torch.no_grad()
def save_engine(
    arguments: argparse.Namespace,
    checkpoint: Checkpoint,
    models: tuple[torch.nn.Module, torch.nn.Module],
    sample: Sample,
    held_out: Sequence[Sample],
    timed: Sample,
    device: str,
    dtype: torch.dtype,
) -> Built | None:
    """`models` are the dense one and its compressed copy. None if the engine is wrong."""
    output: Path = arguments.output
    print("building the dense engine and the new one", file=sys.stderr)
    dense, new = (
        engine_of(checkpoint, copy.deepcopy(x).to(dtype), partial(x.to, "cpu"), sample, device)
        for x in models
    )
    if not new.save_if_right(arguments.command, output):
        return None

    engines = dense.engine, new.engine
    # A model that came pruned or quantised has already lost some quality, which is not seen here.
    changed = any(isinstance(x, Sparsity | QuantizedLinear) for x in models[0].modules())
    given = "given" if changed else "dense"
    with explained():
        inputs = [each.on(device, dtype) for each in held_out]
        show("Quality", *_quality(checkpoint, engines, inputs, held_out, given))
        speed = _speed(engines, timed.on(device, dtype), device, given)
        show("Speed", f"{speed} ({timed.description})")
    size = output.stat().st_size
    whole = sum(x.numel() for x in models[0].parameters()) * dtype.itemsize
    show("Saved", f"{output} ({size / 1e6:.1f} MB, {size / whole:.0%} of the dense weights)")
    return new


def _speed(
    engines: Sequence[st.Engine], inputs: dict[str, torch.Tensor], device: str, given: str
) -> str:
    wait = torch.cuda.synchronize if device == "cuda" else None
    timers = {str(i): CallTimer(partial(x, **inputs), wait) for i, x in enumerate(engines)}
    dense, new = (each / 1e3 for each in interleave(timers, _ROUNDS).values())
    return f"{dense / new:.2f} times the {given} engine's: {new:.3f} ms against {dense:.3f}"


def _quality(
    checkpoint: Checkpoint,
    engines: Sequence[st.Engine],
    inputs: Sequence[dict[str, torch.Tensor]],
    held_out: Sequence[Sample],
    given: str,
) -> list[str]:
    if not inputs:
        return ["not measured: give --calibration with two images or passages at least"]
    scores: dict[str, list[torch.Tensor]] = {}
    for each in inputs:
        dense, new = (x(**each).float() for x in engines)
        for name, values in _scores(checkpoint, dense, new, each).items():
            scores.setdefault(name, []).append(values.flatten().float())
    mean = {name: float(torch.cat(values).mean()) for name, values in scores.items()}
    lines = [f"on {held_out[0].description}"]
    if "cosine" in mean:
        lines += [f"cosine similarity to the {given} model's outputs {mean['cosine']:.3f}"]
    if "distance" in mean:
        lines += [f"mean distance from the {given} model's scores {mean['distance']:.3g}"]
    if "same" in mean:
        same = f"top-1 as the {given} model's {mean['same']:.1%}"
        lines += [f"{same}, KL from it {mean['KL']:.3f}"]
    if "dense" in mean:
        ours, theirs = math.exp(mean["new"]), math.exp(mean["dense"])
        lines += [f"perplexity {ours:.1f}, against the {given} model's {theirs:.1f}"]
    return lines


def _scores(
    checkpoint: Checkpoint,
    dense: torch.Tensor,
    new: torch.Tensor,
    inputs: dict[str, torch.Tensor],
) -> dict[str, torch.Tensor]:
    """For each input or token."""
    if checkpoint.task.output != "logits":
        return {"cosine": torch.cosine_similarity(dense, new, 1 if dense.ndim == 4 else -1)}
    if dense.shape[-1] == 1 or checkpoint.config.problem_type == "regression":
        return {"distance": (dense - new).abs()}
    dense, new = dense.log_softmax(-1), new.log_softmax(-1)
    scores = {
        "same": dense.argmax(-1) == new.argmax(-1),
        "KL": (dense.exp() * (dense - new)).sum(-1),
    }
    if checkpoint.task is NEXT_TOKEN:
        following = inputs["input_ids"][:, 1:, None]
        scores |= {"dense": -dense.gather(2, following), "new": -new.gather(2, following)}
    return scores
