"""Packed and compressed copies of a model's weights, renewed when the weights change."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import sateen as st
from sateen.torch._changes import Snapshot
from sateen.torch._masks import Sparsity, compress, sparsity_of


def aligned(array: Any) -> Any:
    """`array`, copied if it is a tensor at an address that its element size does not divide.

    Parameters are like that when they are mapped from a safetensors file with an unpadded header.
    """
    if isinstance(array, torch.Tensor) and array.data_ptr() % array.element_size():
        return array.clone()
    return array


def runs_sparse(weight: torch.Tensor, transposed: bool) -> Sparsity | None:
    """The weight's sparsity, if this product sums along the pruned axis and can keep a copy."""
    sparsity = sparsity_of(weight)
    if sparsity is None or sparsity.transposed != transposed or weight.is_inference():
        return None
    return sparsity


@dataclass(frozen=True)
class _Copy:
    prepared: st.PackedWeight | st.SparseTensor
    snapshot: Snapshot
    origin: tuple[object, int] | None  # the counter of a pruned weight's writes, and its reading
    on_free: object  # a weak reference that drops this copy with the weight


class WeightCache:
    """One copy per parameter, shared by all graphs of a model."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, bool], _Copy] = {}

    def prepare(
        self, weight: torch.Tensor, transposed: bool
    ) -> torch.Tensor | st.PackedWeight | st.SparseTensor:
        """The current values of `weight`, as `st.linear` takes them."""
        sparsity = runs_sparse(weight, transposed)
        key = (id(weight), transposed)
        # A GPU reads dense weights in place, which costs no memory. Inference tensors do not count
        # their changes.
        if sparsity is None and (
            weight.is_cuda or not isinstance(weight, torch.nn.Parameter) or weight.is_inference()
        ):
            self._drop(key)
            in_place: torch.Tensor = aligned(weight.T if transposed else weight)
            return in_place

        origin = None if sparsity is None else (sparsity.writes, sparsity.writes.read(weight))
        copy = self._copies.get(key)
        if copy is None or copy.origin != origin or not copy.snapshot.is_current(weight):
            prepared = (
                _pack(weight, transposed) if sparsity is None else _compress(weight, sparsity)
            )
            on_free = weakref.ref(weight, partial(self._drop, key))
            copy = self._copies[key] = _Copy(prepared, Snapshot(weight), origin, on_free)
            if sparsity is not None:
                sparsity.writes.watch(weight)
        return copy.prepared

    def clear(self) -> None:
        self._copies.clear()

    def _drop(self, key: tuple[int, bool], *_: object) -> None:
        self._copies.pop(key, None)


def _pack(weight: torch.Tensor, transposed: bool) -> st.PackedWeight:
    return st.pack(aligned(weight.detach().T if transposed else weight.detach()))


def _compress(weight: torch.Tensor, sparsity: Sparsity) -> st.SparseTensor:
    try:
        return compress(weight, sparsity.transposed, sparsity.name)
    except ValueError as error:
        raise ValueError(
            f"optimize: a weight of shape {list(weight.shape)} was pruned to {sparsity.name} but "
            f"has since lost that pattern ({error}); prune it again with sparsify, or run it dense "
            "after `del layer.sparsity`"
        ) from None
