"""CuPy arrays."""

import sys
from typing import Any

import cupy

from sateen import _core
from sateen._arrays.adapter import Adapter, Array
from sateen._arrays.numpy_adapter import numpy_dtype, strided_view


class _Block:
    """Memory from CuPy's pool, which hands a freed block straight to its own stream again."""

    def __init__(self, nbytes: int, gpu: int) -> None:
        self.other_streams: list[Any] = []
        self.device = cupy.cuda.Device(gpu)
        with self.device:
            self.stream = cupy.cuda.get_current_stream()
            self.memory = cupy.cuda.alloc(nbytes)

    def __del__(self) -> None:
        if sys.is_finalizing():
            return
        for other in self.other_streams:
            with self.device:
                # Waiting across the edge of a capture would invalidate it.
                if not (other.is_capturing() or self.stream.is_capturing()):
                    self.stream.wait_event(other.record())


class _CuPyAdapter(Adapter):
    framework = "CuPy"
    devices = ("cuda",)

    def any_view(self, array: Array, operation: str, name: str) -> _core.View:
        memory = array.data
        return strided_view(array, memory.ptr, memory.device_id, False, operation, name)

    def empty(self, like: Array, shape: tuple[int, ...], dtype: str | None) -> Array:
        with like.device:
            return cupy.empty(shape, like.dtype if dtype is None else numpy_dtype(dtype))

    def prototype(self, dtype: str, gpu: int | None) -> Array:
        with cupy.cuda.Device(gpu):
            return cupy.empty(0, numpy_dtype(dtype))

    def current_gpu(self) -> int:
        return int(cupy.cuda.get_device_id())

    def stream(self, gpu: int) -> int:
        return int(cupy.cuda.get_current_stream(gpu).ptr)

    def allocate(self, nbytes: int, gpu: int) -> tuple[Any, int]:
        block = _Block(nbytes, gpu)
        return block, block.memory.ptr

    def record_stream(self, block: Any, gpu: int) -> None:
        block.other_streams.append(cupy.cuda.get_current_stream(gpu))


ADAPTER = _CuPyAdapter()
