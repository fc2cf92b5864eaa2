"""The costs around the kernels: host time per call, and compilation."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import sateen as st
from sateen.bench._results import Overhead
from sateen.bench._timing import interleave


def measure_overheads(device: str) -> list[Overhead]:
    return _host_time(device) + (_compilation() if device == "cuda" else [])


class _HostTimer:
    _CALLS = 200  # well below the depth of the launch queue, so no call waits for the GPU

    def __init__(self, linear: Callable[..., object], *arrays: torch.Tensor) -> None:
        self._linear = linear
        self._arrays = arrays

    def turn(self) -> float:
        linear, (x, weight, bias) = self._linear, self._arrays
        linear(x, weight, bias)
        if x.is_cuda:
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(self._CALLS):
            linear(x, weight, bias)
        return (time.perf_counter() - start) / self._CALLS


def _host_time(device: str) -> list[Overhead]:
    # The CPU does the arithmetic inside the call, so there it must be negligible.
    size, dtype = (128, torch.bfloat16) if device == "cuda" else (8, torch.float32)
    shapes = ((size, size), (size, size), (size,))
    arrays = [torch.randn(shape, dtype=dtype, device=device) for shape in shapes]
    timers = {"ours": _HostTimer(st.linear, *arrays), "peer": _HostTimer(F.linear, *arrays)}
    times = interleave(timers, rounds=40)
    return [
        Overhead("host time of a warm st.linear", times["ours"], "us"),
        Overhead("host time of a warm F.linear", times["peer"], "us"),
        Overhead("st.linear over F.linear", times["ours"] / times["peer"], "x"),
    ]


def _compilation() -> list[Overhead]:
    with tempfile.TemporaryDirectory(prefix="sateen-bench-") as cache:
        cold = _probe(cache, "--sweep")
        warm = _probe(cache)
    if not cold["compiled"] or warm["compiled"] or not warm["read_from_disk"]:
        raise st.DeviceError(f"the kernel cache did not work: first run {cold}, second {warm}")
    return [
        Overhead("first call, new kernel", cold["seconds"], "s"),
        Overhead("first call, from the disk cache", warm["seconds"], "s"),
        Overhead("compiled for 1000 token counts", cold["compiled_by_sweep"], "kernels"),
    ]


def _probe(cache: str, *arguments: str) -> Any:
    # Recent versions of NVRTC use the driver's cache, which would make a new kernel look cheap.
    environment = {**os.environ, "SATEEN_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
    command = [sys.executable, "-m", "sateen.bench._first_call", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise st.DeviceError(f"timing the first call failed:\n{done.stderr.strip()}")
    return json.loads(done.stdout.splitlines()[-1])
