"""Questions about the nodes of an exported graph."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Graph, Node

from sateen.torch import _private as private

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def place_of(node: Node) -> str:
    """The path of the module that made the node."""
    stack = node.meta.get("nn_module_stack")
    return str(next(reversed(stack.values()))[0]) if stack else ""


def name_of(node: Node) -> str:
    schema = private.schema_of(node)
    name = getattr(node.target, "__name__", node.name) if schema is None else schema.name
    return str(name).replace("::", ".")


def tensors_among(value: Any) -> list[torch.Tensor]:
    """The value itself, or those in its nested tuples and lists."""
    if isinstance(value, tuple | list):
        return [x for each in value for x in tensors_among(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def tensors_of(node: Node) -> list[torch.Tensor]:
    """The traced results, which have types, shapes and strides but no values."""
    return [x for x in tensors_among(node.meta.get("val")) if x.layout == torch.strided]


def is_symbolic(node: Node) -> bool:
    """Whether the result is a number that the trace knows in terms of sizes."""
    is_number = isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))
    return is_number and not reads_values(node)


def symbols_of(node: Node) -> set[Any]:
    """Those of the result, or of its sizes."""
    numbers = [node.meta.get("val"), *(size for x in tensors_of(node) for size in x.shape)]
    symbolic = (private.expression_of(each) for each in numbers if isinstance(each, SYMBOLIC))
    return {symbol for expression in symbolic for symbol in expression.free_symbols}


def reads_values(node: Node) -> bool:
    """Whether the result is a number, or has a size, that depends on a tensor's values."""
    return bool(node.meta.get("unbacked_bindings"))


def live_nodes(graph: Graph) -> list[Node]:
    """Those on which the outputs depend, in order."""
    live = {graph.output_node()}
    for node in reversed(graph.nodes):
        if node in live:
            live.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in live]
