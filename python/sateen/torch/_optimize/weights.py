"""Lends a model's tensors to the engine, and tells when what it has made of them is out of date.

A lazy clone marks a storage as copy-on-write, and whatever may write to it takes the mark off. The
clone is dropped at once, so nothing is ever copied. A lost mark only raises a doubt, which a hash
of all elements settles. Memory that can be written to behind the mark is read in place or hashed
in every call.
"""

from __future__ import annotations

import functools
import math
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from typing import ClassVar

import torch

from sateen import _core
from sateen._found_pattern import found_pattern
from sateen.torch import _masks
from sateen.torch import _private as private
from sateen.torch._importer.operands import UnsupportedError, type_name
from sateen.torch._optimize.refusals import is_dense, memory_order
from sateen.torch._optimize.snapshot import Snapshot, snapshots_work

_GPU_ALIGNMENT = 16
_MANY_BYTES = 1 << 22
# A buffer that has changed so often is taken to be state, and is no longer folded or packed.
_RESTLESS = 2
_CAPTURED_DEVICES = ("cuda",)


class _Marks:
    lock = threading.Lock()
    # It advances with each new mark, which could otherwise hide a write from an earlier observer.
    latest = 0
    by_storage: ClassVar[weakref.WeakKeyDictionary[torch.UntypedStorage, int]] = (
        weakref.WeakKeyDictionary()
    )
    # Those that were marked when the present capture began. No write runs until it ends.
    lifted: ClassVar[weakref.WeakSet[torch.UntypedStorage]] = weakref.WeakSet()


class Weight:
    """A tensor as the engine has it. It does not keep the tensor alive."""

    def __init__(self, tensor: torch.Tensor, live: bool, pattern: tuple[str, bool] | None) -> None:
        self.storage, self.live, self.pattern = weakref.ref(tensor.untyped_storage()), live, pattern
        self.mark: int | None = None
        self.changes = 0
        self.place = _place(tensor)
        self.copy: torch.Tensor | None = None
        """What the engine reads instead of a tensor that has gaps or is not aligned."""
        if live and not _lies_well(tensor):
            with torch.inference_mode(False):
                tensor = self.copy = torch.empty(
                    tensor.shape, dtype=tensor.dtype, device=tensor.device
                )
        order = memory_order(tensor)
        if pattern:
            _check_pattern(tensor, *pattern)
        elif not live:
            pattern = found_pattern(tensor.detach())
        if pattern:
            order = list(range(tensor.ndim))
        view = _core.from_address(
            (),
            _address(tensor),
            _core.DType[lent_type(tensor)],
            tuple(tensor.shape[axis] for axis in order),
            tuple(tensor.stride(axis) * tensor.element_size() for axis in order),
            tensor.device.index if tensor.is_cuda else None,
            False,
        )
        axes = tuple(map(order.index, range(tensor.ndim)))
        self.core = _core.BorrowedWeight(view, axes, live, pattern)


# The graphs of a model get the same ones, and so share their packed copies.
_LENT: weakref.WeakValueDictionary[Hashable, Weight] = weakref.WeakValueDictionary()


class Weights:
    """Those of one part of a graph. `exposed` are the positions that PyTorch's operators read.

    `constant` are those that the engine cannot read in place: the parts of quantised weights.
    """

    def __init__(
        self,
        tensors: Sequence[torch.Tensor],
        written: set[int],
        exposed: set[int],
        constant: set[int],
        on_free: Callable[..., object],
    ) -> None:
        self._written = [at in written for at in range(len(tensors))]
        self._exposed, self._constant = exposed, constant
        self.lent = self._lend(tensors)
        self._revision = _masks.Sparsity.revision
        # Replaced as one, since other threads are reading it.
        self._seen: tuple[Snapshot, int] | None = None
        self._freed: list[object] = []
        self._callbacks = [
            weakref.ref(x.untyped_storage(), each)
            for x in tensors
            for each in (self._freed.append, on_free)
        ]
        self._hashed = [x.core for x in self.lent if not x.live and x.mark is None]
        self.copies = [(at, x.copy) for at, x in enumerate(self.lent) if x.copy is not None]
        if any(at in written for at, _ in self.copies):
            raise UnsupportedError("it writes to a buffer that has gaps or is not aligned")
        if sum(copy.nbytes for _, copy in self.copies) > _MANY_BYTES:
            warnings.warn(
                "Sateen copies this model's weights in every call, since they are not aligned in "
                "their file or have gaps; optimise a copy.deepcopy(model), which is much faster",
                stacklevel=1,
            )

    def are_current(self, tensors: list[torch.Tensor], capturing: bool) -> bool:
        """While a stream is being captured, a doubt cannot be settled."""
        if (
            self._revision == _masks.Sparsity.revision
            and (self.look_the_same(tensors) or self._are_untouched(tensors, capturing))
            and all(map(_core.BorrowedWeight.is_current, self._hashed))
        ):
            return True
        if capturing:
            return False
        # The next `Weights` finds these, with their counts of changes.
        self._successors = self._lend(tensors)
        if self._successors != self.lent:
            return False
        self._hashed = [x.core for x in self.lent if not x.live and x.mark is None]
        self._revision = _masks.Sparsity.revision
        return True

    def look_the_same(self, tensors: list[torch.Tensor]) -> bool:
        seen = self._seen
        return bool(
            seen and not self._freed and seen[0].matches(tensors) and seen[1] == _Marks.latest
        )

    def are_in_place(self) -> bool:
        """Whether the engine may read their memory, whatever that now holds."""
        return bool(not self._freed and (seen := self._seen) and seen[0].matches_storages())

    def announce_writes(self, tensors: Sequence[torch.Tensor]) -> None:
        """Takes the marks off what the engine is about to write to."""
        list(map(torch.Tensor.data_ptr, compress(tensors, self._written)))

    def _are_untouched(self, tensors: Sequence[torch.Tensor], capturing: bool) -> bool:
        seen = (Snapshot(tensors), _Marks.latest) if snapshots_work() else None
        for x, weight in zip(tensors, self.lent, strict=True):
            storage = x.untyped_storage()
            if weight.storage() is not storage or weight.place != _place(x):
                return False
            has_mark = private.is_marked(x) or (capturing and storage in _Marks.lifted)
            marked = has_mark and _Marks.by_storage.get(storage) == weight.mark
            if not (marked or weight.live or (weight.mark is None and weight.core in self._hashed)):
                return False
        if not capturing:  # a snapshot without the marks would not show a later write
            self._seen = seen
        return True

    def _lend(self, tensors: Sequence[torch.Tensor]) -> list[Weight]:
        if tensors and tensors[0].is_cuda:  # the engine copies and hashes them on another stream
            torch.cuda.current_stream(tensors[0].device).synchronize()
        with _Marks.lock:
            return [
                _lent(x, self._written[at], at in self._exposed, at in self._constant)
                for at, x in enumerate(tensors)
            ]


