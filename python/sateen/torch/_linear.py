"""Linear layers: how they appear in an ATen graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from sateen.torch._fusion import Fusion, fuse
from sateen.torch._linear_layer import LinearLayer
from sateen.torch._match import Refusal, refuse_operands
from sateen.torch._nodes import RESHAPES, aten, is_plain_copy, same_sizes, source, value
from sateen.torch._operands import shaped
from sateen.torch._packing import WeightCache


@dataclass(frozen=True)
class LinearMatch:
    node: Node
    x: Node
    weight: Node
    transposed: bool  # the weight is [K, N], as in GPT-2
    bias: Node | None

    @property
    def fused(self) -> tuple[str, ...]:
        return () if self.bias is None else ("bias",)

    def fusion(self, order: dict[Node, int]) -> Fusion:
        return fuse(self.node, order, through_reshapes=True)

    def lower(self, fusion: Fusion, weights: WeightCache) -> tuple[LinearLayer, tuple[Any, ...]]:
        dtype = value(fusion.output).dtype
        layer = LinearLayer(
            weights,
            transposed=self.transposed,
            epilogue=fusion.epilogue(),
            out_dtype=None if dtype == value(self.x).dtype else dtype,
        )
        # x gets the output's leading axes, which PyTorch flattens before it multiplies.
        shape = (*value(fusion.output).shape[:-1], value(self.x).shape[-1])
        return layer, (shaped(self.x, shape, fusion), self.weight, self.bias, *fusion.operands)


def match_linear(node: Node) -> LinearMatch | Refusal | None:
    """None if `node` is no product with one matrix on the right."""
    if node.target is aten.addmm.default:
        bias, x, right = source(node, 0), source(node, 1), source(node, 2)
    elif node.target in (aten.mm.default, aten.bmm.default):
        bias, x, right = None, source(node, 0), source(node, 1)
    else:
        return None

    matrix = _shared_matrix(right)
    if matrix is None:
        return None
    while is_plain_copy(matrix):
        matrix = source(matrix)
    is_t = matrix.target is aten.t.default
    weight = source(matrix) if is_t else matrix

    if refusal := refuse_operands(node, x, weight):
        return refusal
    return LinearMatch(node, x, weight, not is_t, bias)


def _shared_matrix(right: Node) -> Node | None:
    """The matrix that every batch entry uses: on a strided x, PyTorch expands a frozen weight."""
    matrix_shape = value(right).shape[-2:]
    while value(right).ndim > 2:
        if not (right.target in (*RESHAPES, aten.expand.default) or is_plain_copy(right)):
            return None
        right = source(right)
        if not same_sizes(value(right).shape[-2:], matrix_shape):
            return None
    return right
