"""Sateen's own operators on the parts of a quantised weight."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Graph

from sateen._engine.description import Value
from sateen.torch import _private as private
from sateen.torch._importer.call import Call, Converter
from sateen.torch._importer.converters.layers import factors
from sateen.torch._importer.operands import Operand


def multiply_by_codes(graph: Graph) -> None:
    """A model that passes a quantised layer's `weight` to `linear` gets the quantised kernels."""
    ours = torch.ops.sateen
    for weight in graph.find_nodes(op="call_function", target=ours.dequantize.default):
        *parts, format, group_size, two_of_four, _, _ = private.arguments_of(weight).values()
        for user in [x for x in weight.users if x.target is torch.ops.aten.linear.default]:
            x, factor, bias = private.arguments_of(user).values()
            result = user.meta["val"]
            if (
                factor is weight
                and x.meta["val"].dtype == result.dtype
                and (bias is None or bias.meta["val"].shape == result.shape[-1:])
            ):
                user.target, user.kwargs = ours.quantized_linear.default, {}
                user.args = x, *parts, bias, format, group_size, False, 0.0, two_of_four
        if not weight.users:
            graph.erase_node(weight)


def _quantized_linear(call: Call, x: Operand, *rest: Any) -> Value:
    *parts, bias, format, group_size, activations, activation_scale, two_of_four = rest
    tokens, bias = factors(call, x, bias)
    return call.node(
        "quantized_linear",
        *(tokens, *parts, bias),
        format=format,
        group_size=group_size,
        activations=activations,
        activation_scale=activation_scale or None,
        two_of_four=two_of_four,
    )


def _dequantize(call: Call, *arguments: Any) -> Value:
    """The product with an identity matrix, which the engine works out once."""
    *parts, format, group_size, _, columns, _ = arguments
    places = call.node("range", start=0, end=columns, step=1, dtype=torch.int64)
    diagonal = call.node("equal", call.reshape(places, [columns, 1]), places)
    identity = call.node("cast", diagonal, dtype=torch.float32)
    weight = call.node(
        "quantized_linear", identity, *parts, None, format=format, group_size=group_size
    )
    return call.node("cast", call.node("permute", weight, axes=[1, 0]), dtype=call.dtype)


CONVERTERS: dict[str, Converter] = {
    "sateen::quantized_linear": _quantized_linear,
    "sateen::dequantize": _dequantize,
}
