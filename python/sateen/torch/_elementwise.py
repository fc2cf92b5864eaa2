"""The one table of ATen operations that an epilogue can take."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node

import sateen as st
from sateen._expr import as_expr
from sateen.torch._nodes import FLOATS, RESHAPES, arguments_of, aten, source, type_name, value


class Operation(NamedTuple):
    """An ATen node as a call of an epilogue function."""

    name: str  # as the report shows it; empty where no value changes
    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # nodes and constants


def identity(x: Any) -> Any:
    return x


def _scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else as_expr(x) * factor


def _clamp(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else st.maximum(x, low)
    return x if high is None else st.minimum(x, high)


# Each function takes the operator's arguments in the order of its schema, defaults filled in.
_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    aten.add: lambda x, other, alpha: x + _scaled(other, alpha),
    aten.sub: lambda x, other, alpha: x - _scaled(other, alpha),
    aten.rsub: lambda x, other, alpha: other - _scaled(x, alpha),
    aten.mul: operator.mul,
    aten.div: operator.truediv,
    aten.pow: operator.pow,
    aten.neg: operator.neg,
    aten.reciprocal: lambda x: 1.0 / x,
    aten.abs: abs,
    aten.minimum: st.minimum,
    aten.maximum: st.maximum,
    aten.clamp: _clamp,
    aten.clamp_min: st.maximum,
    aten.clamp_max: st.minimum,
    aten.hardtanh: _clamp,
    aten.where: st.where,
    aten.masked_fill: lambda x, mask, fill: st.where(mask, fill, x),
    aten.relu: st.relu,
    aten.leaky_relu: st.leaky_relu,
    aten.gelu: lambda x, approximate: st.gelu(x, approximate=approximate),
    aten.silu: st.silu,
    aten.sigmoid: st.sigmoid,
    aten.tanh: st.tanh,
    aten.hardswish: st.hardswish,
    aten.exp: st.exp,
    aten.log: st.log,
    aten.sqrt: st.sqrt,
    aten.rsqrt: st.rsqrt,
}
# Equality is absent: it would see the unrounded value, and so give another answer than PyTorch.
_COMPARISONS: dict[Any, Callable[..., Any]] = {
    aten.lt: operator.lt,
    aten.le: operator.le,
    aten.gt: operator.gt,
    aten.ge: operator.ge,
}
# Dropout in inference is traced as a clone.
_COPIES = (aten.clone.default, aten.alias.default, *RESHAPES)
# Arguments that are taken only at these values.
_NEUTRAL = {"rounding_mode": None}


def translate(node: Node) -> Operation | None:
    """None if no epilogue computes the same as `node`."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return None
    if node.target in _COPIES:
        return Operation("", identity, (source(node),))
    if node.target is aten._to_copy.default:
        result = value(node)
        if result.dtype not in FLOATS or result.is_sparse or node.kwargs.get("pin_memory"):
            return None
        return Operation(f"to {type_name(result.dtype)}", identity, (source(node),))

    packet = node.target.overloadpacket
    is_float = getattr(value(node), "dtype", None) in FLOATS
    function = (_ARITHMETIC if is_float else _COMPARISONS).get(packet)
    if function is None:
        return None
    arguments = []
    for name, given in arguments_of(node).items():
        if name not in _NEUTRAL:
            arguments.append(given)
        elif given != _NEUTRAL[name]:
            return None
    return Operation(packet.__name__, function, tuple(arguments))
