"""Gives the linear layers of torchao to the quantised kernels, in a graph of torch.compile.

Later, its tensor subclasses would have turned each layer into several operators on floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from sateen._arrays.torch_adapter import ADAPTER
from sateen.torch import _private as private
from sateen.torch._importer.operands import type_name
from sateen.torch._quantization.foreign import torchao_tensors
from sateen.torch._quantization.foreign.parts import FLOATS

_ARGUMENTS = "input", "weight", "bias"


def take_torchao_layers(module: GraphModule, example_inputs: Sequence[Any]) -> bool:
    """Returns whether all other operators get plain tensors."""
    plain = True
    for node, given in zip(module.graph.find_nodes(op="placeholder"), example_inputs, strict=True):
        if not isinstance(given, torch.Tensor) or ADAPTER.is_plain(type(given)):
            continue
        for user in list(node.users) if torchao_tensors.is_torchao(given) else ():
            named: dict[str, Any] = dict(zip(_ARGUMENTS, user.args, strict=False)) | user.kwargs
            if user.target is not torch.nn.functional.linear or named["weight"] is not node:
                continue
            x, bias = named["input"], named.get("bias")
            if reason := torchao_tensors.refusal(given) or _refusal(x, node, bias):
                private.keep_in_pytorch(user, reason)
            else:
                user.target, user.args, user.kwargs = torchao_tensors.linear, (x, node, bias), {}
        plain &= bool(node.users) and all(x.target is torchao_tensors.linear for x in node.users)
    module.recompile()
    return plain


def _refusal(x: Node, weight: Node, bias: Node | None) -> str | None:
    if not private.is_models_own(weight):
        return "its quantised weight is no parameter or buffer"
    traced = [private.traced(each) for each in (x, bias) if each is not None]
    for each in traced:
        if hasattr(each, "__tensor_flatten__"):
            return f"it also gets a {type(each).__name__}"
        if each.dtype not in FLOATS:
            return f"Sateen lacks the type {type_name(each.dtype)}"
    if bias is not None and traced[1].shape != private.traced(weight).shape[:1]:
        return "its bias is not one for each output"
    return None
