"""Linear layers: how they appear in an ATen graph, and how they run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch.fx import Graph, Node

import sateen as st
from sateen.torch._fusion import Fusion, fuse
from sateen.torch._handover import empty_feature_major, gathers
from sateen.torch._match import Layer, Refusal, layer_of, refuse_operands
from sateen.torch._nodes import RESHAPES, aten, same_sizes, source, value
from sateen.torch._packing import WeightCache, aligned


class LinearLayer(Layer):
    def __init__(
        self,
        weights: WeightCache,
        *,
        transposed: bool,
        epilogue: Callable[..., Any] | None,
        out_dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        self._weights = weights
        self.transposed = transposed
        self._epilogue = epilogue
        self._out_dtype = out_dtype

    def run(
        self,
        x: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        *operands: Any,
        readers: Sequence[tuple[torch.Tensor, bool]] = (),
    ) -> torch.Tensor:
        """`readers` has the weight and `transposed` of each layer that the result goes to."""
        if x.is_cpu:
            x, bias, operands = aligned(x), aligned(bias), tuple(map(aligned, operands))
        prepared = self._weights.prepare(weight, self.transposed)
        function = self._epilogue
        epilogue = (lambda y: function(y, *operands)) if function and operands else function
        out: torch.Tensor | None = None
        self.pattern = None
        if isinstance(prepared, st.SparseTensor):
            self.pattern = prepared.pattern
            if readers and all(gathers(*each) for each in readers):
                shape = (*x.shape[:-1], prepared.shape[0])
                out = empty_feature_major(shape, self._out_dtype or x.dtype, x.device)
        result = st.linear(x, prepared, bias, epilogue=epilogue, out=out, out_dtype=self._out_dtype)
        if self._is_new((x.numel(), x.stride(), self.pattern, out is None)):
            self._note(st.explain(st.linear, x, prepared, bias, epilogue=epilogue, out=result))
        return result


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
        return layer, (self._x_for(fusion), self.weight, self.bias, *fusion.operands)

    def _x_for(self, fusion: Fusion) -> Node:
        """x with the output's leading axes, which PyTorch flattens before it multiplies."""
        shape = (*value(fusion.output).shape[:-1], value(self.x).shape[-1])
        x = self.x
        while x.target in RESHAPES and not same_sizes(value(x).shape, shape):
            x = source(x)
        if same_sizes(value(x).shape, shape):
            return x
        graph = x.graph
        reshape = next(node for node in reversed(fusion.nodes) if node.target in RESHAPES)
        sizes = cast("list[Any]", reshape.args[1])
        k = graph.call_method("size", (self.x, -1))
        return graph.call_method("reshape", (self.x, [*sizes[:-1], k]))


def match_linear(node: Node) -> LinearMatch | Refusal | None:
    """None if `node` is no matrix product."""
    if node.target is aten.addmm.default:
        bias, x, right = source(node, 0), source(node, 1), source(node, 2)
    elif node.target in (aten.mm.default, aten.bmm.default):
        bias, x, right = None, source(node, 0), source(node, 1)
    else:
        return None

    matrix = _shared_matrix(right)
    if matrix is None:
        return Refusal(right, "a batched product, not a linear layer")
    is_t = matrix.target is aten.t.default
    weight = source(matrix) if is_t else matrix

    if refusal := refuse_operands(node, x, weight):
        return refusal
    if node.kwargs.get("alpha", 1) != 1 or node.kwargs.get("beta", 1) != 1:
        return Refusal(weight, "addmm with alpha or beta other than 1")
    if bias is not None and not same_sizes(value(bias).shape, value(node).shape[-1:]):
        return Refusal(weight, "addmm whose addend is not a bias vector")
    return LinearMatch(node, x, weight, not is_t, bias)


def name_readers(graph: Graph) -> None:
    """Tells each layer whose result goes only to other layers about their weights.

    Those take any strides, so it may choose the layout. Whether they are sparse shows only at run
    time, since a graph outlives pruning and may serve several blocks of a model.
    """
    for node in graph.nodes:
        if _linear_layer_of(node) is not None and (readers := _readers(node)):
            node.update_kwarg("readers", readers)


def _linear_layer_of(node: Node) -> LinearLayer | None:
    layer = layer_of(node)
    return layer if isinstance(layer, LinearLayer) else None


def _readers(result: Node) -> tuple[tuple[Node, bool], ...] | None:
    """None if anything but a layer with a parameter for its weight reads `result`."""
    readers: list[tuple[Node, bool]] = []
    for user in result.users:
        layer = _linear_layer_of(user)
        if layer is not None and user.args[0] is result and source(user, 1).op == "placeholder":
            readers.append((source(user, 1), layer.transposed))
        elif user.op == "call_method" and (further := _readers(user)) is not None:
            readers += further  # the reshape of `_x_for`, which takes any strides too
        elif not (user.op == "call_method" and user.target == "size"):
            return None
    return tuple(readers)


def _shared_matrix(right: Node) -> Node | None:
    """The matrix that every batch entry uses: on a strided x, PyTorch expands a frozen weight."""
    matrix_shape = value(right).shape[-2:]
    while value(right).ndim > 2:
        if right.target not in (*RESHAPES, aten.expand.default):
            return None
        right = source(right)
        if not same_sizes(value(right).shape[-2:], matrix_shape):
            return None
    return right
