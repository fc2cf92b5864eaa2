"""``sateen build``."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from sateen.cli._built import Built
from sateen.cli._device import choose_device
from sateen.cli._engine_commands import tune
from sateen.cli._engine_files import explained, is_onnx, names_a_file, show, show_interface
from sateen.cli._errors import CommandError, require
from sateen.cli._files import check_writable, writing
from sateen.cli._options import add_model_arguments, single_input
from sateen.cli._store import check_store, describe_store


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("build", help="turn a model into an engine file, which needs no PyTorch")
    add_model_arguments(parser, "an ONNX file")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the engine file to write"
    )
    parser.add_argument("--tune", action="store_true", help="also tune it for INPUT on this device")
    parser.set_defaults(execute=_execute)


def _execute(arguments: argparse.Namespace) -> int:
    output: Path = arguments.output
    check_writable(output)
    if output.exists() and os.path.exists(arguments.model) and output.samefile(arguments.model):
        raise CommandError(f"{output} is the model itself; name another file to write")
    if arguments.tune:
        check_store()

    built = _from_file(arguments) if names_a_file(arguments.model) else _from_pretrained(arguments)
    show_interface(built.engine)
    show("Agreement", *map(str, built.checks))
    if not all(check.agrees for check in built.checks):
        print(f"sateen build: the engine is wrong, so {output} was not written", file=sys.stderr)
        return 1
    with writing(output):
        built.engine.save(output)
    show("Saved", f"{output} ({output.stat().st_size / 1e6:.1f} MB)")
    if arguments.tune:
        with explained():
            tune(built.engine, built.inputs)
        show("Tuning", describe_store())
    return 0


def _from_file(arguments: argparse.Namespace) -> Built:
    if not is_onnx(arguments.model):
        raise CommandError(f"{arguments.model} is not an ONNX file; name one, a folder or a model")
    require("onnx", "onnx")
    from sateen.cli._onnx_building import build_onnx

    device = choose_device(arguments.device, with_torch=False)
    return build_onnx(arguments.model, arguments.inputs, device, arguments.dtype)


def _from_pretrained(arguments: argparse.Namespace) -> Built:
    require("models", "torch", "transformers", "PIL")
    from sateen.cli._model_building import build_model

    device = choose_device(arguments.device)
    return build_model(arguments.model, single_input(arguments), device, arguments.dtype)
