"""Convolutions, pooling and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from sateen._engine.description import Value
from sateen.torch._importer.call import Call, Converter
from sateen.torch._importer.converters.layers import factors
from sateen.torch._importer.operands import Operand, UnsupportedError, type_name

_Numbers = Sequence[int]


def _each(numbers: int | _Numbers, count: int) -> list[int]:
    """One number may stand for all spatial axes."""
    listed = [numbers] if isinstance(numbers, int) else list(numbers)
    return listed * count if len(listed) == 1 else listed


def _window(count: int, strides: _Numbers, pads: str | _Numbers, dilations: _Numbers) -> Any:
    window: dict[str, Any] = {
        "strides": _each(strides, count),
        "dilations": _each(dilations, count),
    }
    if pads == "same":
        return window | {"same": "upper"}
    return window if isinstance(pads, str) else window | {"pads": _each(pads, count) * 2}


def _batched(call: Call, op: str, count: int, x: Any, *rest: Value | None, **window: Any) -> Value:
    """PyTorch also takes one image without a batch axis."""
    if len(call.shape) == count + 2:
        return call.node(op, x, *rest, **window)
    return call.reshape(call.node(op, call.node("unsqueeze", x, axes=[0]), *rest, **window))


def _convolution(
    call: Call,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    strides: _Numbers,
    pads: str | _Numbers,
    dilations: _Numbers,
    transposed: bool,
    output_pads: _Numbers,
    groups: int,
) -> Value:
    count = weight.rank - 2
    if count > 2:
        raise UnsupportedError("in 3-D")
    window = _window(count, strides, pads, dilations) | {"groups": groups}
    if transposed:
        window["output_pads"] = _each(output_pads, count)
    op = "conv_transpose" if transposed else "conv"
    return _batched(call, op, count, *factors(call, x, weight, bias), **window)


def _conv(call: Call, *arguments: Any) -> Value:
    x, weight, bias, strides, pads, dilations, groups = arguments
    return _convolution(call, x, weight, bias, strides, pads, dilations, False, [0], groups)


def _conv_transpose(call: Call, *arguments: Any) -> Value:
    x, weight, bias, strides, pads, output_pads, groups, dilations = arguments
    return _convolution(call, x, weight, bias, strides, pads, dilations, True, output_pads, groups)


def _max_pool(count: int, call: Call, x: Operand, *arguments: Any) -> Value:
    sizes, strides, pads, dilations, ceil = arguments
    window = _window(count, strides or sizes, pads, dilations)
    return _batched(call, "max_pool", count, x, sizes=_each(sizes, count), ceil=ceil, **window)


def _average_pool(count: int, call: Call, x: Operand, *arguments: Any) -> Value:
    sizes, strides, pads, ceil, count_pads, *divisor = arguments
    if any(divisor):
        raise UnsupportedError("with divisor_override")
    window = _window(count, strides or sizes, pads, [1]) | {"ceil": ceil, "count_pads": count_pads}
    return _batched(call, "average_pool", count, x, sizes=_each(sizes, count), **window)


def _adaptive_pool(op: str, count: int, call: Call, x: Operand, _: Any) -> Value:
    return call.node(op, x, sizes=call.shape[-count:])


def _resize(call: Call, x: Operand, scales: Sequence[Any], **how: Any) -> Value:
    if not x.dtype.is_floating_point and how["mode"] != "nearest":
        raise UnsupportedError(f"in {type_name(x.dtype)}")
    # One overload has a list of scales, and the other an argument for each.
    listed = scales[0] if isinstance(scales[0], list) else scales
    given = None if any(each is None for each in listed) else listed
    axes = list(range(2, x.rank))
    return call.node("resize", x, axes=axes, sizes=call.shape[2:], scales=given, **how)


def _nearest(
    coordinates: str, rounding: str, call: Call, x: Operand, _: Any, *scales: Any
) -> Value:
    return _resize(call, x, scales, mode="nearest", coordinates=coordinates, rounding=rounding)


def _interpolate(call: Call, x: Operand, _: Any, aligned: bool, *scales: Any, **how: Any) -> Value:
    if aligned and "antialias" in how:
        raise UnsupportedError("with align_corners")
    if aligned:
        return _resize(call, x, [None], coordinates="align_corners", **how)
    return _resize(call, x, scales, coordinates="half_pixel", **how)


CONVERTERS: dict[str, Converter] = {
    "convolution": _convolution,
    **{f"conv{n}d": _conv for n in (1, 2, 3)},
    **{f"conv_transpose{n}d": _conv_transpose for n in (1, 2, 3)},
    **{f"max_pool{n}d": partial(_max_pool, n) for n in (1, 2)},
    **{f"max_pool{n}d_with_indices": partial(_max_pool, n) for n in (1, 2)},
    **{f"avg_pool{n}d": partial(_average_pool, n) for n in (1, 2)},
    **{
        f"adaptive_avg_pool{n}d": partial(_adaptive_pool, "adaptive_average_pool", n)
        for n in (1, 2, 3)
    },
    "_adaptive_avg_pool2d": partial(_adaptive_pool, "adaptive_average_pool", 2),
    **{
        f"adaptive_max_pool{n}d": partial(_adaptive_pool, "adaptive_max_pool", n) for n in (1, 2, 3)
    },
    **{f"upsample_nearest{n}d": partial(_nearest, "asymmetric", "floor") for n in (1, 2, 3)},
    **{
        f"_upsample_nearest_exact{n}d": partial(_nearest, "half_pixel", "round_prefer_ceil")
        for n in (1, 2, 3)
    },
    **dict.fromkeys(
        ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"),
        partial(_interpolate, mode="linear"),
    ),
    "upsample_bicubic2d": partial(_interpolate, mode="cubic"),
    "_upsample_bilinear2d_aa": partial(_interpolate, mode="linear", antialias=True),
    "_upsample_bicubic2d_aa": partial(_interpolate, mode="cubic", antialias=True, cubic_a=-0.5),
}
