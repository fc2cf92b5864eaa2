"""One model, quantised and saved as an engine file."""

from __future__ import annotations

import argparse
import copy

import torch

from sateen.cli._built import Built
from sateen.cli._calibration import Data, read_data, timed_sample
from sateen.cli._checkpoint import Checkpoint
from sateen.cli._compressed_engine import save_engine
from sateen.cli._compression import refusals, show_progress
from sateen.cli._engine_files import show
from sateen.cli._inputs import prepare_input
from sateen.cli._options import USUAL_SAMPLES, single_input
from sateen.torch import quantize

# A tenth is held out, and more than 64 never are.
_MOST_SAMPLES = 640


def save_quantized(arguments: argparse.Namespace, device: str) -> Built | None:
    """None if the engine is wrong."""
    checkpoint = Checkpoint(arguments.model)
    dtype_name = arguments.dtype or checkpoint.default_dtype(device)
    sample = prepare_input(checkpoint, single_input(arguments))
    data, scored = Data([], "samples: each weight gets its nearest code"), [sample]
    if arguments.calibration is not None:
        count = arguments.samples or USUAL_SAMPLES
        everything = read_data(checkpoint, arguments.calibration, max(2 * count, _MOST_SAMPLES))
        data, held_out = everything.split()
        data, scored = data.spread(count), held_out.spread(count).batches(1) or scored
    timed = timed_sample(checkpoint, data, sample, device)
    show("Model", f"{checkpoint.name} ({checkpoint.task.name}, {dtype_name} on {device})")
    show("Calibration", str(data))

    with refusals("build", checkpoint):
        dense = checkpoint.load(torch.float32)
        model = copy.deepcopy(dense).to(device)
        report = quantize(
            model,
            arguments.quantize,
            activations=arguments.activations,
            calibration=[each.on(device, torch.float32) for each in data.batches()] or None,
            group_size=arguments.group_size,
            progress=show_progress if data.items else None,
        )
    print(f"\n{report}", flush=True)
    samples, dtype = (sample, scored, timed), getattr(torch, dtype_name)
    return save_engine(arguments, checkpoint, (dense, model), *samples, device, dtype)
