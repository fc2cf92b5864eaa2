"""Sateen: fused matrix layers for NVIDIA GPUs and CPUs, on NumPy, PyTorch and CuPy arrays."""

import importlib as _importlib
import typing as _typing

from sateen import _core, _runtime
from sateen._core import DeviceError
from sateen._explain import Explanation, explain
from sateen._expr import Expr
from sateen._functions import (
    abs,
    clip,
    exp,
    gelu,
    hardswish,
    leaky_relu,
    log,
    maximum,
    minimum,
    pow,
    relu,
    rsqrt,
    sigmoid,
    silu,
    sqrt,
    tanh,
    where,
)
from sateen._linear import linear
from sateen._runtime import (
    GpuInfo,
    KernelCounts,
    SystemInfo,
    get_num_threads,
    kernel_counts,
    set_num_threads,
    system_info,
)
from sateen._weight import PackedWeight, pack

__version__ = _core.version

__all__ = [
    "DeviceError",
    "Explanation",
    "Expr",
    "GpuInfo",
    "KernelCounts",
    "PackedWeight",
    "SystemInfo",
    "abs",
    "clip",
    "exp",
    "explain",
    "gelu",
    "get_num_threads",
    "hardswish",
    "kernel_counts",
    "leaky_relu",
    "linear",
    "log",
    "maximum",
    "minimum",
    "pack",
    "pow",
    "relu",
    "rsqrt",
    "set_num_threads",
    "sigmoid",
    "silu",
    "sqrt",
    "system_info",
    "tanh",
    "where",
]

_runtime.add_nvrtc_packages()

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # sateen.torch imports PyTorch, so it waits until it is asked for.
        if name == "torch":
            return _importlib.import_module("sateen.torch")
        raise AttributeError(f"module 'sateen' has no attribute {name!r}")
