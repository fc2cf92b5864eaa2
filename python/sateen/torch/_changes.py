"""Tells whether a weight has changed, without reading all of it or waiting for a GPU."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import torch

_native: Any = torch._C


class Snapshot:
    """Sees what PyTorch counts as a change and, on the CPU, writes to whole rows or columns."""

    def __init__(self, weight: torch.Tensor) -> None:
        self._state = _state(weight)
        self._diagonal = _Diagonal(weight.detach()) if weight.is_cpu else None

    def is_current(self, weight: torch.Tensor) -> bool:
        return _state(weight) == self._state and (not self._diagonal or self._diagonal.is_current())


class WriteCounter:
    """Counts writes that PyTorch does not, those through `weight.data`, on any device.

    A lazy clone marks a storage as copy-on-write, and whatever may write to it takes the mark off.
    The clone is dropped at once, so nothing is ever copied.
    """

    def __init__(self) -> None:
        self._count = 0
        self._marked = False

    def read(self, weight: torch.Tensor) -> int:
        if self._marked and not _native._is_cow_tensor(weight):
            self._count += 1
            self._marked = False
        return self._count

    def watch(self, weight: torch.Tensor) -> None:
        """Call it after `read`, once the weight has been copied."""
        self._marked = False
        # Views of one buffer would take off each other's mark, and mapped memory takes none.
        if weight.untyped_storage().nbytes() == weight.nbytes:
            with contextlib.suppress(RuntimeError):
                torch._lazy_clone(weight.detach())
                self._marked = True


class _Diagonal:
    """PyTorch does not count writes through a NumPy view, and comparing the whole weight would cost
    as much as a small product. A wrapped diagonal meets every row and every column."""

    def __init__(self, values: torch.Tensor) -> None:
        (rows, columns), (row_stride, column_stride) = values.shape, values.stride()
        steps = np.arange(max(rows, columns) if values.numel() else 0)
        self._offsets = steps % rows * row_stride + steps % columns * column_stride
        span = int(self._offsets.max(initial=-1)) + 1
        bits = torch.int32 if values.element_size() == 4 else torch.int16
        self._memory = np.from_dlpack(values.as_strided((span,), (1,)).view(bits))
        self._seen = self._read()

    def is_current(self) -> bool:
        return self._read() == self._seen

    def _read(self) -> bytes:
        return bytes(self._memory[self._offsets].data)


def _state(weight: torch.Tensor) -> tuple[object, ...]:
    # `data_ptr()` would count as a write.
    address = _native._data_address(weight), weight.storage_offset()
    return weight._version, address, weight.dtype, weight.shape, weight.stride()
