"""One model, tuned for several sizes of input."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence

import torch

import sateen as st
from sateen.cli._checkpoint import Checkpoint
from sateen.cli._tasks import Sample
from sateen.torch import LayerReport, Report, optimize, report
from sateen.torch._report import tabulate

_UNTUNABLE = (None, "none", "map", "cpu-map")


def tune_model(
    checkpoint: Checkpoint, samples: Sequence[Sample], device: str, dtype_name: str
) -> Iterator[tuple[Sample, Report]]:
    dtype = getattr(torch, dtype_name)
    model = checkpoint.load(dtype)
    for number, sample in enumerate(samples, 1):
        print(f"[{number}/{len(samples)}] tuning {sample.description}", file=sys.stderr)
        start = time.monotonic()
        with torch.no_grad():
            with checkpoint.running():
                inputs = sample.on(device, dtype)
                model.to(device)(**inputs)
            with st.tuning():
                fast = optimize(model, inputs)
        print(f"[{number}/{len(samples)}] took {time.monotonic() - start:.1f} s", file=sys.stderr)
        yield sample, report(fast)


def gain_table(tuned: Report) -> str:
    """The layers that run in Sateen and have kernels to choose from."""
    layers = [each for each in (*tuned.layers, *tuned.steps) if each.kernel not in _UNTUNABLE]
    if not layers:
        return "no layer of this model runs in Sateen; `sateen run` says why"
    return tabulate(layers, ("config", "gain"), lambda layer: (str(layer.config), _gain(layer)))


def _gain(layer: LayerReport) -> str:
    if not layer.tuned:
        return "not tuned"
    return "unknown" if layer.gain is None else f"{layer.gain:.2f}x"
