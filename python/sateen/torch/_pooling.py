"""Max pooling without the indices that PyTorch's kernel always finds."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import torch
from torch.fx import Graph

from sateen import _core
from sateen._arrays.torch_adapter import ADAPTER
from sateen.torch._nodes import arguments_of, aten, glue_types, source, value

_Pair = tuple[int, int]


def take_pooling(graph: Graph) -> None:
    """The results have the layout that PyTorch's would have."""
    for node in graph.find_nodes(op="call_function", target=aten.max_pool2d_with_indices.default):
        x, given = source(node), arguments_of(node)
        size, padding = _pair(given["kernel_size"]), _pair(given["padding"])
        stride = _pair(given["stride"] or size)
        plain = _pair(given["dilation"]) == (1, 1) and not given["ceil_mode"]
        fixed = all(isinstance(each, int) for each in (*size, *stride, *padding))
        ours = value(x).ndim == 4 and value(x).dtype in glue_types(value(x).device)
        only_values = all(u.target is operator.getitem and u.args[1] == 0 for u in node.users)
        if not (plain and fixed and ours and only_values):
            continue
        for values in list(node.users):
            values.target, values.args = max_pool, (x, size, stride, padding)
        graph.erase_node(node)


def max_pool(x: torch.Tensor, size: _Pair, stride: _Pair, padding: _Pair) -> torch.Tensor:
    """On a GPU."""
    if x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous():
        shape = pooled_shape(x.shape, size, stride, padding)
        out = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
        views = ADAPTER.view(x, "max_pool", "x"), ADAPTER.view(out, "max_pool", "out")
        if _core.max_pool(*views, size, stride, padding, ADAPTER.stream(x.get_device())):
            return out
    return torch.max_pool2d(x, size, stride, padding)


def pooled_shape(x: Sequence[int], size: _Pair, stride: _Pair, padding: _Pair) -> tuple[int, ...]:
    return *x[:2], *((x[2 + i] + 2 * padding[i] - size[i]) // stride[i] + 1 for i in range(2))


def _pair(given: int | Sequence[int]) -> _Pair:
    return (given[0], given[-1]) if isinstance(given, Sequence) else (given, given)
