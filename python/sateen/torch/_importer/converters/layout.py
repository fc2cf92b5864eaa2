"""Views, and operators that only move elements."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from sateen._engine.description import Value
from sateen.torch._importer.call import Call, Converter
from sateen.torch._importer.operands import Operand, UnsupportedError
from sateen.torch._private import always

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _reshape(call: Call, x: Operand, *_: Any) -> Value:
    return call.reshape(x)


def _expand(call: Call, x: Operand, *_: Any) -> Value:
    return call.node("expand", x, shape=call.shape)


def _permute(call: Call, x: Operand, axes: Sequence[int]) -> Value:
    return call.node("permute", x, axes=[axis % x.rank for axis in axes])


def _transpose(call: Call, x: Operand, first: int = -2, second: int = -1) -> Value:
    if x.rank < 2:
        return x.value
    axes = list(range(x.rank))
    axes[first], axes[second] = axes[second], axes[first]
    return _permute(call, x, axes)


def _is_whole(x: Operand, axis: int, start: Any, end: Any, step: Any) -> bool:
    reaches_end = end is None or always(end == sys.maxsize) or always(end >= x.shape[axis])
    return (start is None or always(start == 0)) and reaches_end and always(step == 1)


def _limits(start: Any, end: Any) -> tuple[Any, Any]:
    return 0 if start is None else start, sys.maxsize if end is None else end


def _slice(call: Call, x: Operand, axis: int, start: Any, end: Any, step: Any = 1) -> Value:
    if _is_whole(x, axis, start, end, step):
        return x.value
    start, end = _limits(start, end)
    return call.node("slice", x, starts=[start], ends=[end], axes=[axis], steps=[step])


def _slice_scatter(
    call: Call, x: Operand, values: Operand, axis: int, start: Any, end: Any, step: Any
) -> Value:
    if _is_whole(x, axis, start, end, step):
        return call.cast(values)
    start, end = _limits(start, end)
    return call.node("slice_put", x, call.cast(values), axis=axis, start=start, end=end, step=step)


def _from_start(x: Operand, axis: int, place: Any) -> Any:
    if always(place >= 0):
        return place
    return place + x.shape[axis] if always(place < 0) else place % x.shape[axis]


def _narrow(call: Call, x: Operand, axis: int, start: Any, length: Any) -> Value:
    start = _from_start(x, axis, start)
    return _slice(call, x, axis, start, start + length)


def _select(call: Call, x: Operand, axis: int, place: Any) -> Value:
    return call.reshape(_narrow(call, x, axis, place, 1))


def _select_scatter(call: Call, x: Operand, values: Operand, axis: int, place: Any) -> Value:
    start = _from_start(x, axis, place)
    row = call.node("unsqueeze", call.cast(values), axes=[axis])
    return call.node("slice_put", x, row, axis=axis, start=start, end=start + 1)


def _split(call: Call, x: Operand, _: Any, axis: int) -> list[Value]:
    parts, start = [], 0
    for result in call.results:
        parts.append(_slice(call, x, axis, start, start + result.shape[axis]))
        start += result.shape[axis]
    return parts


def _unbind(call: Call, x: Operand, axis: int) -> list[Value]:
    return [_select(call, x, axis, place) for place in range(len(call.results))]


def _concatenate(call: Call, parts: Sequence[Operand], axis: int) -> Value:
    # PyTorch skips an empty vector among tensors of any rank.
    kept = (call.cast(x) for x in parts if x.rank == len(call.shape))
    return call.node("concat", *kept, axis=axis)


def _stack(call: Call, parts: Sequence[Operand], axis: int) -> Value:
    rows = (call.node("unsqueeze", call.cast(x), axes=[axis]) for x in parts)
    return call.node("concat", *rows, axis=axis)


def _repeat(call: Call, x: Operand, repeats: Sequence[Any]) -> Value:
    shape = [1] * (len(repeats) - x.rank) + x.shape
    return call.node("tile", call.reshape(x, shape), repeats=repeats)


def _repeat_each(call: Call, x: Operand, repeats: Any, axis: int | None, *_: Any) -> Value:
    after = x.rank if axis is None else axis % x.rank + 1
    shape = [*x.shape[:after], repeats, *x.shape[after:]]
    return call.reshape(call.node("expand", call.node("unsqueeze", x, axes=[after]), shape=shape))


def _flip(call: Call, x: Operand, axes: Sequence[int]) -> Value:
    if not axes or not x.rank:
        return x.value
    back, ends = [-1] * len(axes), [-sys.maxsize] * len(axes)
    return call.node("slice", x, starts=back, ends=ends, axes=axes, steps=back)


def _roll(call: Call, x: Operand, shifts: Sequence[Any], axes: Sequence[int]) -> Value:
    if axes:
        return call.node("roll", x, axes=axes, shifts=shifts)
    return call.reshape(call.node("roll", call.reshape(x, [-1]), axes=[0], shifts=shifts))


def _pad(call: Call, x: Operand, pads: Sequence[Any], mode: str, content: Any = None) -> Value:
    """PyTorch lists pairs, from the last axis."""
    axes = [x.rank - 1 - each for each in range(len(pads) // 2)]
    filler = None if content is None or mode != "constant" else call.cast(content)
    pads = [*pads[::2], *pads[1::2]]
    return call.node("pad", x, filler, pads=pads, axes=axes, mode=_PAD_MODES[mode])


def _triangle(upper: bool, call: Call, x: Operand, diagonal: Any) -> Value:
    return call.node("triangle", x, upper=upper, diagonal=diagonal)


def _positions(call: Call, start: Any, shape: Sequence[Any], strides: Sequence[Any]) -> Value:
    total = call.cast(start, torch.int64)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        steps = call.node("range", start=0, end=size, dtype=torch.int64)
        column = call.reshape(steps, [size, *[1] * (len(shape) - 1 - axis)])
        total = call.node(
            "add", total, call.node("multiply", column, call.cast(stride, torch.int64))
        )
    return total


def _as_strided(call: Call, x: Operand, shape: Any, strides: Any, offset: Any) -> Value:
    """Reads memory as PyTorch would have laid it out."""
    base = x.base or x
    order = _memory_order(base.traced)
    memory = call.reshape(_permute(call, base, order), [-1])
    offset = x.traced.storage_offset() if offset is None else offset
    start = offset - base.traced.storage_offset()
    length = base.traced.numel()
    last = start + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if always(start < 0) or always(last >= length):
        raise UnsupportedError("that reads outside an input or a weight")
    return call.node("index", memory, _positions(call, start, shape, strides))


def _memory_order(traced: torch.Tensor) -> list[int]:
    """The axes from the outermost."""
    rest = [axis for axis in range(traced.ndim) if not always(traced.shape[axis] == 1)]
    order = [axis for axis in range(traced.ndim) if axis not in rest]
    stride: Any = 1
    while rest:
        axis = next((each for each in rest if always(traced.stride(each) == stride)), None)
        if axis is None:
            raise UnsupportedError("of a tensor with gaps")
        rest.remove(axis)
        order.insert(0, axis)
        stride *= traced.shape[axis]
    return order


def _unfold(call: Call, x: Operand, axis: int, size: int, step: int) -> Value:
    if not x.rank:
        return call.reshape(x)
    axis %= x.rank
    places = _positions(call, 0, [call.shape[axis], size], [step, 1])
    axes = [*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1]
    return call.node("permute", call.node("index", x, places, axis=axis), axes=axes)


def _diagonal(call: Call, x: Operand, offset: int, first: int, second: int) -> Value:
    pair = [first % x.rank, second % x.rank]
    moved = _permute(call, x, [*(axis for axis in range(x.rank) if axis not in pair), *pair])
    places = (_positions(call, max(at, 0), call.shape[-1:], [1]) for at in (-offset, offset))
    return call.node("index", moved, *places, axis=x.rank - 2)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("view.default", "_unsafe_view", "reshape", "view_as", "reshape_as"), _reshape),
    **dict.fromkeys(("flatten", "unflatten", "ravel", "squeeze", "unsqueeze"), _reshape),
    **dict.fromkeys(("expand", "expand_as", "broadcast_to"), _expand),
    **dict.fromkeys(("transpose", "swapaxes", "swapdims", "t", "mT"), _transpose),
    **dict.fromkeys(("split", "split_with_sizes", "chunk", "unsafe_split"), _split),
    **dict.fromkeys(("cat", "concat", "concatenate"), _concatenate),
    **{f"reflection_pad{n}d": partial(_pad, mode="reflect") for n in (1, 2, 3)},
    **{f"replication_pad{n}d": partial(_pad, mode="replicate") for n in (1, 2, 3)},
    "permute": _permute,
    "numpy_T": lambda call, x: call.node("permute", x),
    "slice": _slice,
    "slice_scatter": _slice_scatter,
    "narrow.default": _narrow,
    "select": _select,
    "select_scatter": _select_scatter,
    "unbind": _unbind,
    "stack": _stack,
    "repeat": _repeat,
    "repeat_interleave.self_int": _repeat_each,
    "flip": _flip,
    "roll": _roll,
    "pad": _pad,
    "constant_pad_nd": lambda call, x, pads, content: _pad(call, x, pads, "constant", content),
    "triu": partial(_triangle, True),
    "tril": partial(_triangle, False),
    "as_strided": _as_strided,
    "unfold": _unfold,
    "diagonal": _diagonal,
}
# The engine has no aliases, so `view_copy` is `view`, and so on.
CONVERTERS |= {
    f"{name}_copy{dot}{overload}": converter
    for key, converter in CONVERTERS.items()
    for name, dot, overload in [key.partition(".")]
}
