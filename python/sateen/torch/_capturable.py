"""Tells whether an ATen graph can be a CUDA graph.

PyTorch does not recover cleanly from a failed capture, so whatever is in doubt is not tried.
"""

from __future__ import annotations

import operator

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from sateen.torch._nodes import aten, source, value

# Operators of other libraries may do work on the host, which a replay would skip.
_NAMESPACES = ("aten", "prims", "sateen")
_READS_DATA = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# By how their names begin: they wait for the GPU, or copy from the host.
_UNCAPTURABLE = (
    *("linalg_eig", "linalg_inv", "linalg_ldl", "linalg_lu", "linalg_matrix_exp", "linalg_pinv"),
    *("linalg_cholesky", "linalg_qr", "linalg_solve", "_linalg", "cholesky", "lu_", "_fft"),
    *("_assert_scalar", "_print", "_ctc", "_cudnn", "_embedding_bag", "embedding_renorm"),
    *("histc", "isin", "masked_scatter", "multinomial", "_sparse"),
)


def capture_device(graph: Graph) -> torch.device | None:
    """The one device of all the graph's tensors; None if the graph cannot be captured."""
    # Attention also returns a random seed on the CPU, which nothing reads.
    tensors = [value(n) for n in graph.nodes if n.users and isinstance(value(n), torch.Tensor)]
    devices: set[torch.device] = {each.device for each in tensors}
    strided = all(each.layout == torch.strided for each in tensors)
    # A replay copies inputs and results, which would resolve a lazy negation or conjugation.
    lazy = any(each.is_neg() or each.is_conj() for each in tensors)
    if len(devices) == 1 and strided and not lazy and all(map(_is_capturable, graph.nodes)):
        return devices.pop()
    return None


def _is_capturable(node: Node) -> bool:
    target = node.target
    if not isinstance(target, torch._ops.OpOverload):
        return not isinstance(target, torch._ops.OperatorBase)  # such as torch.cond
    if target is aten.index.Tensor:
        return not _has_mask(node.args[1])
    if target is aten.index_put.default:
        accumulates = any(node.args[3:]) or torch.are_deterministic_algorithms_enabled()
        return not (accumulates or _has_mask(node.args[1]))
    if target is aten.as_strided.default:
        return not _views_input(node)  # it may reach beyond what a copy of the input holds
    if target in (aten.masked_fill.Tensor, aten.index_fill.int_Tensor):
        return False  # they read their value on the host
    return (
        target.namespace in _NAMESPACES
        and _READS_DATA.isdisjoint(target.tags)
        and not target.__name__.startswith(_UNCAPTURABLE)
    )


def _views_input(node: Node) -> bool:
    while getattr(node.target, "is_view", False) or node.target is operator.getitem:
        node = source(node)
    return node.op == "placeholder"


def _has_mask(indices: object) -> bool:
    types = [value(each).dtype for each in tree_leaves(indices) if each is not None]
    return torch.bool in types or torch.uint8 in types
