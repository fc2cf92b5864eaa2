"""``sateen info``."""

from __future__ import annotations

import argparse
from collections.abc import Callable

import sateen as st
from sateen.cli._engine_commands import describe_engine
from sateen.cli._store import describe_store


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "info", help="show the devices, the compiler, the cache and the tuning store, or a file"
    )
    parser.add_argument("file", nargs="?", metavar="FILE", help="an engine file or an ONNX file")
    parser.set_defaults(execute=_execute)


def _execute(arguments: argparse.Namespace) -> int:
    if arguments.file is not None:
        return describe_engine(arguments.file)
    info = st.system_info()
    rows = [("Sateen", info.version), ("CPU", f"{info.instruction_set}, {info.threads} threads")]
    for index, gpu in enumerate(info.gpus):
        memory = f"{gpu.memory_bytes / 2**30:.0f} GiB"
        details = f"{gpu.name}, sm_{gpu.architecture}, {gpu.multiprocessors} SMs, {memory}"
        rows.append((f"GPU {index}", details))
    cached = f"{info.cached_kernels} kernels, {info.cache_bytes / 2**20:.1f} MiB"
    rows += [
        ("GPU usable", "yes" if info.gpu_usable else "no"),
        ("Driver", info.driver),
        ("Compiler", info.compiler),
        ("Cache", f"{info.cache_directory} ({cached})"),
        ("Tuning", describe_store()),
    ]
    for label, value in rows:
        print(f"{label:<12}{value}")
    return 0
