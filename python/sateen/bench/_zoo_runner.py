"""Runs the zoo: harvests its shapes, compiles their kernels, and times them one by one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import torch
from tqdm import tqdm

import sateen as st
from sateen.bench._problems import Conv, Linear
from sateen.bench._results import SuiteResult, Unmeasured, describe_error
from sateen.bench._runner import Options, contest_of, measure
from sateen.bench._suites import Suite
from sateen.bench._zoo_harvest import harvest
from sateen.bench._zoo_shapes import Selection, Shape

# Every contender's result and the float64 check together take up to half this many times the bytes
# of a shape's arrays. The rest of the memory is left for workspaces.
_MEMORY_FACTOR = 50
# Each holds a shape's arrays about three times over.
_MAX_COMPILERS = 16

_Job = TypeVar("_Job")


def start_zoo(suite: Suite, options: Options) -> SuiteResult:
    """An empty result, for `run_zoo` to fill."""
    heading = f"{Linear.HEADING} or {Conv.HEADING}"
    return SuiteResult(suite.name, suite.dtype, heading, options.family, False, False, zoo=True)


def run_zoo(
    suite: Suite, selection: Selection, options: Options, result: SuiteResult
) -> Iterator[None]:
    """Yields after each shape. Whenever it stops, `result` accounts for every chosen one."""
    found = harvest()
    result.absent_architectures = found.absent
    shapes = selection.of(found.shapes())
    result.unreached = len(shapes)
    if not shapes:
        raise ValueError("no shape is left; choose another --half, --kind or --batch")

    most = _memory_bytes(suite.device) // (_MEMORY_FACTOR * getattr(torch, suite.dtype).itemsize)
    if suite.device == "cuda":
        compile_ahead(suite, [shape for shape in shapes if shape.elements <= most], options)
        torch.cuda.empty_cache()  # packed weights are allocated from the driver
    suite = replace(suite, survey=options.tune)
    with tqdm(shapes.items(), desc=suite.name, unit="shape", mininterval=2, leave=False) as items:
        for shape, origin in items:
            items.set_postfix_str(str(shape), refresh=False)
            if shape.elements > most:
                why = "too large to check in this device's memory"
                result.unmeasured.append(Unmeasured(str(shape), origin, why, failed=False))
            else:
                try:
                    measure(suite, shape, options, result, origin=origin)
                except Exception as error:  # each library has exception types of its own
                    why = describe_error(error)
                    result.unmeasured.append(Unmeasured(str(shape), origin, why, failed=True))
            result.unreached -= 1
            if suite.device == "cuda":
                torch.cuda.synchronize()  # raises after a fault that no later shape could survive
            yield


def compile_ahead(suite: Suite, shapes: Sequence[Shape], options: Options) -> None:
    """Calls Sateen once on each shape."""

    def call(shape: Shape) -> None:
        # A failure that is the shape's own comes again when it is timed, and is reported there.
        with contextlib.suppress(Exception):
            contest = contest_of(suite, shape, options, input_sets=1)
            configs = contest.first_of_family(options.family) if options.family else None
            contest.sateen(configs)(0)

    compile_in_parallel(call, shapes)


def compile_in_parallel(call: Callable[[_Job], None], shapes: Sequence[_Job]) -> None:
    """Makes the calls from many threads, since Sateen compiles without the GIL."""
    pool = ThreadPoolExecutor(min(st.get_num_threads(), _MAX_COMPILERS))
    try:
        calls = pool.map(call, shapes)
        list(tqdm(calls, "compiling", len(shapes), unit="shape", mininterval=2, leave=False))
    finally:
        pool.shutdown(cancel_futures=True)


def _memory_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.mem_get_info()[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
