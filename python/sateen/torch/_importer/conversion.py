"""One node of an ATen graph, as nodes of the engine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from sateen._engine.description import Description, Value
from sateen.torch import _private as private
from sateen.torch._importer.call import Call
from sateen.torch._importer.converters import converter_for
from sateen.torch._importer.nodes import tensors_of
from sateen.torch._importer.operands import Operand, UnsupportedError
from sateen.torch._importer.sizes import Sizes


def convert(node: Node, results: Mapping[Node, Any], description: Description, sizes: Sizes) -> Any:
    """A value or a list of them, from the `results` of earlier nodes. Raises UnsupportedError."""
    converter = converter_for(private.schema_of(node))
    if converter is None:
        raise UnsupportedError
    arguments = map_arg(tuple(private.arguments_of(node).values()), results.__getitem__)
    values = converter(Call(description, sizes, tensors_of(node)), *arguments)
    if isinstance(values, Value) and isinstance(traced := node.meta["val"], tuple | list):
        return [values, *[None] * (len(traced) - 1)]
    return values


def result_of(node: Node, values: Any, results: Mapping[Node, Any]) -> Any:
    """What later converters get for the node. None stands for a result that the engine lacks."""
    traced = node.meta.get("val")
    source = results.get(node.all_input_nodes[0]) if node.all_input_nodes else None

    def operand(value: Value | None, tensor: Any) -> Any:
        if value is None or not isinstance(tensor, torch.Tensor):
            return None if value is None else tensor
        if isinstance(source, Operand) and private.shares_memory(source.traced, tensor):
            return Operand(value, tensor, source.base or source)
        return Operand(value, tensor)

    if isinstance(traced, tuple | list):
        return [operand(*each) for each in zip(values, traced, strict=True)]
    return operand(values, traced)
