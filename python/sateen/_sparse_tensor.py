"""Compressed V:N:M tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from sateen import _core
from sateen._arrays import Adapter, Array
from sateen._placement import Framework, place
from sateen._resident import Resident


@functools.cache
def _prototype(adapter: Adapter, dtype: _core.DType, gpu: int | None) -> Array:
    return adapter.prototype(dtype.name, gpu)


class SparseTensor(Resident[_core.Sparse]):
    """A "2:4" or "V:2:M" array, compressed and laid out for its device.

    `sparse.prune`, `sparse.from_dense`, `load` and an epilogue's `sparsify` make one. It belongs to
    a framework, whose memory it takes and whose arrays it gives.
    """

    __slots__ = ()

    _ORIGIN = "the sparse tensor belongs to {}"
    _REMEDY = "move it to {} with .to(device, framework=...)"

    def __init__(self) -> None:
        raise TypeError("SparseTensor: make one with sparse.prune, sparse.from_dense or load")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense array."""
        return self._handle.shape

    @property
    def dtype(self) -> Any:
        """The element type, as its framework gives it."""
        return self._like.dtype

    @property
    def device(self) -> Any:
        """The device, as its framework gives it."""
        return "cpu" if "cuda" not in self._adapter.devices else self._like.device

    @property
    def pattern(self) -> str:
        """The pattern, such as "2:4" or "64:2:8"."""
        return self._handle.pattern

    def to_dense(self) -> Array:
        """Returns a new contiguous array of the values, with zeros between them."""
        return self._expand("to_dense", _core.Sparse.to_dense, None)

    def mask(self) -> Array:
        """Returns a new boolean array that is true at the kept places, even those that hold 0."""
        return self._expand("mask", _core.Sparse.mask, "bool")

    def to(self, device: object, *, framework: Framework | None = None) -> SparseTensor:
        """Returns this tensor if it is there already, else a copy, which is waited for.

        Args:
            device: "cpu", "cuda", "cuda:1", or a PyTorch or CuPy device.
            framework: "numpy", "torch" or "cupy". By default the tensor's own, if that has arrays
                on the device; else as for `load`.
        """
        adapter, gpu = place("to", device, framework, self._adapter)
        if adapter is self._adapter and gpu == self._gpu:
            return self
        return lay_out(self._read_back(), adapter, gpu)

    def __repr__(self) -> str:
        device = "cpu" if self._gpu is None else f"cuda:{self._gpu}"
        return (
            f"SparseTensor(shape={self.shape}, pattern={self.pattern!r}, "
            f"dtype={self._handle.dtype.name}, device={device})"
        )

    def __deepcopy__(self, memo: object) -> SparseTensor:
        if self._handle.constant:
            return self
        return lay_out(self._read_back(), self._adapter, self._gpu)

    def __reduce__(self) -> Any:
        raise TypeError(
            "SparseTensor: it is laid out for this machine and cannot be pickled; "
            "write it with sateen.save, and read it with sateen.load"
        )

    @property
    def _like(self) -> Array:
        return _prototype(self._adapter, self._handle.dtype, self._gpu)

    def _on_current_stream(self) -> tuple[_core.Sparse, int]:
        stream = self._adapter.stream_on(self._gpu)
        return self._borrow("", self._adapter, self._gpu, stream), stream

    def _read_back(self) -> _core.Portable:
        handle, stream = self._on_current_stream()
        return handle.read_back(stream)

    def _expand(
        self,
        operation: str,
        write: Callable[[_core.Sparse, _core.View, int], None],
        dtype: str | None,
    ) -> Array:
        out = self._adapter.empty(self._like, self.shape, dtype)
        handle, stream = self._on_current_stream()
        write(handle, self._adapter.view(out, operation, "the result"), stream)
        return out


def make_sparse(
    function: Callable[..., _core.Sparse], adapter: Adapter, gpu: int | None, *arguments: object
) -> SparseTensor:
    """Wraps `function(adapter, stream, *arguments)`, for the current stream of the device."""
    stream = adapter.stream_on(gpu)
    tensor = SparseTensor.__new__(SparseTensor)
    tensor._hold(function(adapter, stream, *arguments), adapter, gpu, stream)
    return tensor


def lay_out(portable: _core.Portable, adapter: Adapter, gpu: int | None) -> SparseTensor:
    """Makes a constant tensor from the portable form."""
    return make_sparse(_core.lay_out, adapter, gpu, portable, gpu)
