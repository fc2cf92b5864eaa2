"""``sateen tune``."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from sateen.cli._device import choose_device
from sateen.cli._engine_commands import tune_engine
from sateen.cli._engine_files import names_a_file
from sateen.cli._errors import require
from sateen.cli._options import add_model_arguments, positive, single_input
from sateen.cli._store import check_store, describe_store


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("tune", help="find and store the fastest kernel for each layer of a model")
    add_model_arguments(parser)
    parser.add_argument(
        "--batch",
        nargs="+",
        type=positive,
        default=[],
        metavar="N",
        help="batch sizes (default: 1)",
    )
    parser.add_argument(
        "--tokens",
        nargs="+",
        type=positive,
        default=[],
        metavar="N",
        help="sequence lengths of a text model (default: INPUT's)",
    )
    parser.set_defaults(execute=_execute)


def _execute(arguments: argparse.Namespace) -> int:
    if names_a_file(arguments.model):
        return tune_engine(arguments)
    require("models", "torch", "transformers", "PIL")
    check_store()
    from sateen.cli._checkpoint import Checkpoint
    from sateen.cli._inputs import prepare_input, resized
    from sateen.cli._model_tuning import gain_table, tune_model

    device = choose_device(arguments.device)
    checkpoint = Checkpoint(arguments.model)
    dtype = arguments.dtype or checkpoint.default_dtype(device)
    given = prepare_input(checkpoint, single_input(arguments))
    samples = [
        resized(checkpoint, given, batch, tokens)
        for batch in dict.fromkeys(arguments.batch or [1])
        for tokens in dict.fromkeys(arguments.tokens or [None])
    ]
    print(f"{'Model':<12}{checkpoint.name} ({checkpoint.task.name}, {dtype} on {device})")
    for sample, report in tune_model(checkpoint, samples, device, dtype):
        print(f"\n{sample.description}\n{gain_table(report)}", flush=True)
        check_store()
    print(f"\n{'Tuning':<12}{describe_store()}")
    return 0
