"""Convolutions: how they appear in an ATen graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from sateen.torch._batch_norm import BatchNorm, batch_norm_after
from sateen.torch._conv_filter import FilterSource, Folding
from sateen.torch._conv_layer import ConvLayer, Geometry
from sateen.torch._fusion import Fusion, fuse
from sateen.torch._match import Refusal, refuse_operands
from sateen.torch._nodes import arguments_of, aten, value
from sateen.torch._packing import WeightCache


@dataclass(frozen=True)
class ConvMatch:
    node: Node
    x: Node
    weight: Node
    bias: Node | None
    geometry: Geometry
    norm: BatchNorm | None

    @property
    def fused(self) -> tuple[str, ...]:
        parts = {"bias": self.bias, "batch_norm": self.norm}
        return tuple(name for name, part in parts.items() if part is not None)

    def fusion(self, order: dict[Node, int]) -> Fusion:
        return fuse(self.norm.result if self.norm else self.node, order, through_reshapes=False)

    def lower(self, fusion: Fusion, weights: WeightCache) -> tuple[ConvLayer, tuple[Any, ...]]:
        layer = ConvLayer(weights, self.geometry, fusion.epilogue(), value(fusion.output))
        return layer, (self.x, self._filter(weights), *fusion.operands)

    def _filter(self, weights: WeightCache) -> Node:
        tensors = (self.weight, self.bias, *(self.norm.tensors if self.norm else ()))
        given = tuple(each for each in tensors if each is not None)
        folding = Folding(
            self.geometry.transposed,
            self.geometry.groups,
            present=tuple(each is not None for each in tensors),
            epsilon=self.norm.epsilon if self.norm else None,
        )
        source, graph = FilterSource(folding, weights), self.node.graph
        if any(each.op != "placeholder" for each in given):
            return graph.call_function(source.computed, given)
        # Looking for changes in all layers at once is several times faster than between kernels.
        with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
            return graph.call_function(source.stored, given)


def match_convolution(node: Node) -> ConvMatch | Refusal | None:
    """None if `node` is no convolution."""
    if node.target is not aten.convolution.default:
        return None
    given = arguments_of(node)
    x, weight = given["input"], given["weight"]
    axes = value(weight).ndim - 2
    if axes > 2:
        return Refusal(weight, f"a {axes}-D convolution")
    if refusal := refuse_operands(node, x, weight):
        return refusal
    if any(value(each).dtype != value(node).dtype for each in (x, weight)):
        return Refusal(weight, "a convolution of mixed types")
    steps = [given[name] for name in ("stride", "padding", "dilation", "output_padding")]
    if not all(
        isinstance(each, int) for numbers in (*steps, [given["groups"]]) for each in numbers
    ):
        return Refusal(weight, "a convolution whose stride, padding, dilation or groups vary")

    def pair(numbers: list[int], neutral: int) -> tuple[int, int]:
        # One number may stand for both axes. A 1-D convolution has a height of 1.
        return numbers[0] if axes == 2 else neutral, numbers[-1]

    stride, padding, dilation, output_padding = map(pair, steps, (1, 0, 1, 0))
    geometry = Geometry(
        given["transposed"], stride, padding, dilation, output_padding, given["groups"]
    )
    return ConvMatch(node, x, weight, given["bias"], geometry, batch_norm_after(node))
