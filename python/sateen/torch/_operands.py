"""Finds the tensor behind the reshapes and copies that PyTorch puts before a product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from sateen.torch._fusion import Fusion
from sateen.torch._match import layer_of
from sateen.torch._nodes import RESHAPES, aten, is_plain_copy, same_sizes, source, value

_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)
_VIEWS = (
    *RESHAPES,
    *(aten.expand.default, aten.unsqueeze.default),
    *(aten.permute.default, aten.t.default, aten.transpose.int),
)


def views_before_products(node: Node) -> list[Node] | None:
    """The views and copies that lead from `node` to products; None if anything else reads it."""
    between = []
    for user in node.users:
        # The only method calls are the reshapes of `shaped`.
        if user.target in _PRODUCTS or layer_of(user) or user.op == "call_method":
            continue
        passes_on = user.target in _VIEWS or user.target is aten.clone.default
        further = views_before_products(user) if passes_on else None
        if further is None:
            return None
        between += [user, *further]
    return between


def shaped(operand: Node, shape: Sequence[Any], fusion: Fusion) -> Node:
    """`operand` in that shape, with any strides. It is copied only if no view has the shape."""
    found = operand if same_sizes(value(operand).shape, shape) else None
    while _only_rearranges(operand):
        operand = source(operand)
        if same_sizes(value(operand).shape, shape):
            found = operand
    if found is not None:
        return found
    sizes = [_size(each, fusion) for each in shape]
    return operand.graph.call_method("reshape", (operand, sizes))


def _only_rearranges(node: Node) -> bool:
    if is_plain_copy(node):
        return views_before_products(node) is not None
    return node.target in RESHAPES


def _size(size: Any, fusion: Fusion) -> Any:
    """A number, or a node before the fusion's output that gives a symbolic size."""
    if isinstance(size, int):
        return size
    graph, inside = fusion.output.graph, fusion.nodes
    for node in graph.nodes:
        if node is fusion.output:
            break
        known = value(node)
        if isinstance(known, torch.SymInt) and same_sizes([known], [size]):
            return node
        if isinstance(known, torch.Tensor) and node not in inside:
            for axis, each in enumerate(known.shape):
                if not isinstance(each, int) and same_sizes([each], [size]):
                    return graph.call_function(aten.sym_size.int, (node, axis))
    # Only the -1 of a fused reshape makes a size that nothing before it has.
    return -1
