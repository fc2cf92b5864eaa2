"""What is made once from a model's tensors, such as packed weights, and again when they change."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import torch

import sateen as st
from sateen.torch._changes import Places, Snapshot, Watch, can_watch, is_aligned
from sateen.torch._masks import Sparsity, compress, sparsity_of
from sateen.torch._scratch import Scratch

T = TypeVar("T")


def aligned(array: Any) -> Any:
    """`array`, copied if it is a tensor at an address that its element size does not divide.

    Parameters are like that when they are mapped from a safetensors file with an unpadded header.
    """
    if isinstance(array, torch.Tensor) and not is_aligned(array):
        return array.clone()
    return array


def runs_sparse(weight: torch.Tensor, transposed: bool) -> Sparsity | None:
    """The weight's sparsity, if this product sums along the pruned axis and can keep a copy."""
    sparsity = sparsity_of(weight)
    if sparsity is None or sparsity.transposed != transposed or weight.is_inference():
        return None
    return sparsity


def pack(weight: torch.Tensor) -> st.PackedWeight:
    # A copy is aligned, and exporting it does not count as a write to the weight.
    return st.pack(weight.detach().clone())


class _Matrix(NamedTuple):
    prepared: st.PackedWeight | st.SparseTensor
    sparsity: Sparsity | None


class _Entry(NamedTuple):
    made: Any
    snapshots: tuple[Snapshot, ...]
    on_free: object  # weak references that drop this entry with any of its sources


class Loan(NamedTuple):
    made: Any
    sources: Sequence[torch.Tensor]
    snapshots: tuple[Snapshot, ...]


class _Summary(NamedTuple):
    made: Any
    ids: list[int]
    places: Places
    watch: Watch

    def is_current(self, sources: Sequence[torch.Tensor]) -> bool:
        return (
            list(map(id, sources)) == self.ids
            and self.places.are_those_of(sources)
            and self.watch.is_current(sources)
        )


_loans: ContextVar[list[Loan] | None] = ContextVar("loans", default=None)


class WeightCache:
    """One entry per set of source tensors, shared by all graphs of a model."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        # A CUDA graph goes on reading what it was captured with.
        self._captured: dict[int, object] = {}
        self._forget_uses()

    def prepare(
        self, weight: torch.Tensor, transposed: bool
    ) -> torch.Tensor | st.PackedWeight | st.SparseTensor:
        """The current values of `weight`, as `st.linear` takes them."""
        sparsity, sources = runs_sparse(weight, transposed), (weight,)
        # A GPU reads dense weights in place, which costs no memory.
        if sparsity is None and not (
            weight.is_cpu and isinstance(weight, torch.nn.Parameter) and can_watch(weight)
        ):
            self.release(sources, transposed)
            in_place: torch.Tensor = aligned(weight.T if transposed else weight)
            return in_place

        copy: _Matrix | None = self.current(sources, transposed)
        if copy is None or copy.sparsity is not sparsity:
            prepared = (
                compressed(weight, sparsity)
                if sparsity
                else pack(weight.T if transposed else weight)
            )
            copy = self.keep(sources, transposed, _Matrix(prepared, sparsity))
        return copy.prepared

    def current(self, sources: Sequence[torch.Tensor], use: Hashable) -> Any:
        """What was kept for this use of `sources`; None if nothing was, or if one has changed."""
        entry = self._entries.get(_key(sources, use))
        if entry is None or not all(map(Snapshot.is_current, entry.snapshots, sources)):
            return None
        if (loans := _loans.get()) is not None:
            loans.append(Loan(entry.made, sources, entry.snapshots))
        elif _is_capturing(sources[0]):
            self._captured[id(entry.made)] = entry.made
        return entry.made

    def keep(self, sources: Sequence[torch.Tensor], use: Hashable, made: T) -> T:
        """Returns `made`, which has just been computed from `sources`."""
        # A capture runs nothing, so what is made in it is of no use outside its graph.
        if not _is_capturing(sources[0]):
            key = _key(sources, use)
            self._drop(key)
            on_free = [weakref.ref(each, partial(self._drop, key)) for each in sources]
            self._entries[key] = _Entry(made, tuple(map(Snapshot, sources)), on_free)
        return made

    def all_current(
        self, step: object, sources: Sequence[torch.Tensor], look_up: Callable[[], T]
    ) -> T:
        """`look_up()`, or its latest result if that was kept and none of `sources` has changed.

        It must ask `current` about all of them, in order.
        """
        if _loans.get() is not None:
            return look_up()
        known = self._summaries.get(step)
        if known is not None and known.is_current(sources):
            return cast(T, known.made)
        with self.lending() as loans:
            made = look_up()
        snapshots = [each for loan in loans for each in loan.snapshots]
        if len(snapshots) == len(sources):
            ids = list(map(id, sources))
            self._summaries[step] = _Summary(made, ids, Places(sources), Watch(snapshots))
        return made

    @contextlib.contextmanager
    def lending(self) -> Iterator[list[Loan]]:
        """Lists what this thread reads, for a CUDA graph whose owner keeps and checks it."""
        loans: list[Loan] = []
        token = _loans.set(loans)
        try:
            yield loans
        finally:
            _loans.reset(token)

    def release(self, sources: Sequence[torch.Tensor], use: Hashable) -> None:
        """Frees what was kept for this use of `sources`, if anything was."""
        self._drop(_key(sources, use))

    def clear(self) -> None:
        self._entries.clear()
        self._captured.clear()
        self._forget_uses()

    def _drop(self, key: Hashable, *_: object) -> None:
        if self._entries.pop(key, None) is not None:
            self._forget_uses()

    def _forget_uses(self) -> None:
        """Both of these hold what entries have made."""
        self.scratch = Scratch()
        self._summaries: dict[object, _Summary] = {}


def _key(sources: Sequence[torch.Tensor], use: Hashable) -> Hashable:
    return use, *map(id, sources)


def _is_capturing(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def compressed(weight: torch.Tensor, sparsity: Sparsity) -> st.SparseTensor:
    try:
        return compress(weight, sparsity.transposed, sparsity.name)
    except ValueError as error:
        raise ValueError(
            f"optimize: a weight of shape {list(weight.shape)} was pruned to {sparsity.name} but "
            f"has since lost that pattern ({error}); prune it again with sparsify, or run it dense "
            "after `del layer.sparsity`"
        ) from None
