"""The choice between the GPU and the CPU."""

from __future__ import annotations

import argparse
import importlib
import sys

import sateen as st
from sateen.cli._errors import CommandError


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", choices=("cpu", "cuda"), help="default: cuda if it is usable, else cpu"
    )


def choose_device(requested: str | None, *, with_torch: bool = True) -> str:
    if requested == "cpu":
        return "cpu"
    info = st.system_info()
    if not info.gpu_usable:
        obstacle = f"driver: {info.driver}" + (f"; compiler: {info.compiler}" if info.gpus else "")
    elif with_torch and not (torch := importlib.import_module("torch")).cuda.is_available():
        obstacle = f"PyTorch {torch.__version__} cannot use it; install a build for this driver"
    else:
        return "cuda"
    if requested == "cuda":
        raise CommandError(f"no usable GPU ({obstacle}); --device cpu needs none")
    if info.gpus:
        print(f"sateen: using the CPU, since the GPU is not usable ({obstacle})", file=sys.stderr)
    return "cpu"
