"""Questions about the nodes of an ATen graph, whose sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
FLOAT32_MAX = torch.finfo(torch.float32).max
RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)


def value(node: Node) -> Any:
    """What tracing knows of the node's result: for a tensor, its shape, strides and type."""
    return node.meta.get("val")


def source(node: Node, index: int = 0) -> Node:
    """The node's argument at `index`, which must be a tensor."""
    argument = node.args[index]
    assert isinstance(argument, Node)
    return argument


def arguments_of(node: Node) -> dict[str, Any]:
    """An operator's arguments by name, in the order of its schema, with defaults filled in."""
    assert isinstance(node.target, torch._ops.OpOverload)
    defaults = {each.name: each.default_value for each in node.target._schema.arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | node.kwargs


def is_plain_copy(node: Node) -> bool:
    """Whether a kernel may read the node's source instead. It cannot read a lazily negated one."""
    return node.target is aten.clone.default and not value(source(node)).is_neg()


def same_sizes(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Whether they are equal for every input of the graph. Asking adds no guard to it."""
    return len(a) == len(b) and all(
        statically_known_true(i == j) for i, j in zip(a, b, strict=True)
    )


def is_readable(tensor: torch.Tensor) -> bool:
    """Whether kernels take it as it is."""
    dense = tensor.layout == torch.strided and not tensor.is_neg()
    return dense and tensor.dtype in FLOATS and tensor.device.type in ("cpu", "cuda")


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
