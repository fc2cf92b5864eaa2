"""NumPy arrays, and what CuPy's share with them.

These go by address and strides, since DLPack would leave out bfloat16 and read-only arrays.
"""

import functools
import sys
from typing import Any

import numpy as np

from sateen import _core
from sateen._arrays.adapter import Adapter, Array, unsupported_type


@functools.cache
def _core_dtype(dtype: np.dtype[Any]) -> _core.DType | None:
    return _core.DType.__members__.get(dtype.name)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Returns the type of this name; bfloat16 comes from ml_dtypes."""
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError("NumPy has no bfloat16 of its own; run `pip install ml_dtypes`") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def strided_view(
    array: Array,
    address: int,
    gpu: int | None,
    read_only: bool,
    operation: str,
    name: str,
) -> _core.View:
    """Describes an array that has NumPy's `dtype`, `shape` and `strides`."""
    dtype = _core_dtype(array.dtype)
    if dtype is None:
        raise unsupported_type(array.dtype, operation, name)
    if not array.dtype.isnative:
        raise TypeError(
            f"{operation}: {name} is not in this machine's byte order; "
            f"convert it with .astype('{dtype.name}')"
        )
    try:
        return _core.from_address(array, address, dtype, array.shape, array.strides, gpu, read_only)
    except ValueError as error:
        raise ValueError(f"{operation}: {name} cannot be used: {error}") from None


class _NumPyAdapter(Adapter):
    framework = "NumPy"
    devices = ("cpu",)

    def any_view(self, array: Array, operation: str, name: str) -> _core.View:
        read_only = not array.flags.writeable
        return strided_view(array, array.ctypes.data, None, read_only, operation, name)

    def empty(self, like: Array, shape: tuple[int, ...], dtype: str | None) -> Array:
        return np.empty(shape, like.dtype if dtype is None else numpy_dtype(dtype))

    def prototype(self, dtype: str, gpu: int | None) -> Array:
        return np.empty(0, numpy_dtype(dtype))

    def is_plain(self, cls: type) -> bool:
        return not issubclass(cls, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ()))

    def scalar(self, array: Array, operation: str, name: str) -> float | None:
        return float(array) if array.ndim == 0 and np.can_cast(array.dtype, float) else None


ADAPTER = _NumPyAdapter()
