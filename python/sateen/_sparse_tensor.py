"""Compressed V:N:M tensors."""

from __future__ import annotations

from sateen import _core
from sateen._arrays import Array
from sateen._compressed import CompressedTensor


class SparseTensor(CompressedTensor[_core.Sparse]):
    """A "2:4" or "V:2:M" array, compressed and laid out for its device.

    `sparse.prune`, `sparse.from_dense`, `load` and an epilogue's `sparsify` make one. It belongs to
    a framework, whose memory it takes and whose arrays it gives.
    """

    __slots__ = ()

    _ORIGIN = "the sparse tensor belongs to {}"

    def __init__(self) -> None:
        raise TypeError("SparseTensor: make one with sparse.prune, sparse.from_dense or load")

    @property
    def pattern(self) -> str:
        """The pattern, such as "2:4" or "64:2:8"."""
        return self._handle.pattern

    def mask(self) -> Array:
        """Returns a new boolean array that is true at the kept places, even those that hold 0."""
        return self._expand("mask", self._handle.mask, "bool")

    def __repr__(self) -> str:
        return (
            f"SparseTensor(shape={self.shape}, pattern={self.pattern!r}, {self._type_and_device})"
        )

    def __deepcopy__(self, memo: object) -> SparseTensor:
        if self._handle.constant:
            return self
        return self._lay_out(self._read_back(), self._adapter, self._gpu)
