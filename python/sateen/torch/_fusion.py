"""Finds the element-wise work that can run inside a product's kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from sateen.torch._elementwise import Operation, identity, translate
from sateen.torch._nodes import FLOATS, RESHAPES, same_sizes, value

# Written out, the tanh form of GELU has 8 operations. The limit keeps the search linear in the
# graph, where a residual stream is one chain of additions through the whole model.
_MAX_OPERATIONS = 32


@dataclass(frozen=True)
class Fusion:
    """A product and the operations after it, of which only `output` is used elsewhere."""

    product: Node
    operations: dict[Node, Operation]  # in graph order

    @property
    def nodes(self) -> list[Node]:
        return [self.product, *self.operations]

    @property
    def output(self) -> Node:
        return self.nodes[-1]

    @property
    def operands(self) -> list[Node]:
        """What the operations read from the rest of the graph."""
        inside = set(self.nodes)
        read = (each for operation in self.operations.values() for each in _inputs(operation))
        return list(dict.fromkeys(each for each in read if each not in inside))

    def epilogue(self) -> Callable[..., Any] | None:
        """The operations as a function of the product and `operands`; None if they do nothing."""
        graph = torch.fx.Graph()
        y = graph.placeholder("y")
        values = {self.product: y}
        values |= {each: graph.placeholder(f"operand{i}") for i, each in enumerate(self.operands)}
        for node, (_, function, arguments) in self.operations.items():
            given = tuple(values[each] if isinstance(each, Node) else each for each in arguments)
            values[node] = (
                given[0] if function is identity else graph.call_function(function, given)
            )
        if values[self.output] is y:
            return None
        graph.output(values[self.output])
        return torch.fx.GraphModule(torch.nn.Module(), graph).forward


def fuse(product: Node, order: Mapping[Node, int], *, through_reshapes: bool) -> Fusion:
    """The largest sound fusion. `order` gives each node's position in the graph."""
    candidates = _followers(product, order, () if through_reshapes else RESHAPES)
    for output in reversed(candidates):
        fusion = Fusion(product, _needed_for(output, candidates))
        # A reshape after the arithmetic is the next layer's, which can then do without it.
        computes = any(operation.name for operation in fusion.operations.values())
        if _is_sound(fusion) and not (computes and output.target in RESHAPES):
            return fusion
    return Fusion(product, {})


def _inputs(operation: Operation) -> list[Node]:
    return [each for each in operation.arguments if isinstance(each, Node)]


def _followers(
    product: Node, order: Mapping[Node, int], barred: tuple[object, ...]
) -> dict[Node, Operation]:
    """Operations that compute one element from each element of the product, in graph order."""
    followers: dict[Node, Operation] = {}
    reached = {product}
    frontier = set(product.users)
    while frontier and len(followers) < _MAX_OPERATIONS:
        node = min(frontier, key=lambda each: order.get(each, -1))
        frontier.remove(node)
        operation = translate(node) if node in order and node.target not in barred else None
        if operation is not None and _fits(node, operation, reached, value(product)):
            followers[node] = operation
            reached.add(node)
            frontier.update(node.users)
    return followers


def _fits(node: Node, operation: Operation, reached: set[Node], product: torch.Tensor) -> bool:
    result = value(node)
    # Only a reshape may change the shape of what comes from the product.
    shapes = [value(each).shape for each in _inputs(operation) if each in reached]
    return (
        result.device == product.device
        and (node.target in RESHAPES or all(same_sizes(each, result.shape) for each in shapes))
        and same_sizes(result.shape[-1:], product.shape[-1:])
        and all(_is_operand(value(each), product.device) for each in _inputs(operation))
        and not any(isinstance(each, complex) for each in operation.arguments)
    )


def _is_operand(operand: object, device: torch.device) -> bool:
    if isinstance(operand, torch.Tensor):
        dense = operand.layout == torch.strided
        return dense and operand.device == device and operand.dtype in (*FLOATS, torch.bool)
    return isinstance(operand, int | float | torch.SymInt | torch.SymFloat)


def _needed_for(output: Node, candidates: dict[Node, Operation]) -> dict[Node, Operation]:
    needed = {output}
    for node in reversed(candidates):
        if node in needed:
            needed.update(_inputs(candidates[node]))
    return {node: operation for node, operation in candidates.items() if node in needed}


def _is_sound(fusion: Fusion) -> bool:
    *inner, output = fusion.nodes
    inside, result = set(fusion.nodes), value(output)
    if result.dtype not in FLOATS:
        return False
    # The kernel keeps no intermediate, so none may be needed elsewhere.
    if not all(inside.issuperset(node.users) for node in inner):
        return False
    # Nor does it round one, which would undo a cast whose purpose is to round.
    unrounded = (value(fusion.product).dtype, torch.float32, torch.bool)
    if any(value(node).dtype not in unrounded for node in inner):
        return False
    # Operands broadcast against the output's shape, which only scalars and rows do in any view.
    return all(
        same_sizes(value(node).shape, result.shape)
        for node, operation in fusion.operations.items()
        if any(e not in inside and getattr(value(e), "ndim", 0) > 1 for e in _inputs(operation))
    )
