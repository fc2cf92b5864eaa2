"""Removes attention masks that are known to hide nothing.

While it is traced, Hugging Face's code builds a mask even if it was given none, and a kernel that
reads a mask is slower.
"""

from __future__ import annotations

import operator

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

_ATTENTION = torch.nn.functional.scaled_dot_product_attention
_SELECTIONS = (operator.getitem, "expand", "unsqueeze")


def drop_full_masks(module: GraphModule) -> None:
    """Takes torch.compile's graph, in which PyTorch has not yet chosen attention's kernel."""
    for node in module.graph.find_nodes(op="call_function", target=_ATTENTION):
        if _is_all_true(node.kwargs.get("attn_mask")):
            node.update_kwarg("attn_mask", None)
            module.recompile()


def _is_all_true(mask: object) -> bool:
    if not _is_unwritten(mask, torch.bool):
        return False
    assert isinstance(mask, Node)
    if mask.target in _SELECTIONS:
        return _is_all_true(mask.args[0])
    if mask.target is not operator.ge or mask.args[1] != 0:
        return False
    return _is_not_negative(mask.args[0])


def _is_not_negative(node: object) -> bool:
    if isinstance(node, int):
        return node >= 0
    if isinstance(node, Node) and isinstance(size := node.meta.get("example_value"), torch.SymInt):
        return statically_known_true(size >= 0)
    if not _is_unwritten(node, torch.int64):
        return False
    assert isinstance(node, Node)
    if node.target in _SELECTIONS:
        return _is_not_negative(node.args[0])
    if node.target is operator.add:
        return all(map(_is_not_negative, node.args))
    counts_from_zero = len(node.args) == 1 and node.kwargs.keys() <= {"device", "dtype"}
    return node.target is torch.arange and counts_from_zero


def _is_unwritten(node: object, dtype: torch.dtype) -> bool:
    """Whether it is such a tensor, and all that uses it or a view of it is known only to read."""
    if not isinstance(node, Node):
        return False
    return getattr(node.meta.get("example_value"), "dtype", None) == dtype and _is_only_read(node)


def _is_only_read(node: Node) -> bool:
    return all(
        user.target in (_ATTENTION, operator.ge, operator.add, "size")
        or (user.target in _SELECTIONS and _is_only_read(user))
        for user in node.users
    )
