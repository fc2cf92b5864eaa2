"""``sateen build``."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from sateen._quantized_tensor import Format
from sateen.cli._built import Built
from sateen.cli._device import choose_device
from sateen.cli._engine_commands import tune
from sateen.cli._engine_files import (
    ENGINE_SUFFIXES,
    explained,
    is_onnx,
    names_a_file,
    show,
    show_interface,
)
from sateen.cli._errors import CommandError, require
from sateen.cli._files import check_writable
from sateen.cli._options import USUAL_SAMPLES, add_model_arguments, positive, single_input
from sateen.cli._store import check_store, describe_store


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("build", help="turn a model into an engine file, which needs no PyTorch")
    add_model_arguments(parser, "an ONNX file")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the engine file to write"
    )
    parser.add_argument("--tune", action="store_true", help="also tune it for INPUT on this device")
    group = parser.add_argument_group("quantising a pretrained model")
    group.add_argument(
        "--quantize",
        choices=get_args(Format),
        metavar="FORMAT",
        help="store the linear layers' weights as one of %(choices)s, and measure the effect",
    )
    group.add_argument(
        "--activations", action="store_true", help="round each layer's input to 8 bits too"
    )
    group.add_argument(
        "--group-size",
        type=positive,
        metavar="N",
        help="the columns that share a scale (default: 128 for int4, else all)",
    )
    group.add_argument(
        "--calibration",
        type=Path,
        metavar="PATH",
        help="a text file, or a folder of images, to fit the codes to and to measure quality on",
    )
    group.add_argument(
        "--samples",
        type=positive,
        metavar="N",
        help=f"the most passages or images to calibrate on (default: {USUAL_SAMPLES})",
    )
    parser.set_defaults(execute=_execute)


def _execute(arguments: argparse.Namespace) -> int:
    output: Path = arguments.output
    _check_options(arguments)
    check_writable(output)
    _check_sources_stay(arguments)
    if arguments.tune:
        check_store()

    built = _quantized(arguments) if arguments.quantize else _as_it_is(arguments)
    if built is None:
        return 1
    if arguments.tune:
        with explained():
            tune(built.engine, built.inputs)
        show("Tuning", describe_store())
    return 0


def _check_options(arguments: argparse.Namespace) -> None:
    needs = dict.fromkeys(("activations", "group_size", "calibration"), "quantize")
    for option, needed in (needs | {"samples": "calibration"}).items():
        if getattr(arguments, option) and not getattr(arguments, needed):
            raise CommandError(f"--{option.replace('_', '-')} goes with --{needed}; give that too")
    if arguments.quantize and names_a_file(arguments.model):
        raise CommandError(
            f"--quantize is for Hugging Face and timm models, and {arguments.model} is a file; an "
            "ONNX file that is quantised already needs no option"
        )


def _check_sources_stay(arguments: argparse.Namespace) -> None:
    output: Path = arguments.output
    if not output.exists():
        return
    sources = [("model", arguments.model), ("calibration data", arguments.calibration)]
    for what, source in (*sources, *(("input", each) for each in arguments.inputs)):
        if source is None or not os.path.exists(source):
            continue
        if output.samefile(source):
            raise CommandError(f"{output} is the {what} itself; name another file to write")
        inside = output.parent.resolve().is_relative_to(Path(source).resolve())
        if inside and output.suffix not in ENGINE_SUFFIXES:
            raise CommandError(f"{output} is part of the {what}; name another file to write")


def _as_it_is(arguments: argparse.Namespace) -> Built | None:
    output: Path = arguments.output
    built = _from_file(arguments) if names_a_file(arguments.model) else _from_pretrained(arguments)
    show_interface(built.engine)
    if not built.save_if_right("build", output):
        return None
    show("Saved", f"{output} ({output.stat().st_size / 1e6:.1f} MB)")
    return built


def _quantized(arguments: argparse.Namespace) -> Built | None:
    require("models", "torch", "transformers", "PIL")
    from sateen.cli._model_quantizing import save_quantized

    built = save_quantized(arguments, choose_device(arguments.device))
    if built is not None:
        show_interface(built.engine)
    return built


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
