"""Timers for a contest's entries, on either device."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from functools import partial

import torch

from sateen._timing import Timer as Timer
from sateen._timing import interleave as interleave
from sateen._timing import median_seconds as median_seconds
from sateen.bench._contest import Converted, Run


def rounds_within(timers: Mapping[str, Timer], seconds: float) -> int:
    """How many rounds fit in `seconds`, judged by playing one; at least a full rotation."""
    start = time.perf_counter()
    for timer in timers.values():
        timer.turn()
    return max(len(timers), int(seconds / (time.perf_counter() - start)) - 1)


class CpuTimer:
    """Times calls by the wall clock."""

    INPUT_SETS = 1
    ROUNDS = 8
    _TURN_SECONDS = 0.04

    def __init__(self, run: Run, input_sets: int) -> None:
        self._call = partial(run.compute if isinstance(run, Converted) else run, 0)
        self.results = [run(i) for i in range(input_sets)]

    def turn(self) -> float:
        _wait_for_idle_threads()
        # This wakes the library's threads and refills the caches.
        median_seconds(self._call, self._TURN_SECONDS / 2)
        return median_seconds(self._call, self._TURN_SECONDS)


class BriefCpuTimer(CpuTimer):
    """For hundreds of shapes."""

    ROUNDS = 3
    _TURN_SECONDS = 0.008


def _wait_for_idle_threads() -> None:
    """Thread pools spin after their work, OpenBLAS's for about 0.1 s, and would slow a rival."""
    nap = 0.02  # several scheduler ticks, the steps in which other threads' time is accounted
    for _ in range(25):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 10:
            return


class GpuWallTimer:
    """Times a call and a synchronise by the wall clock, as the caller of a model waits for them."""

    ROUNDS = 12  # whole rotations for 2 or 3 contenders, and under half a second for each

    def __init__(self, run: Run, input_sets: int) -> None:
        self._run = run
        # The next call may overwrite what a CUDA graph of torch.compile returns.
        self.results = [run(i).clone() for i in range(input_sets)]

    def turn(self) -> float:
        median_seconds(self._wait_for_call, 0.005)  # refills the host's and the GPU's caches
        return median_seconds(self._wait_for_call, 0.03)

    def _wait_for_call(self) -> None:
        self._run(0)
        torch.cuda.synchronize()


class GpuTimer:
    """Times replays of a CUDA graph with one call per input set, so host time does not count."""

    # One set could stay in the 50 MB L2 cache from call to call, which a model's layers cannot.
    INPUT_SETS = 12
    ROUNDS = 30  # whole rotations for 2, 3 or 5 contenders
    _TURN_SECONDS = 2e-3  # thousands of times the resolution of a CUDA event

    def __init__(self, run: Run, input_sets: int) -> None:
        compute = run.compute if isinstance(run, Converted) else run
        # Compilation and lazy initialisation cannot be captured, so they happen here.
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for i in (0, 0, *range(input_sets)):
                compute(i)
        torch.cuda.synchronize()

        self._run = run  # owns the inputs that the graph reads
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            # While the results live, each call writes to memory of its own.
            self.results = self._written = [compute(i) for i in range(input_sets)]
        for result in self._written:
            result.fill_(math.nan)
        self._replays = math.ceil(self._TURN_SECONDS / self._replay_seconds(1))
        if isinstance(run, Converted):
            self.results = [run.convert(i, each) for i, each in enumerate(self._written)]

    def turn(self) -> float:
        return self._replay_seconds(self._replays) / len(self.results)

    def _replay_seconds(self, replays: int) -> float:
        start = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        end = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        self._graph.replay()  # warms up, and keeps the GPU busy while the timed work is queued
        start.record()
        for _ in range(replays):
            self._graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e-3 / replays


class BriefGpuTimer(GpuTimer):
    """For hundreds of shapes."""

    ROUNDS = 6  # whole rotations for 2 or 3 contenders
    _TURN_SECONDS = 1e-3
