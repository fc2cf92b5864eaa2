"""A convolution's weight and bias, packed, with the batch normalisation after it folded in."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, cast

import torch
from torch.fx import Graph

import sateen as st
from sateen.torch._batch_norm import scale_and_shift
from sateen.torch._changes import can_watch
from sateen.torch._nodes import source, value
from sateen.torch._packing import WeightCache, aligned, pack


class Filter(NamedTuple):
    weight: torch.Tensor | st.PackedWeight  # of four axes
    bias: torch.Tensor | None
    affine: tuple[torch.Tensor, torch.Tensor] | None = None  # for the epilogue, each [K, 1, 1]


@dataclass(frozen=True)
class Folding:
    """How a layer's tensors become a filter."""

    transposed: bool
    groups: int
    present: tuple[bool, ...]  # which of weight, bias and the normalisation's tensors there are
    epsilon: float | None  # None if there is no normalisation

    def in_place(self, tensors: Sequence[torch.Tensor]) -> Filter:
        weight, bias, affine = self._unfolded(tensors)
        return Filter(aligned(weight), aligned(bias), affine)

    def packed(self, tensors: Sequence[torch.Tensor]) -> Filter:
        weight, bias, affine = self._unfolded([each.detach() for each in tensors])
        # Scaling a 16-bit weight would round it a second time.
        if affine is not None and weight.dtype == torch.float32:
            scale, shift = affine
            return Filter(st.pack(self._scaled(weight, scale)), shift.flatten())
        return Filter(pack(weight), None if bias is None else bias.clone(), affine)

    def _unfolded(self, tensors: Sequence[torch.Tensor]) -> tuple[Any, Any, Any]:
        given = iter(tensors)
        parts: list[Any] = [next(given) if present else None for present in self.present]
        weight, bias, *norm = parts
        weight = weight.unsqueeze(2) if weight.ndim == 3 else weight
        if self.epsilon is None:
            return weight, bias, None
        scale, shift = scale_and_shift(self.epsilon, bias, *norm)
        return weight, None, (scale.view(-1, 1, 1), shift.view(-1, 1, 1))

    def _scaled(self, weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        if not self.transposed:
            return weight * scale.view(-1, 1, 1, 1)
        grouped = torch.unflatten(weight, 0, (self.groups, -1))
        return (grouped * scale.view(self.groups, 1, -1, 1, 1)).flatten(0, 1)


class FilterSource:
    def __init__(self, folding: Folding, weights: WeightCache) -> None:
        self._folding = folding
        self._weights = weights
        self._use = repr(folding)  # a string keeps its hash

    def computed(self, *tensors: torch.Tensor) -> Filter:
        """For tensors that are new in every call."""
        return self._folding.in_place(tensors)

    def stored(self, *tensors: torch.Tensor) -> Filter:
        """For a model's own tensors."""
        kept: Filter | None = self._weights.current(tensors, self._use)
        if kept is not None:
            return kept
        if isinstance(tensors[0], torch.nn.Parameter) and all(map(can_watch, tensors)):
            return self._weights.keep(tensors, self._use, self._folding.packed(tensors))
        return self._folding.in_place(tensors)


class _StoredFilters:
    def __init__(self, parts: Sequence[tuple[FilterSource, int]], weights: WeightCache) -> None:
        """Each part has its number of tensors."""
        self._parts = parts
        self._weights = weights

    def run(self, *tensors: torch.Tensor) -> list[Filter]:
        def look_up() -> list[Filter]:
            left = iter(tensors)
            return [part.stored(*islice(left, count)) for part, count in self._parts]

        return self._weights.all_current(self, tensors, look_up)


def join_stored_filters(graph: Graph, weights: WeightCache) -> None:
    """Has one node check all the filters on the CPU, where no CUDA graph does so."""
    nodes = [
        node
        for node in graph.nodes
        if getattr(node.target, "__func__", None) is FilterSource.stored
        and value(source(node)).is_cpu
    ]
    if not nodes:
        return
    parts = [(cast(Any, node.target).__self__, len(node.args)) for node in nodes]
    with graph.inserting_before(nodes[0]):
        tensors = tuple(each for node in nodes for each in node.args)
        filters = graph.call_function(_StoredFilters(parts, weights).run, tensors)
    for index, node in enumerate(nodes):
        node.target, node.args = operator.getitem, (filters, index)
