"""Counts the multiply-adds of a graph's products, whose sizes may be symbolic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from sateen.torch._nodes import arguments_of, aten, source, value

# The position of each product's left factor.
_LEFT = {
    **dict.fromkeys((aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default), 0),
    **dict.fromkeys((aten.addmm.default, aten.baddbmm.default, aten.addmv.default), 1),
}


def multiply_adds(graph: Graph) -> Any:
    """Of the products and convolutions that PyTorch would run: an integer or a SymPy expression."""
    return sum(map(_multiply_adds, graph.nodes))


def symbols_of(graph: Graph) -> dict[int, Any]:
    """The inputs that are sizes, by position."""
    values = map(value, graph.find_nodes(op="placeholder"))
    return {i: _plain(each) for i, each in enumerate(values) if isinstance(each, torch.SymInt)}


def evaluate(count: Any, symbols: Sequence[Any], sizes: Sequence[int]) -> int:
    """A size that depends on data counts as 1."""
    if isinstance(count, int):
        return count
    given = dict.fromkeys(count.free_symbols, 1) | dict(zip(symbols, sizes, strict=True))
    return int(count.xreplace(given))


def _multiply_adds(node: Node) -> Any:
    if node.target in _LEFT:
        sizes = (*value(node).shape, value(source(node, _LEFT[node.target])).shape[-1])
    elif node.target is aten.convolution.default:
        positions = source(node) if arguments_of(node)["transposed"] else node
        sizes = (*value(positions).shape, *value(source(node, 1)).shape[1:])
    else:
        return 0
    return math.prod(map(_plain, sizes))


def _plain(size: int | torch.SymInt) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size
