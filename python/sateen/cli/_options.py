"""The arguments of the commands that take a model."""

from __future__ import annotations

import argparse

from sateen.cli._device import add_device_option


def add_model_name(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a Hugging Face name or a local folder")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_name(parser)
    parser.add_argument(
        "input", nargs="?", metavar="INPUT", help="a text, or an image file (default: a sample)"
    )
    add_device_option(parser)
    parser.add_argument(
        "--dtype",
        choices=("float32", "float16", "bfloat16"),
        help="default: float32 on the CPU; on a GPU float16, or bfloat16 if the weights are",
    )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)
