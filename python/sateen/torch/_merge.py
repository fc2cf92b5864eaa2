"""Finds the linear layers that multiply the same input, and so can be one product."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Hashable, Sequence

from torch.fx import Graph, Node

from sateen.torch._linear_layer import LinearLayer, linear_layer_of
from sateen.torch._merged_layer import GatedLayer, SiblingLayers
from sateen.torch._nodes import same_sizes, source, value
from sateen.torch._packing import WeightCache

# A GPU's attention kernels need each slice to start on 16 bytes.
_WIDTH_MULTIPLE = 8


def merge_gates(graph: Graph, cache: WeightCache) -> None:
    """Merges a layer into the one whose epilogue is all that reads it."""
    pairs = [pair for group in _groups(graph) for each in group if (pair := _gate(each, group))]
    for outer, inner in _with_own_weights(pairs):
        if outer._erased or inner._erased:
            continue
        operands = list(outer.args[3:])
        place = operands.index(inner)
        del operands[place]
        layer = GatedLayer(cache, _layer(outer), _layer(inner), place)
        with graph.inserting_before(outer):
            call = graph.call_function(layer.run, (*_arguments((outer, inner)), *operands))
        call.kwargs = outer.kwargs
        _replace(outer, call)
        graph.erase_node(inner)


def merge_siblings(graph: Graph, cache: WeightCache) -> list[Node]:
    """Merges layers with nothing to do but multiply, and returns their results: now slices."""
    groups = [list(filter(_is_plain, group)) for group in _groups(graph)]
    slices = []
    for group in _with_own_weights([group for group in groups if len(group) > 1]):
        layer = SiblingLayers(cache, [_layer(each) for each in group])
        with graph.inserting_before(group[0]):
            call = graph.call_function(layer.run, _arguments(group))
            call.meta.update(group[0].meta)  # for its device and type
            parts = [graph.call_function(operator.getitem, (call, i)) for i in range(len(group))]
        for node, part in zip(group, parts, strict=True):
            _replace(node, part)
        slices += parts
    return slices


def _groups(graph: Graph) -> list[list[Node]]:
    """The layers whose weight and bias are inputs of the graph, by their x. In graph order."""
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        layer = linear_layer_of(node)
        if layer is not None and all(each.op == "placeholder" for each in _tensors(node)):
            x = source(node)
            # Each layer has a reshape of its own, if it needs one.
            reshaped = x.op == "call_method"
            leading = str(value(node).shape[:-1])
            groups[source(x) if reshaped else x, leading, layer.transposed].append(node)
    return list(groups.values())


def _gate(inner: Node, group: list[Node]) -> tuple[Node, Node] | None:
    if len(inner.users) != 1 or len(inner.args) > 3 or _layer(inner).out_dtype is not None:
        return None
    (outer,) = inner.users
    fits = outer in group and same_sizes(value(outer).shape, value(inner).shape)
    return (outer, inner) if fits else None


def _is_plain(node: Node) -> bool:
    layer, width = _layer(node), value(node).shape[-1]
    bare = layer.epilogue is None and layer.out_dtype is None and not node.kwargs
    return bare and isinstance(width, int) and width % _WIDTH_MULTIPLE == 0


def _with_own_weights(groups: Sequence[Sequence[Node]]) -> list[Sequence[Node]]:
    """Leaves out those with a tensor that a layer elsewhere reads: it would be kept twice."""
    company: dict[Node, set[tuple[Node, ...] | None]] = defaultdict(set)
    stacked = {node: tuple(source(each, 1) for each in group) for group in groups for node in group}
    for node in stacked:
        for tensor in _tensors(node):
            layers = filter(linear_layer_of, tensor.users)
            company[tensor] |= {stacked.get(each) for each in layers if tensor in _tensors(each)}
    return [
        group
        for group in groups
        if all(len(company[tensor]) == 1 for node in group for tensor in _tensors(node))
    ]


def _tensors(node: Node) -> list[Node]:
    """A layer's weight, and its bias if it has one."""
    return [each for each in node.args[1:3] if isinstance(each, Node)]


def _arguments(group: Sequence[Node]) -> tuple[Node, tuple[Node, ...], tuple[Node | None, ...]]:
    weights = tuple(source(each, 1) for each in group)
    biases = tuple(None if each.args[2] is None else source(each, 2) for each in group)
    return source(group[0]), weights, biases


def _layer(node: Node) -> LinearLayer:
    layer = linear_layer_of(node)
    assert layer is not None
    return layer


def _replace(old: Node, new: Node) -> None:
    new.meta.update(old.meta)
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)
