"""Arithmetic, comparisons and activations, with PyTorch's promotion of types."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from sateen._engine.description import Value
from sateen.torch._importer.call import Call, Converter, common_type
from sateen.torch._importer.operands import Operand

_ON_BOOLEANS = {
    "add": "logical_or",
    "maximum": "logical_or",
    "multiply": "logical_and",
    "minimum": "logical_and",
}


def _unary(op: str, call: Call, x: Operand) -> Value:
    return call.node(op, x, dtype=call.dtype)


def _rounding(op: str, call: Call, x: Operand) -> Value:
    return call.node(op, x) if x.dtype.is_floating_point else x.value


def _working_type(call: Call, a: Any, b: Any) -> torch.dtype:
    """Differs from the result's for an operator that works in place."""
    common = common_type(a, b)
    return call.dtype if call.dtype.is_floating_point and not common.is_floating_point else common


def _binary(op: str, call: Call, a: Any, b: Any, alpha: Any = 1) -> Value:
    """`alpha` multiplies b."""
    dtype = _working_type(call, a, b)
    left, right = call.operand(a, dtype), call.operand(b, dtype)
    if dtype == torch.bool:
        return call.node(_ON_BOOLEANS.get(op, op), left, right)
    if not (isinstance(alpha, int | float) and alpha == 1):
        wide = torch.float32 if dtype.is_floating_point else dtype
        right = call.node("multiply", right, call.operand(alpha, dtype), dtype=wide)
    if dtype.is_floating_point or dtype == call.dtype:
        return call.node(op, left, right, dtype=call.dtype)
    return call.node("cast", call.node(op, left, right), dtype=call.dtype)


def _divide(call: Call, a: Any, b: Any, rounding: str | None = None) -> Value:
    quotient = _binary("floor_divide" if rounding == "floor" else "divide", call, a, b)
    if rounding == "trunc" and call.dtype.is_floating_point:
        return call.node("trunc", quotient)
    return quotient


def _compare(op: str, call: Call, a: Any, b: Any) -> Value:
    dtype = common_type(a, b)
    return _as_result(call, call.node(op, call.cast(a, dtype), call.cast(b, dtype)))


def _compare_reversed(op: str, call: Call, a: Any, b: Any) -> Value:
    return _compare(op, call, b, a)


def _logical(op: str, call: Call, *inputs: Operand) -> Value:
    return _as_result(call, call.node(op, *(call.cast(x, torch.bool) for x in inputs)))


def _as_result(call: Call, truth: Value) -> Value:
    """An operator that works in place keeps its tensor's type."""
    return truth if call.dtype == torch.bool else call.node("cast", truth, dtype=call.dtype)


def _where(call: Call, condition: Operand, a: Any, b: Any) -> Value:
    return call.node("where", call.cast(condition, torch.bool), call.cast(a), call.cast(b))


def _clamp(call: Call, x: Operand, least: Any = None, most: Any = None) -> Value:
    value = call.cast(x)
    for op, bound in (("maximum", least), ("minimum", most)):
        if bound is not None:
            value = call.node(op, value, call.cast(bound))
    return value


def _gelu(call: Call, x: Operand, approximate: str) -> Value:
    return call.node("gelu_tanh" if approximate == "tanh" else "gelu", x)


def _prelu(call: Call, x: Operand, slopes: Operand) -> Value:
    shape = [-1, *[1] * (x.rank - 2)] if x.rank else []
    return call.node("leaky_relu", x, call.reshape(slopes, shape))


def _is_infinite(op: str, call: Call, x: Operand) -> Value:
    return call.node(op, call.wide("abs", x), call.cast(math.inf, torch.float32))


def _formula(steps: Callable[..., tuple[Any, ...]]) -> Converter:
    """`steps` takes `Call.wide` and the arguments, and gives the last operation and its inputs."""

    def convert(call: Call, *arguments: Any) -> Value:
        op, *inputs = steps(call.wide, *arguments)
        values = (x if isinstance(x, Value) else call.operand(x) for x in inputs)
        return call.node(op, *values, dtype=call.dtype)

    return convert


