"""Batched products: how they appear in an ATen graph, and how they run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

import sateen as st
from sateen.torch._fusion import Fusion, fuse
from sateen.torch._match import Layer, Refusal, refuse_operands
from sateen.torch._nodes import aten, same_sizes, source, value
from sateen.torch._operands import shaped
from sateen.torch._packing import WeightCache, aligned


class MatmulLayer(Layer):
    def __init__(self, epilogue: Callable[..., Any] | None, out_dtype: torch.dtype | None) -> None:
        super().__init__()
        self._epilogue = epilogue
        self._out_dtype = out_dtype

    def run(self, a: torch.Tensor, b: torch.Tensor, *operands: Any) -> torch.Tensor:
        if a.is_cpu:
            a, b, *rest = map(aligned, (a, b, *operands))
            operands = tuple(rest)
        function = self._epilogue
        epilogue = (lambda y: function(y, *operands)) if function and operands else function
        result = st.matmul(a, b, epilogue=epilogue, out_dtype=self._out_dtype)
        if self._is_new((a.shape, a.stride(), b.shape, b.stride())):
            self._note(st.explain(st.matmul, a, b, epilogue=epilogue, out=result))
        return result


@dataclass(frozen=True)
class MatmulMatch:
    node: Node
    x: Node
    weight: Node
    fused: tuple[str, ...] = ()

    def fusion(self, order: dict[Node, int]) -> Fusion:
        fusion = fuse(self.node, order, through_reshapes=True)
        if self._is_single() or self._keeps_matrices(fusion):
            return fusion
        return fuse(self.node, order, through_reshapes=False)

    def lower(self, fusion: Fusion, weights: WeightCache) -> tuple[MatmulLayer, tuple[Any, ...]]:
        """The operands get the output's batch axes, which PyTorch copies them to flatten."""
        output, k = value(fusion.output), value(self.x).shape[-1]
        batch = () if self._is_single() else output.shape[:-2]
        a = shaped(self.x, (*output.shape[:-1], k), fusion)
        b = shaped(self.weight, (*batch, k, output.shape[-1]), fusion)
        out_dtype = None if output.dtype == value(self.x).dtype else output.dtype
        return MatmulLayer(fusion.epilogue(), out_dtype), (a, b, *fusion.operands)

    def _is_single(self) -> bool:
        """Whether it is a batch of one, as einsum makes of a product with one matrix."""
        return same_sizes(value(self.node).shape[:1], [1])

    def _keeps_matrices(self, fusion: Fusion) -> bool:
        return same_sizes(value(fusion.output).shape[-2:], value(self.node).shape[-2:])


def match_matmul(node: Node) -> MatmulMatch | Refusal | None:
    """None if `node` is no batched product."""
    # `simplify` has left only the baddbmm whose operands are refused.
    if node.target not in (aten.bmm.default, aten.baddbmm.default):
        return None
    a, b = source(node, -2), source(node, -1)
    if "scaled_dot_product_attention" in str(node.meta.get("source_fn_stack")):
        return Refusal(b, "a part of scaled_dot_product_attention")
    return refuse_operands(node, a, b) or MatmulMatch(node, a, b)
