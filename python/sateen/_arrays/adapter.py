"""What an operation needs from the framework that owns an array."""

import abc
import sys
from typing import Any, TypeAlias

import numpy as np

from sateen import _core

# A NumPy, PyTorch or CuPy array. Naming them would make type checkers need all three installed.
Array: TypeAlias = Any

_FLOAT_NAMES = ("float32", "float16", "bfloat16")
_INT32 = _core.DType.int32
_INTEGERS = (_INT32, _core.DType.int64, _core.DType.uint8)


class Adapter(abc.ABC):
    """Reads and makes one framework's arrays. `operation` and `name` are for error messages."""

    framework: str
    devices: tuple[str, ...]
    """Where it has arrays: "cpu", "cuda" or both."""

    @abc.abstractmethod
    def any_view(self, array: Array, operation: str, name: str) -> _core.View:
        """Describes an array of any of the core's types in place, unless it would be misread."""

    def view(self, array: Array, operation: str, name: str, int32: bool = False) -> _core.View:
        """The same for floats and booleans, or with `int32` for that type alone."""
        view = self.any_view(array, operation, name)
        if view.dtype is not _INT32 if int32 else view.dtype in _INTEGERS:
            raise unsupported_type(array.dtype, operation, name, int32)
        return view

    @abc.abstractmethod
    def empty(self, like: Array, shape: tuple[int, ...], dtype: str | None) -> Array:
        """Makes a contiguous array on the device of `like`, by default of its type."""

    def empty_permuted(
        self, like: Array, shape: tuple[int, ...], dtype: str | None, axis: int
    ) -> Array:
        """The same as `empty`, but `axis` varies fastest in memory."""
        last = len(shape) - 1
        array = self.empty(like, (*shape[:axis], *shape[axis + 1 :], shape[axis]), dtype)
        return array.transpose(*range(axis), last, *range(axis, last))

    @abc.abstractmethod
    def prototype(self, dtype: str, gpu: int | None) -> Array:
        """Makes an array of this type and device that has no elements, to pass as `like`."""

    def is_plain(self, cls: type) -> bool:
        """Whether this subclass of the framework's array holds its values as the base does."""
        return True

    def scalar(self, array: Array, operation: str, name: str) -> float | None:
        """Returns the value of a real array in host memory that has no axes, else None."""
        return None

    def mark_written(self, array: Array) -> None:  # noqa: B027
        """Tells the framework that the array was changed behind its back."""

    def current_gpu(self) -> int:
        """Returns the index of the CUDA device that "cuda" means."""
        raise self._no_gpu()

    def stream_on(self, gpu: int | None) -> int:
        """Returns `stream(gpu)`. For the CPU it returns 0, and readies this thread for a call."""
        if gpu is not None:
            return self.stream(gpu)
        follow_pytorchs_threads()
        return 0

    def stream(self, gpu: int) -> int:
        """Returns the handle of the current stream of the CUDA device with this index."""
        raise self._no_gpu()

    def allocate(self, nbytes: int, gpu: int) -> tuple[Any, int]:
        """Returns a block of memory for the current stream, and its address."""
        raise self._no_gpu()

    def record_stream(self, block: Any, gpu: int) -> None:
        """Keeps a block, once it is freed, from reuse until the current stream is done with it."""
        raise self._no_gpu()

    def _no_gpu(self) -> TypeError:
        return TypeError(f"{self.framework} has no GPU arrays")


def follow_pytorchs_threads() -> None:
    """OpenMP's setting is one thread's, and PyTorch hands its own on only when a thread asks."""
    if ask := getattr(sys.modules.get("torch"), "get_num_threads", None):
        ask()


def dtype_name(dtype: Any, operation: str, name: str) -> str:
    """Names a floating-point type that is given as a string or as any framework's own."""
    text = str(dtype).removeprefix("torch.")
    if isinstance(dtype, type):
        text = np.dtype(dtype).name
    if text not in _FLOAT_NAMES:
        raise TypeError(f"{operation}: {name} is {text}; it must be float32, float16 or bfloat16")
    return text


def unsupported_type(dtype: object, operation: str, name: str, int32: bool = False) -> TypeError:
    """The error for an array whose elements Sateen cannot read."""
    wanted = "int32" if int32 else "float32, float16 or bfloat16"
    if name == "mask":
        wanted = f"bool, or if it is to be added to the scores, to {wanted}"
    return TypeError(
        f"{operation}: {name} has type {str(dtype).removeprefix('torch.')}; convert it to {wanted}"
    )