def _hardsigmoid(f: Any, x: Operand) -> tuple[Any, ...]:
    return "divide", f("minimum", f("maximum", f("add", x, 3), 0), 6), 6


def _both_ways(f: Any, op: str, x: Operand) -> tuple[Value, Value]:
    return f(op, x), f(op, f("negative", x))


def _elu(f: Any, x: Operand, alpha: float, scale: float, input_scale: float) -> tuple[Any, ...]:
    below = f("expm1", f("multiply", f("minimum", x, 0), input_scale))
    return "multiply", f("add", f("relu", x), f("multiply", below, alpha)), scale


def _softplus(call: Call, x: Operand, beta: float, threshold: float) -> Value:
    if beta == 1 and threshold >= 20:  # beyond which float32 cannot tell the two sides apart
        return call.node("softplus", x)
    scaled = call.wide("multiply", x, beta)
    soft = call.wide("divide", call.wide("softplus", scaled), beta)
    return call.node("where", call.node("less", call.operand(threshold), scaled), x, soft)


_SAME_NAMES = (
    *("abs", "sign", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf"),
    *("relu", "silu", "sigmoid", "hardswish", "bitwise_not"),
)
_BINARY = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "pow": "power",
    "max.other": "maximum",
    "min.other": "minimum",
    "true_divide": "divide",
    "__and__": "bitwise_and",
    "__or__": "bitwise_or",
    "__xor__": "bitwise_xor",
    **{name: name for name in ("minimum", "maximum", "floor_divide", "remainder", "fmod")},
    **{name: name for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
}

CONVERTERS: dict[str, Converter] = {
    **{name: partial(_unary, name) for name in _SAME_NAMES},
    **{name: partial(_binary, op) for name, op in _BINARY.items()},
    **{f"{op}.default": partial(_rounding, op) for op in ("floor", "ceil", "trunc", "round")},
    **{f"logical_{op}": partial(_logical, f"logical_{op}") for op in ("and", "or", "xor", "not")},
    "neg": partial(_unary, "negative"),
    "rsub": lambda call, a, b, alpha: _binary("subtract", call, b, a, alpha),
    "square": lambda call, x: _binary("power", call, x, 2),
    "div": _divide,
    "eq": partial(_compare, "equal"),
    "ne": partial(_compare, "not_equal"),
    "lt": partial(_compare, "less"),
    "le": partial(_compare, "less_equal"),
    "gt": partial(_compare_reversed, "less"),
    "ge": partial(_compare_reversed, "less_equal"),
    "isnan": lambda call, x: call.node("not_equal", x, x),
    "isinf": partial(_is_infinite, "equal"),
    "isfinite": partial(_is_infinite, "less"),
    **{f"where.{each}": _where for each in ("self", "Scalar", "ScalarSelf", "ScalarOther")},
    "masked_fill": lambda call, x, mask, content: _where(call, mask, content, x),
    **dict.fromkeys(("clamp", "clip", "clamp_min", "hardtanh"), _clamp),
    "clamp_max": lambda call, x, most: _clamp(call, x, None, most),
    "relu6": lambda call, x: _clamp(call, x, 0, 6),
    "leaky_relu": lambda call, x, slope: call.node("leaky_relu", x, call.operand(slope)),
    "prelu": _prelu,
    "gelu": _gelu,
    "softplus": _softplus,
    "hardsigmoid": _formula(_hardsigmoid),
    "elu": _formula(_elu),
    "mish": _formula(lambda f, x: ("multiply", x, f("tanh", f("softplus", x)))),
    "reciprocal": _formula(lambda f, x: ("divide", 1, x)),
    "log2": _formula(lambda f, x: ("divide", f("log", x), math.log(2))),
    "log10": _formula(lambda f, x: ("divide", f("log", x), math.log(10))),
    "exp2": _formula(lambda f, x: ("power", 2, x)),
    "sinh": _formula(lambda f, x: ("divide", f("subtract", *_both_ways(f, "expm1", x)), 2)),
    "cosh": _formula(lambda f, x: ("divide", f("add", *_both_ways(f, "exp", x)), 2)),
    "tan": _formula(lambda f, x: ("divide", f("sin", x), f("cos", x))),
}
