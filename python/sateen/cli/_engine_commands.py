"""``run``, ``tune`` and ``info`` for an engine file or an ONNX file."""

from __future__ import annotations

import argparse
import itertools
import os
import statistics
import sys
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sateen as st
from sateen.cli._device import choose_device
from sateen.cli._engine_files import (
    explained,
    is_onnx,
    open_engine,
    show,
    show_interface,
    signature,
)
from sateen.cli._engine_inputs import Arrays, Given, make_inputs, parse_inputs, size_at
from sateen.cli._store import check_store, describe_store

_TIMED_SECONDS = 0.2
_SHOWN = 5


def describe_engine(path: str) -> int:
    engine = open_engine(path, "cpu", None)
    show("File", f"{path} ({_kind(path)}, {os.path.getsize(path) / 1e6:.1f} MB)")
    show_interface(engine)
    return 0


def run_engine(arguments: argparse.Namespace) -> int:
    engine = _open(arguments)
    given = parse_inputs(engine, arguments.inputs)
    with explained():
        arrays = make_inputs(engine, given)
        origins = {name: "" if name in given.arrays else " (made up)" for name in arrays}
        show("Inputs", *(signature(k, x.dtype, x.shape) + origins[k] for k, x in arrays.items()))
        results = results_of(engine, arrays)
        show("Outputs", *map(_summary, engine.outputs, results))
        copies = "" if engine.device == "cpu" else ", with the copies to and from the GPU"
        show("Time", f"{_median_seconds(engine, arrays) * 1e3:.3f} ms{copies}")
        print(f"\n{engine.report(*arrays.values())}")
    return 0


def tune_engine(arguments: argparse.Namespace) -> int:
    check_store()
    engine = _open(arguments)
    given = parse_inputs(engine, arguments.inputs)
    options = (("--batch", arguments.batch), ("--tokens", arguments.tokens))
    varied = {
        size_at(engine, axis, option): dict.fromkeys(values)
        for axis, (option, values) in enumerate(options)
        if values
    }
    for values in itertools.product(*varied.values()):
        sizes = given.sizes | dict(zip(varied, values, strict=True))
        with explained():
            arrays = make_inputs(engine, Given(given.arrays, sizes))
            tune(engine, arrays)
            print(f"\n{shapes_of(arrays)}\n{engine.report(*arrays.values())}", flush=True)
    print()
    show("Tuning", describe_store())
    return 0


def tune(engine: st.Engine, arrays: Mapping[str, Any]) -> None:
    """Shows its progress, and refuses to go on if the choices could not be saved."""
    shown = time.monotonic()

    def progress(done: int, total: int) -> None:
        nonlocal shown
        if done == total or time.monotonic() - shown > 1:
            print(f"[{done}/{total}] tuning {shapes_of(arrays)}", file=sys.stderr)
            shown = time.monotonic()

    engine.tune(*(arrays[each.name] for each in engine.inputs), progress=progress)
    check_store()


def results_of(engine: st.Engine, arrays: Mapping[str, Any]) -> tuple[Any, ...]:
    results = engine(**arrays)
    return results if isinstance(results, tuple) else (results,)


def shapes_of(arrays: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())


def _open(arguments: argparse.Namespace) -> st.Engine:
    device = choose_device(arguments.device, with_torch=False)
    engine = open_engine(arguments.model, device, arguments.dtype)
    show("Model", f"{arguments.model} ({_kind(arguments.model)}, on {device})")
    return engine


def _kind(path: str) -> str:
    return "ONNX" if is_onnx(path) else "engine"


def _summary(name: str, array: NDArray[Any]) -> str:
    first = [f"{each:.4g}" for each in array.flat[:_SHOWN].astype(np.float64)]
    values = ", ".join(first + ["..."] * (array.size > _SHOWN))
    return f"{signature(name, array.dtype, array.shape)} = [{values}]"


def _median_seconds(engine: st.Engine, arrays: Arrays) -> float:
    times = [time.perf_counter()]
    while times[-1] - times[0] < _TIMED_SECONDS:
        engine(*arrays.values())
        times.append(time.perf_counter())
    return statistics.median(end - start for start, end in itertools.pairwise(times))
