"""Sums, extremes, norms of vectors and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from sateen._engine.description import Value
from sateen.torch._importer.call import Call, Converter
from sateen.torch._importer.operands import Operand

_Axes = int | Sequence[int] | None


def _axes(x: Operand, axes: _Axes) -> list[int]:
    """To PyTorch an empty list is all, and a tensor without axes has the axis 0."""
    listed = [axes] if isinstance(axes, int) else axes
    return [axis % x.rank for axis in listed] if listed and x.rank else list(range(x.rank))


def _reduce(
    op: str, call: Call, x: Operand, axes: _Axes = None, keep: bool = False, *_: Any
) -> Value:
    return call.node(op, call.operand(x), axes=_axes(x, axes), keep=keep, dtype=call.dtype)


def _reduce_all(op: str, call: Call, x: Operand, *_: Any) -> Value:
    return _reduce(op, call, x)


def _truth(op: str, call: Call, x: Operand, axes: _Axes = None, keep: bool = False) -> Value:
    listed = [] if axes == [] else _axes(x, axes)
    found = call.node(op, call.cast(x, torch.bool), axes=listed, keep=keep)
    return found if call.dtype == torch.bool else call.node("cast", found, dtype=call.dtype)


def _place(op: str, call: Call, x: Operand, axis: int | None, keep: bool) -> Value:
    if axis is None or not x.rank:
        return call.reshape(call.node(op, call.reshape(x, [-1]), axis=0))
    return call.node(op, x, axis=axis, keep=keep)


def _extreme(which: str, call: Call, x: Operand, axis: int, keep: bool) -> list[Value]:
    return [_reduce(f"a{which}", call, x, axis, keep), _place(f"arg{which}", call, x, axis, keep)]


def _along(op: str, call: Call, x: Operand, axis: int, *_: Any) -> Value:
    if not x.rank:
        return call.reshape(call.node(op, call.reshape(call.cast(x), [1]), axis=0))
    return call.node(op, call.cast(x), axis=axis)


def _safe_softmax(call: Call, x: Operand, axis: int, *_: Any) -> Value:
    largest = call.node("amax", x, axes=[axis], keep=True)
    hidden = call.node("equal", largest, call.cast(-math.inf))
    return call.node("where", hidden, call.cast(0), _along("softmax", call, x, axis))


def moments(call: Call, x: Operand, axes: list[int], correction: Any = 0) -> tuple[Value, Value]:
    """The variance and the mean, in float32 and with the reduced axes kept."""
    mean = call.node("mean", x, axes=axes, keep=True, dtype=torch.float32)
    centred = call.wide("subtract", x, mean)
    squares = call.wide("multiply", centred, centred)
    if correction == 0:
        return call.node("mean", squares, axes=axes, keep=True), mean
    count = call.wide("subtract", math.prod(x.shape[axis] for axis in axes), correction)
    total = call.node("sum", squares, axes=axes, keep=True)
    return call.wide("divide", total, call.wide("maximum", count, 0)), mean


def _spread(root: bool, call: Call, x: Operand, axes: _Axes, correction: Any, _: bool) -> Any:
    """`correction` may also be the older `unbiased`."""
    variance, mean = moments(call, x, _axes(x, axes), 1 if correction is None else correction)
    both = call.wide("sqrt", variance) if root else variance, mean
    results = [call.reshape(call.node("cast", each, dtype=call.dtype)) for each in both]
    return results if len(call.results) == 2 else results[0]


def _vector_norm(call: Call, x: Operand, order: float, axes: _Axes, keep: bool, *_: Any) -> Value:
    reduce = partial(call.node, axes=_axes(x, axes), keep=keep)
    if math.isinf(order):
        return reduce("amax" if order > 0 else "amin", call.node("abs", x, dtype=call.dtype))
    if order == 0:
        nonzero = call.node("cast", call.cast(x, torch.bool), dtype=torch.float32)
        return reduce("sum", nonzero, dtype=call.dtype)
    if order == 1:
        return reduce("sum", call.wide("abs", x), dtype=call.dtype)
    if order == 2:
        return call.node("sqrt", reduce("sum", call.wide("multiply", x, x)), dtype=call.dtype)
    total = reduce("sum", call.wide("power", call.wide("abs", x), order))
    return call.node("power", total, call.operand(1 / order), dtype=call.dtype)


CONVERTERS: dict[str, Converter] = {
    "sum.default": partial(_reduce_all, "sum"),
    "sum.dim_IntList": partial(_reduce, "sum"),
    "mean.default": partial(_reduce_all, "mean"),
    "mean.dim": partial(_reduce, "mean"),
    "prod.default": partial(_reduce_all, "product"),
    "prod.dim_int": partial(_reduce, "product"),
    "amax": partial(_reduce, "amax"),
    "amin": partial(_reduce, "amin"),
    "max.default": partial(_reduce_all, "amax"),
    "min.default": partial(_reduce_all, "amin"),
    "max.dim": partial(_extreme, "max"),
    "min.dim": partial(_extreme, "min"),
    "argmax": partial(_place, "argmax"),
    "argmin": partial(_place, "argmin"),
    "any": partial(_truth, "amax"),
    "all": partial(_truth, "amin"),
    "cumsum": partial(_along, "cumsum"),
    **dict.fromkeys(("softmax", "_softmax"), partial(_along, "softmax")),
    **dict.fromkeys(("log_softmax", "_log_softmax"), partial(_along, "log_softmax")),
    "_safe_softmax": _safe_softmax,
    **{
        f"{name}.{overload}": partial(_spread, name.startswith("std"))
        for name in ("var", "var_mean", "std", "std_mean")
        for overload in ("correction", "dim")
    },
    "linalg_vector_norm": _vector_norm,
}
