"""The operators that a report lists as layers: products and convolutions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.fx import Node

from sateen.torch import _private as private
from sateen.torch._importer.nodes import name_of, tensors_of
from sateen.torch._quantization.foreign.torchao_tensors import inner_tensors

QUANTIZED = "sateen.quantized_linear"
# The position of each one's left factor.
_LEFT = {
    QUANTIZED: 0,
    **dict.fromkeys(("linear", "matmul", "mm", "bmm", "mv", "dot", "convolution"), 0),
    # Those of a mixture of experts, which stay with PyTorch.
    **dict.fromkeys(("_grouped_mm", "transformers.grouped_mm_fallback"), 0),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), 1),
}
_MOST_STEPS = 16
ATTENTION = "scaled_dot_product_attention"


def operator_of(node: Node) -> str:
    return name_of(node).removeprefix("aten.")


def is_product(node: Node) -> bool:
    return operator_of(node) in _LEFT


def weight_of(node: Node) -> Node | None:
    """The parameter or buffer that a product or a norm reads, or that its weight is made from."""
    name = operator_of(node)
    if name == QUANTIZED:  # any number of steps may repack its codes
        return _largest_weight(node.args[1], math.inf)  # type: ignore[arg-type]
    factors = node.args[_LEFT[name] :][1::-1] if name in _LEFT else node.args[1:3]
    found = (_largest_weight(x) for x in factors if isinstance(x, Node) and name != ATTENTION)
    return next(filter(None, found), None)


def _largest_weight(node: Node, most: float = _MOST_STEPS) -> Node | None:
    """Among those from which a few steps compute the node, if they read nothing else."""
    found = [node]
    for each in found:
        found += (x for x in each.all_input_nodes if tensors_of(x) and x not in found)
        if len(found) > most or (each.op == "placeholder" and not private.is_static(each)):
            return None
    weights = filter(private.is_static, found)
    return max(weights, key=lambda x: private.example_of(x.meta["val"].numel()), default=None)


def tensor_ids(layer: torch.nn.Module) -> set[int]:
    """Those by which the log of a call would know the layer."""
    return {id(y) for x in (*layer.parameters(), *layer.buffers()) for y in inner_tensors(x)}


def quantized_parts(nodes: Iterable[Node]) -> set[Node]:
    """What the quantised weights among these nodes are made from."""
    found: list[Node] = []
    for node in nodes:
        if (name := operator_of(node)) in (QUANTIZED, "sateen.dequantize"):
            found += (x for x in node.args[name == QUANTIZED :][:4] if isinstance(x, Node))
    parts = set(found)
    while found:
        new = set(found.pop().all_input_nodes) - parts
        parts |= new
        found += new
    return parts


def own_work(node: Node) -> list[str]:
    """What a product's operator does beside multiplying."""
    given = private.arguments_of(node)
    if "beta" not in given:
        return ["bias"] if given.get("bias") is not None else []
    if given["beta"] == given["alpha"] == 1 and given["self"].meta["val"].ndim == 1:
        return ["bias"]
    return ["mul"] * (given["alpha"] != 1) + ["add"] * (given["beta"] != 0)


def multiply_adds(products: Iterable[Node], sizes: Mapping[Any, int]) -> int:
    """For these values of the trace's symbols. A size that depends on data counts as 1."""

    def count(node: Node) -> int:
        result, left, right = (
            each.meta["val"]  # type: ignore[union-attr]
            for each in (node, *node.args[_LEFT[operator_of(node)] :][:2])
        )
        if operator_of(node) != "convolution":
            return math.prod(map(size, (*result.shape, left.shape[-1])))
        positions = left if private.arguments_of(node)["transposed"] else result
        return math.prod(map(size, (*positions.shape, *right.shape[1:])))

    def size(traced: int | torch.SymInt) -> int:
        if isinstance(traced, int):
            return traced
        expression = private.expression_of(traced)
        return int(expression.xreplace({x: sizes.get(x, 1) for x in expression.free_symbols}))

    return sum(map(count, products))
