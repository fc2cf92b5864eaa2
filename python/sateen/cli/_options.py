"""The arguments of the commands that take a model."""

from __future__ import annotations

import argparse

from sateen.cli._device import add_device_option
from sateen.cli._errors import CommandError

USUAL_SAMPLES = 64  # to calibrate on


def add_model_name(parser: argparse.ArgumentParser, others: str = "") -> None:
    kinds = f"a Hugging Face or timm name, or a local folder{others}"
    parser.add_argument("model", metavar="MODEL", help=kinds)


def add_model_arguments(
    parser: argparse.ArgumentParser, files: str = "an engine file or an ONNX file"
) -> None:
    add_model_name(parser, f"; or {files}")
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a text, or an image file (default: a sample); for a MODEL that is a file, "
        "any of [NAME=]FILE.npy and SIZE=NUMBER (default: random values)",
    )
    add_device_option(parser)
    add_dtype_option(parser)


def add_dtype_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dtype",
        choices=("float32", "float16", "bfloat16"),
        help="default: float32 on the CPU; on a GPU float16, or bfloat16 if the weights are; "
        "for a file, its own",
    )


def single_input(arguments: argparse.Namespace) -> str | None:
    """The INPUT of a pretrained model."""
    if len(arguments.inputs) > 1:
        raise CommandError(f"{arguments.model} takes one INPUT; put a text in quotes")
    return arguments.inputs[0] if arguments.inputs else None


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)
