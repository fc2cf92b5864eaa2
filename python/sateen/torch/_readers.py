"""Tells the layers of a GPU's graph what comes before and after them."""

from __future__ import annotations

from torch.fx import Graph, Node

from sateen.torch._handover import hands_over
from sateen.torch._linear_layer import linear_layer_of
from sateen.torch._match import layer_of
from sateen.torch._merged_layer import MergedLayer
from sateen.torch._nodes import aten, source, value
from sateen.torch._norm_layer import is_norm
from sateen.torch._step import step_of


def name_readers(graph: Graph) -> None:
    """Names the linear layers that a linear layer's or a norm's result goes to, if they are all.

    Those take any strides, so the writer may choose the layout.
    """
    for node in graph.nodes:
        if (linear_layer_of(node) or is_norm(node)) and hands_over(value(node).device):
            readers = _readers(node)
            if readers and any(as_x for _, _, as_x in readers):
                node.update_kwarg("readers", readers)


def allow_early_reads(graph: Graph) -> None:
    """A weight that is an input of the graph is complete once the graph's first product has run.

    Call it after merging, which can change which product that is.
    """
    products = [node for node in graph.nodes if layer_of(node) and not step_of(node)]
    for node in products[1:]:
        if not hands_over(value(node).device):
            continue
        if isinstance(merged := layer_of(node), MergedLayer):
            for part in merged.parts:  # their weights are inputs, or they would not have merged
                part.reads_early = not part.transposed
        elif layer := linear_layer_of(node):
            layer.reads_early = source(node, 1).op == "placeholder" and not layer.transposed


def _readers(result: Node) -> tuple[tuple[Node, bool, bool], ...] | None:
    """None if anything but a layer with a parameter for its weight reads `result`."""
    readers: list[tuple[Node, bool, bool]] = []
    for user in result.users:
        layer = linear_layer_of(user)
        if layer is not None and source(user, 1).op == "placeholder":
            readers.append((source(user, 1), layer.transposed, user.args[0] is result))
        elif user.op == "call_method" and (further := _readers(user)) is not None:
            readers += further  # the reshape of `shaped`, which takes any strides too
        elif user.target is not aten.sym_size.int:
            return None
    return tuple(readers)
