"""Brings the many ways to write a product to the few that the matchers know."""

from __future__ import annotations

from typing import Any

from torch.fx import Graph, Node

from sateen.torch._match import refuse_operands
from sateen.torch._nodes import RESHAPES, arguments_of, aten, same_sizes, source, value
from sateen.torch._operands import views_before_products

_WITHOUT_ADDEND: dict[Any, Any] = {
    aten.addmm.default: aten.mm.default,
    aten.baddbmm.default: aten.bmm.default,
}


def simplify(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target in _WITHOUT_ADDEND:
            _split_addend(node)
        elif node.target is aten.repeat.default:
            _broadcast(node)
        elif node.target in RESHAPES and _moves_only_unit_axes(source(node)):
            node.update_arg(0, source(source(node)))  # einsum does so around every product
    graph.eliminate_dead_code()


def _split_addend(node: Node) -> None:
    """Leaves alpha, beta and any addend but a bias vector to the epilogue."""
    addend, a, b, beta, alpha = arguments_of(node).values()
    is_bias = value(node).ndim == 2 and same_sizes(value(addend).shape, value(node).shape[-1:])
    if (is_bias and alpha == beta == 1) or refuse_operands(node, a, b):
        return

    def emit(target: Any, *arguments: Any, **keywords: Any) -> Node:
        with node.graph.inserting_before(node):
            made = node.graph.call_function(target, arguments, keywords)
        made.meta.update(node.meta)
        return made

    result = emit(_WITHOUT_ADDEND[node.target], a, b)
    if alpha != 1:
        result = emit(aten.mul.Tensor, result, alpha)
    # A beta of 0 ignores the addend, even a NaN in it.
    if beta != 0:
        result = emit(aten.add.Tensor, result, addend, alpha=beta)
    node.replace_all_uses_with(result)


def _broadcast(repeat: Node) -> None:
    """Makes a view of a repeat along axes of length 1, if only products read it."""
    counts, shape = arguments_of(repeat)["repeats"], value(source(repeat)).shape
    new_axes = len(counts) - len(shape)
    sizes = list(counts[:new_axes])
    for count, size in zip(counts[new_axes:], shape, strict=True):
        if count != 1 and not same_sizes([size], [1]):
            return
        sizes.append(-1 if count == 1 else count)
    views = views_before_products(repeat)
    if views is None or value(source(repeat)).is_neg():
        return
    repeat.target, repeat.args = aten.expand.default, (source(repeat), sizes)
    for view in views:
        if view.target in RESHAPES:
            view.target = aten.reshape.default


def _moves_only_unit_axes(node: Node) -> bool:
    if node.target is not aten.permute.default:
        return False
    shape = value(source(node)).shape
    axes = [each % len(shape) for each in arguments_of(node)["dims"]]
    longer = [each for each in axes if not same_sizes([shape[each]], [1])]
    return longer == sorted(longer)