def _lent(tensor: torch.Tensor, written: bool, exposed: bool, constant: bool) -> Weight:
    key = *_place(tensor), written, exposed, constant
    old = _LENT.get(key)
    if old is not None and old.storage() is not tensor.untyped_storage():
        old = None
    sparsity = _masks.sparsity_of(tensor)
    restless = old and old.changes >= _RESTLESS and not isinstance(tensor, torch.nn.Parameter)
    # PyTorch's operators may take the mark off when they only read.
    live = (
        written
        or (not constant and (restless or (exposed and not sparsity)))
        or _address(tensor) % tensor.element_size() != 0
    )
    mark = None if live else _mark(tensor)
    # On the CPU, hashing takes less time than a filter or a pruned weight would lose unpacked.
    hashed = constant or (tensor.is_cpu and (sparsity or not _is_matrix(tensor)))
    live = live or (mark is None and not hashed)
    pattern = (sparsity.name, sparsity.transposed) if sparsity and not live else None
    if (
        old is None
        or (old.live, old.pattern) != (live, pattern)
        or not (live or (mark is not None and mark == old.mark) or old.core.is_current())
    ):
        new = _LENT[key] = Weight(tensor, bool(live), pattern)
        new.changes = old.changes + 1 if old else 0
        old = new
    old.mark = mark
    return old


def _mark(tensor: torch.Tensor) -> int | None:
    """The number of the storage's mark; None if a write could leave that in place."""
    storage = tensor.untyped_storage()
    # PyTorch fixes the size of a storage that is mapped from a file, or that it shares with NumPy.
    # A DLPack view leaves no trace but another tensor, which is no cause to give up a filter.
    shared = tensor.is_cpu and _is_matrix(tensor) and private.has_aliases(tensor)
    if shared or not storage.resizable() or not _fills_storage(tensor):
        return None
    if storage not in _Marks.by_storage or not private.is_marked(tensor):
        _Marks.latest += 1
        if not private.put_mark(tensor):
            return None
        _Marks.by_storage[storage] = _Marks.latest
        if storage.device.type in _CAPTURED_DEVICES and private.captures_refuse_marks():
            _watch_captures()
    return _Marks.by_storage[storage]


@functools.cache
def _watch_captures() -> None:
    private.around_captures(_lift_marks, _Marks.lifted.clear)


def _lift_marks() -> None:
    with _Marks.lock:
        _Marks.lifted.clear()
        for storage in list(_Marks.by_storage):
            if storage.device.type in _CAPTURED_DEVICES and private.take_mark_off(storage):
                _Marks.lifted.add(storage)


def _check_pattern(weight: torch.Tensor, pattern: str, transposed: bool) -> None:
    try:
        _masks.compress(weight.detach().cpu(), transposed, pattern)
    except ValueError as error:
        raise ValueError(
            f"optimize: a weight of shape {list(weight.shape)} was pruned to {pattern} but has "
            f"since lost that pattern ({error}); prune it again with sparsify, or run it dense "
            "after `del layer.sparsity`"
        ) from None


def lent_type(tensor: torch.Tensor) -> str:
    """int8 and float8 are lent as their bits."""
    is_code = tensor.element_size() == 1 and tensor.dtype != torch.bool
    return "uint8" if is_code else type_name(tensor.dtype)


def _place(tensor: torch.Tensor) -> tuple[Hashable, ...]:
    return _address(tensor), tensor.device, tensor.dtype, tensor.shape, tensor.stride()


def _address(tensor: torch.Tensor) -> int:
    """The same as `data_ptr()`, which would take the mark off."""
    return int(private.storage_address(tensor) + tensor.storage_offset() * tensor.element_size())


def _lies_well(tensor: torch.Tensor) -> bool:
    alignment = _GPU_ALIGNMENT if tensor.is_cuda else tensor.element_size()
    return tensor.numel() > 0 and is_dense(tensor) and _address(tensor) % alignment == 0


def _is_matrix(tensor: torch.Tensor) -> bool:
    return tensor.ndim >= 2 and math.prod(tensor.shape[2:]) == 1


def _fills_storage(tensor: torch.Tensor) -> bool:
    return tensor.untyped_storage().nbytes() == tensor.nbytes
