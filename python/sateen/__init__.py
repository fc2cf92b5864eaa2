"""Sateen: fused matrix layers for NVIDIA GPUs and CPUs, on NumPy, PyTorch and CuPy arrays."""

import importlib as _importlib
import typing as _typing

from sateen import _core, _runtime, sparse
from sateen._attention import attention
from sateen._conv import conv1d, conv2d, conv_transpose2d
from sateen._core import DeviceError
from sateen._engine.engine import Engine, EngineInput
from sateen._engine.report import EngineReport, EngineStep
from sateen._explain import Explanation, explain
from sateen._expr import Expr
from sateen._files import load, save
from sateen._functions import (
    abs,
    amax,
    amin,
    clip,
    exp,
    gelu,
    hardswish,
    index,
    leaky_relu,
    log,
    max,
    maximum,
    min,
    minimum,
    pow,
    relu,
    rsqrt,
    sigmoid,
    silu,
    sparsify,
    sqrt,
    sum,
    tanh,
    where,
)
from sateen._linear import linear
from sateen._matmul import matmul
from sateen._norm import layer_norm, rms_norm
from sateen._quantized_tensor import QuantizedTensor, quantize
from sateen._runtime import (
    GpuInfo,
    KernelCounts,
    SystemInfo,
    cmake_prefix,
    get_float32_precision,
    get_num_threads,
    kernel_counts,
    set_float32_precision,
    set_num_threads,
    system_info,
)
from sateen._sparse_tensor import SparseTensor
from sateen._tuning import tuning
from sateen._weight import PackedWeight, pack

__version__ = _core.version

__all__ = [
    "DeviceError",
    "Engine",
    "EngineInput",
    "EngineReport",
    "EngineStep",
    "Explanation",
    "Expr",
    "GpuInfo",
    "KernelCounts",
    "PackedWeight",
    "QuantizedTensor",
    "SparseTensor",
    "SystemInfo",
    "abs",
    "amax",
    "amin",
    "attention",
    "clip",
    "cmake_prefix",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "exp",
    "explain",
    "gelu",
    "get_float32_precision",
    "get_num_threads",
    "hardswish",
    "index",
    "kernel_counts",
    "layer_norm",
    "leaky_relu",
    "linear",
    "load",
    "log",
    "matmul",
    "max",
    "maximum",
    "min",
    "minimum",
    "pack",
    "pow",
    "quantize",
    "relu",
    "rms_norm",
    "rsqrt",
    "save",
    "set_float32_precision",
    "set_num_threads",
    "sigmoid",
    "silu",
    "sparse",
    "sparsify",
    "sqrt",
    "sum",
    "system_info",
    "tanh",
    "tuning",
    "where",
]

_runtime.add_nvrtc_packages()

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # sateen.torch imports PyTorch, so it waits until it is asked for.
        if name == "torch":
            return _importlib.import_module("sateen.torch")
        raise AttributeError(f"module 'sateen' has no attribute {name!r}")
