"""Max pooling without the indices that PyTorch's kernel always finds."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph

from sateen import _core
from sateen._call import Call
from sateen.torch._nodes import arguments_of, aten, is_readable, source, value
from sateen.torch._packing import WeightCache
from sateen.torch._queue import run_queued
from sateen.torch._step import Step

_Pair = tuple[int, int]


class PoolLayer(Step):
    def __init__(self, weights: WeightCache, size: _Pair, stride: _Pair, padding: _Pair) -> None:
        super().__init__(weights, "max_pool2d", (0, 2, 3, 1))
        self._window = size, stride, padding

    def run(self, *arguments: Any, **keywords: Any) -> torch.Tensor:
        (x,) = arguments
        if x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous():
            self.reason = None
            return super().run(x)
        # The kernels work along the channels, and would read such a map slowly.
        self.reason = "its input is not channels-last"
        run_queued()
        return torch.max_pool2d(x, *self._window)

    def _result_shape(self, x: torch.Tensor) -> tuple[int, ...]:
        return _core.max_pool2d_shape(x.shape, self._window)

    def _bind(self, out: torch.Tensor, x: torch.Tensor) -> Call:
        call = Call(self.name, "x", x)
        call.bind((call.first, self._window), out.shape, None, out, None, None)
        return call


def take_pooling(graph: Graph, weights: WeightCache) -> None:
    """The results have the layout that PyTorch's would have."""
    for node in graph.find_nodes(op="call_function", target=aten.max_pool2d_with_indices.default):
        x, given = source(node), arguments_of(node)
        size, padding = _pair(given["kernel_size"]), _pair(given["padding"])
        stride = _pair(given["stride"] or size)
        plain = _pair(given["dilation"]) == (1, 1) and not given["ceil_mode"]
        fixed = all(isinstance(each, int) for each in (*size, *stride, *padding))
        ours = value(x).ndim == 4 and is_readable(value(x))
        only_values = all(u.target is operator.getitem and u.args[1] == 0 for u in node.users)
        if not (plain and fixed and ours and only_values):
            continue
        for values in list(node.users):
            values.target, values.args = PoolLayer(weights, size, stride, padding).run, (x,)
        graph.erase_node(node)


def _pair(given: int | Sequence[int]) -> _Pair:
    return (given[0], given[-1]) if isinstance(given, Sequence) else (given, given)
