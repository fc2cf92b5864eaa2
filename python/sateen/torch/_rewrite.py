"""The graph rewrite: each product and the work after it become one call of a layer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from torch.fx import Graph, GraphModule, Node

from sateen import _core
from sateen.torch._attention import take_attention
from sateen.torch._conv import match_convolution
from sateen.torch._conv_filter import join_stored_filters
from sateen.torch._layout import settle_layouts, settle_slices
from sateen.torch._linear import match_linear
from sateen.torch._match import Layer, Match, Refusal
from sateen.torch._matmul import match_matmul
from sateen.torch._merge import merge_gates, merge_siblings
from sateen.torch._nodes import aten, value
from sateen.torch._norm import take_norms
from sateen.torch._norm_layer import is_norm
from sateen.torch._packing import WeightCache
from sateen.torch._pooling import take_pooling
from sateen.torch._readers import allow_early_reads, name_readers
from sateen.torch._simplify import simplify
from sateen.torch._slots import assign_slots
from sateen.torch._step import step_of

# The first that knows a node decides on it.
_MATCHERS: tuple[Callable[[Node], Match | Refusal | None], ...] = (
    match_linear,
    match_matmul,
    match_convolution,
)


@dataclass(frozen=True)
class Site:
    """A product or a step between products in a graph, and what became of it."""

    name: str  # shown if the weight has none
    weight_input: int | None  # the graph input that is its weight, or that its weight is made from
    own: Layer | None = None
    work: tuple[str, ...] = ()  # what the layer does beside multiplying
    reason: str | None = None
    is_step: bool = False

    @property
    def layer(self) -> Layer | None:
        """The layer that computed it in the latest call, which merged products share."""
        return self.own and (self.own.merged_into or self.own)

    @property
    def fused(self) -> tuple[str, ...]:
        """`work`, and the layer's remark on its latest call."""
        remark = self.layer and self.layer.remark
        return (*self.work, remark) if remark else self.work


def rewrite(module: GraphModule, weights: WeightCache) -> list[Site]:
    """Rewrites an ATen graph in place.

    The graph must be functional, as AOTAutograd's are: with no mutation left in it, a product may
    move down to the last operation fused with it.
    """
    graph = module.graph
    simplify(graph)
    refusals = take_attention(graph, weights)
    take_norms(graph, weights)
    sites = _take_products(graph, weights)
    graph.eliminate_dead_code()
    settle_layouts(graph)
    take_pooling(graph, weights)
    name_readers(graph)
    merge_gates(graph, weights)
    settle_slices(graph, merge_siblings(graph, weights))
    graph.eliminate_dead_code()
    allow_early_reads(graph)
    join_stored_filters(graph, weights)
    assign_slots(graph, weights)
    module.recompile()
    left = [Site("attention", None, reason=each, is_step=True) for each in refusals]
    return [*sites, *_step_sites(graph), *left]


def _take_products(graph: Graph, weights: WeightCache) -> list[Site]:
    order = {node: position for position, node in enumerate(graph.nodes)}
    inputs = _input_positions(graph)
    sites = []
    for node in order:
        if node._erased:
            continue
        match = next(filter(None, (matcher(node) for matcher in _MATCHERS)), None)
        if match is None:
            continue
        name = node.name.rstrip("_0123456789")  # the operator's, without the graph's numbering
        weight_input = inputs.get(_origin(match.weight))
        if isinstance(match, Refusal):
            sites.append(Site(name, weight_input, reason=match.reason))
            continue

        fusion = match.fusion(order)
        if (axes := value(fusion.output).ndim) > _core.max_rank:
            reason = f"its result has {axes} axes, and Sateen takes at most {_core.max_rank}"
            sites.append(Site(name, weight_input, reason=reason))
            continue
        with graph.inserting_before(fusion.output):
            layer, arguments = match.lower(fusion, weights)
            call = graph.call_function(layer.run, arguments)
        call.meta.update(fusion.output.meta)
        fusion.output.replace_all_uses_with(call)
        for replaced in reversed(fusion.nodes):
            graph.erase_node(replaced)
        names = [operation.name for operation in fusion.operations.values() if operation.name]
        sites.append(Site(name, weight_input, layer, (*match.fused, *names)))
    return sites


def _step_sites(graph: Graph) -> list[Site]:
    inputs = _input_positions(graph)
    sites = []
    for node in graph.nodes:
        if step := step_of(node):
            weight = node.args[1] if is_norm(node) else None
            weight_input = inputs.get(_origin(weight)) if isinstance(weight, Node) else None
            sites.append(Site(step.name, weight_input, step, step.work, is_step=True))
    return sites


def _input_positions(graph: Graph) -> dict[Node, int]:
    return {node: position for position, node in enumerate(graph.find_nodes(op="placeholder"))}


def _origin(node: Node) -> Node:
    while len(node.all_input_nodes) == 1 or node.target is aten._weight_norm_interface.default:
        node = node.all_input_nodes[0]
    return node
