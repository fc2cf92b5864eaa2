"""Tells whether a tensor has changed, without reading all of it or waiting for a GPU."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Sequence
from itertools import compress
from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

_native: Any = torch._C
storage_address = _native._data_address  # asking for it does not count as a write


class Snapshot:
    """A tensor's state, to be taken after the tensor has been read.

    PyTorch's version counter misses writes through `.data`, and batch normalisation's updates of
    its statistics. A `_Mark` sees those. Memory that is not PyTorch's alone is sampled too.
    """

    __slots__ = ("_diagonal", "_mark", "_state")

    def __init__(self, tensor: torch.Tensor) -> None:
        self._state = _state(tensor)
        self._mark = _Mark.put_on(tensor)
        # PyTorch makes a storage fixed in size when it shares it with NumPy.
        private = self._mark is not None and tensor.untyped_storage().resizable()
        # A DLPack view leaves no such trace, so a linear layer's weight is always sampled.
        sampled = tensor.is_cpu and (tensor.ndim == 2 or not private)
        self._diagonal = _Diagonal(tensor) if sampled else None

    def is_current(self, tensor: torch.Tensor) -> bool:
        mark, diagonal = self._mark, self._diagonal
        return (
            _state(tensor) == self._state
            and (mark is None or (mark.is_latest and _native._is_cow_tensor(tensor)))
            and (diagonal is None or diagonal.is_current())
        )


class Watch:
    """Checks many snapshots with no Python loop, for tensors whose `Places` are as before."""

    def __init__(self, snapshots: Sequence[Snapshot]) -> None:
        self._versions = [each._state[0] for each in snapshots]
        self._marks = [each._mark for each in snapshots]
        self._diagonals = [each._diagonal for each in snapshots if each._diagonal]

    def is_current(self, tensors: Sequence[torch.Tensor]) -> bool:
        return (
            list(map(attrgetter("_version"), tensors)) == self._versions
            and all(map(_native._is_cow_tensor, compress(tensors, self._marks)))
            and all(map(attrgetter("is_latest"), filter(None, self._marks)))
            and all(map(_Diagonal.is_current, self._diagonals))
        )


def can_watch(tensor: torch.Tensor) -> bool:
    """Whether a snapshot sees writes to it. Inference tensors do not count their changes."""
    return not tensor.is_inference() and (tensor.is_cpu or _fills_storage(tensor))


def address(tensor: torch.Tensor) -> int:
    """The same as `data_ptr()`, which would count as a write."""
    return int(_native._data_address(tensor) + tensor.storage_offset() * tensor.element_size())


def is_aligned(tensor: torch.Tensor) -> bool:
    return address(tensor) % tensor.element_size() == 0


def layout_check(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Makes a fast test of whether its arguments have these tensors' types, shapes and strides.

    Assigning to `.data` changes those, and by default torch.compile's guards do not look at a
    parameter again while its module holds the same object.
    """
    # The native check refuses a tensor that comes twice, as one does if layers share it.
    latest = {id(each): position for position, each in enumerate(tensors)}
    chosen = [latest[id(each)] == position for position, each in enumerate(tensors)]
    check: Callable[..., bool] = _native._dynamo.guards.TensorGuards(
        *compress(tensors, chosen), dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    if all(chosen):
        return check
    same_as = [latest[id(each)] for each in tensors]
    return lambda *given: (
        all(map(is_, given, map(given.__getitem__, same_as))) and check(*compress(given, chosen))
    )


class Places:
    """Where the elements of some tensors lie."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._starts = _starts(tensors)
        self._same_layouts = layout_check(tensors)

    def are_those_of(self, tensors: Sequence[torch.Tensor]) -> bool:
        return _starts(tensors) == self._starts and self._same_layouts(*tensors)


class _Mark:
    """A lazy clone marks a storage as copy-on-write, and whatever may write to it takes the mark
    off. The clone is dropped at once, so nothing is ever copied."""

    # By storage, so that putting a mark back cannot hide a write from an older snapshot.
    _latest: Any = WeakIdKeyDictionary()

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.is_latest = True
        # The tensor's next storage may come to have this one's address, and a mark of its own.
        self._on_free = weakref.ref(storage, self._expire)

    def _expire(self, *_: object) -> None:
        self.is_latest = False

    @classmethod
    def put_on(cls, tensor: torch.Tensor) -> _Mark | None:
        """None for views of one buffer, which would take off each other's mark, and for mapped
        memory, which takes none."""
        if not _fills_storage(tensor):
            return None
        storage = tensor.untyped_storage()
        mark: _Mark | None = cls._latest.get(storage)
        if mark is not None:
            if _native._is_cow_tensor(tensor):
                return mark
            mark._expire()
        with contextlib.suppress(RuntimeError):
            torch._lazy_clone(tensor.detach())
            mark = cls._latest[storage] = cls(storage)
            return mark
        return None


class _Diagonal:
    """Comparing a whole weight would cost as much as a small product. A wrapped diagonal meets
    every row and every column, and all of a vector.

    It does not own the memory, so it may be read only while the tensor's state is unchanged.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        # A filter counts as a matrix with a column for each channel and tap.
        rows, columns = tensor.shape[:1].numel(), tensor.shape[1:].numel()
        steps = np.arange(max(rows, columns) if tensor.numel() else 0)
        self._offsets = steps % rows * (tensor.stride(0) if tensor.ndim else 0)
        for size, stride in zip(tensor.shape[1:], tensor.stride()[1:], strict=True):
            self._offsets += steps % size * stride
            steps = steps // size
        width = tensor.element_size()
        span = (int(self._offsets.max(initial=-1)) + 1) * width
        memory = (ctypes.c_char * span).from_address(address(tensor))
        self._memory = np.frombuffer(memoryview(memory), f"u{width}")
        self._seen = self._read()

    def is_current(self) -> bool:
        return self._read() == self._seen

    def _read(self) -> bytes:
        return self._memory[self._offsets].tobytes()


def _fills_storage(tensor: torch.Tensor) -> bool:
    return tensor.untyped_storage().nbytes() == tensor.nbytes


def _starts(tensors: Sequence[torch.Tensor]) -> list[object]:
    return [*map(storage_address, tensors), *map(torch.Tensor.storage_offset, tensors)]


def _state(tensor: torch.Tensor) -> tuple[object, ...]:
    place = _native._data_address(tensor), tensor.storage_offset()
    return tensor._version, place, tensor.dtype, tensor.shape, tensor.stride()
