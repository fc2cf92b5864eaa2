"""Which nodes of a graph the engine takes."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Node

from sateen import _core
from sateen._engine.description import Description, Value
from sateen.torch import _private as private
from sateen.torch._importer.conversion import convert
from sateen.torch._importer.nodes import is_symbolic, reads_values, symbols_of, tensors_of
from sateen.torch._importer.operands import Operand, UnsupportedError, has_type, type_name
from sateen.torch._importer.sizes import Sizes
from sateen.torch._optimize.layers import is_product, operator_of


def refusal(node: Node, symbols: Collection[Any]) -> str | None:
    """Why a call stays with PyTorch, if it does. `symbols` are the graph's sizes."""
    name, schema = operator_of(node), private.schema_of(node)
    if reason := private.why_kept_in_pytorch(node):
        return reason
    if is_bytes_of_weight(node):
        return None
    if schema is None or name.startswith("as_strided"):
        return f"Sateen lacks {name}"
    if schema.is_mutable and not (name == "copy_" and private.is_static(node.all_input_nodes[0])):
        return "it writes to an input"
    neighbours = (node, *node.all_input_nodes)
    if reads_values(node) or any(x not in symbols for each in neighbours for x in symbols_of(each)):
        return "a size depends on a tensor's values"
    tensors = [x for each in neighbours for x in tensors_of(each)]
    if not all(tensors_of(each) or is_symbolic(each) for each in neighbours):
        return "Sateen takes dense tensors only"
    for tensor in tensors:
        if fault := _fault(tensor, tensors[0]):
            return fault if name.count("attention") == 0 else f"{fault}, in attention"
    if (is_product(node) or "attention" in name) and _misses_tensor_cores(tensors[0]):
        return "Sateen has no float16 tensor-core kernels for cards before Ampere"
    if not is_view(node) and not all(map(is_dense, tensors_of(node))):
        return "its result has gaps"
    try:
        values = _tried(node)
    except UnsupportedError as error:
        return f"Sateen lacks {name} {error}".rstrip()
    read = (user.args[1] for user in node.users if user.target is operator.getitem)
    return f"Sateen lacks a result of {name}" if any(values[i] is None for i in read) else None


def is_view(node: Node) -> bool:
    schema = private.schema_of(node)
    return bool(schema and not schema.is_mutable and any(x.alias_info for x in schema.returns))


def is_bytes_of_weight(node: Node) -> bool:
    """Whether it views a weight of 8 bits as uint8, which is how the engine is lent one."""
    if node.target is not torch.ops.aten.view.dtype or node.args[1] != torch.uint8:
        return False
    weight = node.all_input_nodes[0]
    return private.is_static(weight) and weight.meta["val"].element_size() == 1


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes from the outermost, at the sizes for which it was traced."""
    return sorted(range(tensor.ndim), key=lambda axis: -private.example_of(tensor.stride(axis)))


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements lie side by side."""
    span = 1
    for axis in reversed(memory_order(tensor)):
        size, stride = map(private.example_of, (tensor.shape[axis], tensor.stride(axis)))
        if size > 1 and stride != span:
            return 0 in map(private.example_of, tensor.shape)
        span *= size
    return True


def _misses_tensor_cores(result: torch.Tensor) -> bool:
    if result.dtype != torch.float16 or result.device.type != "cuda":
        return False
    major, _ = torch.cuda.get_device_capability(result.device)
    return major == 7


def _fault(tensor: torch.Tensor, result: torch.Tensor) -> str | None:
    if not has_type(tensor.dtype):
        return f"Sateen lacks the type {type_name(tensor.dtype)}"
    if tensor.device != result.device or tensor.device.type not in ("cpu", "cuda"):
        return f"it has a tensor on {tensor.device}"
    if tensor.ndim > _core.max_rank:
        which = "its result" if tensor is result else "an input"
        return f"{which} has {tensor.ndim} axes, and Sateen takes at most {_core.max_rank}"
    return "it has a lazily negated view" if tensor.is_neg() else None


def _tried(node: Node) -> Any:
    scratch, results = Description(), {}
    sizes = Sizes(scratch)
    for each in (node, *node.all_input_nodes):
        traced = each.meta["val"]
        results[each] = Operand(Value(0), traced) if isinstance(traced, torch.Tensor) else traced
        for symbol in symbols_of(each):
            sizes.define(symbol, Value(0))
    return convert(node, results, scratch, sizes)
