"""Numbers that tracing keeps as tensors on the CPU, even in a model on a GPU.

The 1 in `x[i] = 1` is one, and so is `torch.tensor(64.0).sqrt()`. Each would cut the graph.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from sateen.torch import _private as private

_COPY, _CAST = torch.ops.aten.lift_fresh_copy.default, private.TO_COPY.default


def inline_numbers(module: GraphModule) -> None:
    """Works them out, and has them made on the device of their readers."""
    known: dict[Node, torch.Tensor] = {}
    with private.real_tensors():
        for node in filter(_gives_a_number, module.graph.nodes):
            sources = node.all_input_nodes
            if node.target is _COPY and sources[0].op == "get_attr":
                known[node] = getattr(module, sources[0].target)
            elif sources and all(each in known for each in sources):
                args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
                known[node] = node.target(*args, **kwargs)
        numbers = {node: tensor.item() for node, tensor in known.items()}

    for node, number in reversed(numbers.items()):
        readers: list[Any] = [user.meta.get("val") for user in node.users]
        devices = {x.device if isinstance(x, torch.Tensor) else None for x in readers}
        if not readers:
            module.graph.erase_node(node)
        elif len(devices) == 1 and None not in devices:
            kind: dict[str, Any] = {"dtype": known[node].dtype, "device": devices.pop()}
            node.target, node.args, node.kwargs = torch.ops.aten.full.default, ([], number), kind
            node.meta["val"] = readers[0].new_empty((), **kind)


def _gives_a_number(node: Node) -> bool:
    result = node.meta.get("val")
    if private.schema_of(node) is None or not isinstance(result, torch.Tensor):
        return False
    is_pure = node.target in (_COPY, _CAST) or torch.Tag.pointwise in node.target.tags  # type: ignore[union-attr]
    return is_pure and result.is_cpu and result.ndim == 0 and not node.is_impure()
