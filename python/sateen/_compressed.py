"""What sparse and quantised tensors share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

from sateen import _core
from sateen._arrays import Adapter, Array
from sateen._placement import Framework, place
from sateen._resident import Resident

HandleT = TypeVar("HandleT", _core.Sparse, _core.Quantized)


@functools.cache
def _prototype(adapter: Adapter, dtype: _core.DType, gpu: int | None) -> Array:
    return adapter.prototype(dtype.name, gpu)


class CompressedTensor(Resident[HandleT]):
    """It belongs to a framework, whose memory it takes and whose arrays it gives."""

    __slots__ = ()

    _REMEDY = "move it to {} with .to(device, framework=...)"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense array."""
        return self._handle.shape

    @property
    def dtype(self) -> Any:
        """The type of the dense array, as its framework gives it."""
        return self._like.dtype

    @property
    def device(self) -> Any:
        """The device, as its framework gives it."""
        return "cpu" if "cuda" not in self._adapter.devices else self._like.device

    def to_dense(self) -> Array:
        """Returns a new contiguous array of all the elements."""
        return self._expand("to_dense", self._handle.to_dense, None)

    def to(self, device: object, *, framework: Framework | None = None) -> Self:
        """Returns this tensor if it is there already, else a copy, which is waited for.

        Args:
            device: "cpu", "cuda", "cuda:1", or a PyTorch or CuPy device.
            framework: "numpy", "torch" or "cupy". By default the tensor's own, if that has arrays
                on the device; else as for `load`.
        """
        adapter, gpu = place("to", device, framework, self._adapter)
        if adapter is self._adapter and gpu == self._gpu:
            return self
        return self._lay_out(self._read_back(), adapter, gpu)

    def __reduce__(self) -> Any:
        raise TypeError(
            f"{type(self).__name__}: it is laid out for this machine and cannot be pickled; "
            "write it with sateen.save, and read it with sateen.load"
        )

    @classmethod
    def _make(
        cls, function: Callable[..., HandleT], adapter: Adapter, gpu: int | None, *arguments: object
    ) -> Self:
        """Wraps `function(adapter, stream, *arguments)`, for the current stream of the device."""
        stream = adapter.stream_on(gpu)
        tensor = cls.__new__(cls)
        tensor._hold(function(adapter, stream, *arguments), adapter, gpu, stream)
        return tensor

    @classmethod
    def _lay_out(
        cls, portable: _core.Portable | _core.Codes, adapter: Adapter, gpu: int | None
    ) -> Self:
        """Makes a constant tensor from the portable form."""
        function: Callable[..., Any] = _core.lay_out
        return cls._make(function, adapter, gpu, portable, gpu)

    @property
    def _like(self) -> Array:
        return _prototype(self._adapter, self._handle.dtype, self._gpu)

    @property
    def _type_and_device(self) -> str:
        device = "cpu" if self._gpu is None else f"cuda:{self._gpu}"
        return f"dtype={self._handle.dtype.name}, device={device}"

    def _on_current_stream(self) -> tuple[HandleT, int]:
        stream = self._adapter.stream_on(self._gpu)
        return self._borrow("", self._adapter, self._gpu, stream), stream

    def _read_back(self) -> Any:
        handle, stream = self._on_current_stream()
        return handle.read_back(stream)

    def _expand(
        self, operation: str, write: Callable[[_core.View, int], None], dtype: str | None
    ) -> Array:
        out = self._adapter.empty(self._like, self.shape, dtype)
        write(self._adapter.view(out, operation, "the result"), self._on_current_stream()[1])
        return out
