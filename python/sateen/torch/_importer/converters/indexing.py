"""Reads and writes at places that a tensor gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from sateen._engine.description import Value
from sateen.torch._importer.call import Call, Converter
from sateen.torch._importer.operands import Operand, UnsupportedError
from sateen.torch._private import always

_Indices = Sequence[Operand | None]


def _is_mask(index: Operand) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _given(indices: _Indices) -> tuple[list[int], list[Operand]]:
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    return axes, [index for index in indices if index is not None]


def _order(x: Operand, axes: list[int]) -> list[int] | None:
    """Indexed axes go to the front, unless they are neighbours."""
    if axes[-1] - axes[0] == len(axes) - 1:
        return None
    return [*axes, *(axis for axis in range(x.rank) if axis not in axes)]


def _index(call: Call, x: Operand, indices: _Indices) -> Value:
    axes, given = _given(indices)
    if any(map(_is_mask, given)):
        raise UnsupportedError("with a mask")
    if order := _order(x, axes):
        return call.node("index", call.node("permute", x, axes=order), *given)
    return call.node("index", x, *given, axis=axes[0])


def _index_put(call: Call, x: Operand, indices: _Indices, values: Operand, adds: bool) -> Value:
    axes, given = _given(indices)
    if any(map(_is_mask, given)):
        return _masked_put(call, x, axes[0], given, values, adds)
    if adds:
        raise UnsupportedError("that accumulates")
    if order := _order(x, axes):
        put = call.node("index_put", call.node("permute", x, axes=order), call.cast(values), *given)
        return call.node("permute", put, axes=[order.index(axis) for axis in range(x.rank)])
    return call.node("index_put", x, call.cast(values), *given, axis=axes[0])


def _masked_put(
    call: Call, x: Operand, axis: int, given: list[Operand], values: Operand, adds: bool
) -> Value:
    mask = given[0]
    after = x.rank - axis - mask.rank
    leading = values.shape[: max(values.rank - after, 0)]
    if len(given) > 1 or not all(always(size == 1) for size in leading):
        raise UnsupportedError("with a mask and a value for each place")
    where = call.reshape(call.cast(mask, torch.bool), [*mask.shape, *[1] * after])
    content = call.reshape(call.cast(values), values.shape[len(leading) :])
    return call.node("where", where, call.node("add", x, content) if adds else content, x)


def _index_select(call: Call, x: Operand, axis: int, index: Operand) -> Value:
    return call.node("index", x, call.reshape(index, [-1]), axis=axis, from_end=False)


def _index_copy(call: Call, x: Operand, axis: int, index: Operand, values: Any) -> Value:
    """Only `index_fill`, whose value has no axes, takes negative indices."""
    places, fills = call.reshape(index, [-1]), getattr(values, "rank", 0) == 0
    return call.node("index_put", x, call.cast(values), places, axis=axis, from_end=fills)


def _scatter(call: Call, x: Operand, axis: int, index: Operand, values: Any) -> Value:
    if isinstance(values, Operand):  # which may be larger than the index
        content = call.node("slice", values, starts=[0] * index.rank, ends=index.shape)
    else:
        content = call.node("expand", call.cast(values), shape=index.shape)
    return call.node("scatter", x, content, index, axis=axis, from_end=False)


CONVERTERS: dict[str, Converter] = {
    "embedding": lambda call, table, index, *_: call.node("index", table, index, from_end=False),
    "index.Tensor": _index,
    "_unsafe_index": _index,
    "take": lambda call, x, index: call.node("index", call.reshape(x, [-1]), index),
    "index_put": _index_put,
    "index_select": _index_select,
    "index_copy": _index_copy,
    "index_fill": _index_copy,
    "gather": lambda call, x, axis, index, _: call.node(
        "gather", x, index, axis=axis, from_end=False
    ),
    "scatter.src": _scatter,
    "scatter.value": _scatter,
}
