"""``sateen prune``."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

from sateen.cli._device import add_device_option, choose_device
from sateen.cli._errors import CommandError, require
from sateen.cli._files import check_new_folder
from sateen.cli._options import add_model_name, positive


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("prune", help="prune a pretrained model, and save it for `sateen run`")
    add_model_name(parser)
    parser.add_argument(
        "--pattern",
        action="append",
        required=True,
        metavar="[LAYERS=]PATTERN",
        help="2:4, V:2:M or dense, for all layers or a name or glob; repeat it, and the last wins",
    )
    parser.add_argument(
        "--calibration",
        type=Path,
        metavar="PATH",
        help="a text file, or a folder of images (default: prune by magnitude, which is far worse)",
    )
    parser.add_argument(
        "--samples",
        type=positive,
        default=64,
        metavar="N",
        help="the most passages or images to calibrate on (default: %(default)s)",
    )
    parser.add_argument("--output", type=Path, required=True, metavar="FOLDER", help="a new folder")
    add_device_option(parser)
    parser.set_defaults(execute=_execute)


def _execute(arguments: argparse.Namespace) -> int:
    require("models", "torch", "transformers", "PIL")
    from sateen.cli._calibration import read_calibration
    from sateen.cli._checkpoint import Checkpoint
    from sateen.cli._model_pruning import prune_model

    patterns = _patterns(arguments.pattern)
    check_new_folder(arguments.output)
    device = choose_device(arguments.device)
    checkpoint = Checkpoint(arguments.model)
    batches, description = None, "none: pruning by magnitude, which loses far more"
    if arguments.calibration is not None:
        batches, description = read_calibration(
            checkpoint, arguments.calibration, arguments.samples
        )
    print(f"{'Model':<13}{checkpoint.name} (on {device})")
    print(f"{'Calibration':<13}{description}", flush=True)
    report = prune_model(checkpoint, patterns, batches, device, arguments.output)
    print(f"\n{report}\nsaved to {arguments.output}")
    return 0


def _patterns(options: list[str]) -> dict[str, str | None]:
    from sateen.torch._pruning.selection import checked_pattern

    patterns: dict[str, str | None] = {}
    for option in options:
        layers, _, pattern = option.rpartition("=")
        patterns.pop(layers := layers or "*", None)  # a repeated entry moves to the end
        try:
            patterns[layers] = None if pattern == "dense" else checked_pattern(pattern)
        except ValueError as error:
            raise CommandError(str(error).removeprefix("prune: ")) from None
    return patterns
