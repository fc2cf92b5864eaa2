"""``sateen run``."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable

from sateen.cli._device import choose_device
from sateen.cli._engine_commands import run_engine
from sateen.cli._engine_files import names_a_file
from sateen.cli._errors import require
from sateen.cli._options import add_model_arguments, single_input


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "run", help="run a pretrained model beside PyTorch, or an engine or ONNX file"
    )
    add_model_arguments(parser)
    parser.set_defaults(execute=_execute)


def _execute(arguments: argparse.Namespace) -> int:
    if names_a_file(arguments.model):
        return run_engine(arguments)
    given = single_input(arguments)
    require("models", "torch", "transformers", "PIL")
    from sateen.cli._checkpoint import Checkpoint
    from sateen.cli._comparison import compare
    from sateen.cli._inputs import prepare_input

    device = choose_device(arguments.device)
    checkpoint = Checkpoint(arguments.model)
    dtype = arguments.dtype or checkpoint.default_dtype(device)
    sample = prepare_input(checkpoint, given)
    print(f"{'Model':<12}{checkpoint.name} ({checkpoint.task.name}, {dtype} on {device})")
    print(f"{'Input':<12}{sample.description}", flush=True)

    print("loading and tracing the model", file=sys.stderr)
    comparison = compare(checkpoint, sample, device, dtype)
    prediction = checkpoint.task.describe(comparison.output, sample, checkpoint.config)
    print(f"{'Prediction':<12}" + f"\n{'':<12}".join(prediction))
    print(
        f"{'Agreement':<12}{'agrees' if comparison.agrees else 'DISAGREES'} with PyTorch: "
        f"largest difference {comparison.difference:.2g}, allowed {comparison.allowed:.2g}"
    )
    print(
        f"{'Time':<12}Sateen {comparison.sateen_ms:.2f} ms, "
        f"eager PyTorch {comparison.pytorch_ms:.2f} ms"
    )
    print(f"\n{comparison.report}")
    return 0 if comparison.agrees else 1
