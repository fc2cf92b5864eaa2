"""From floats to codes, and back."""

from __future__ import annotations

import onnx

from sateen._engine.description import Value
from sateen._onnx import codes
from sateen._onnx.node import Converter, Node
from sateen._onnx.tensor import (
    CODE_TYPES,
    FLOATS,
    Deferred,
    InvalidError,
    Scaling,
    Tensor,
    UnsupportedError,
    type_name,
)

_UINT8 = CODE_TYPES[onnx.TensorProto.UINT8]


def _scaling(node: Node) -> Scaling:
    x, scale, zero_point = node.tensor(0), node.tensor(1), node.optional_tensor(2)
    node.dtype(1)  # refuses a scale of 8 bits
    axis, block, sizes = node.attribute("axis", 1), node.attribute("block_size", 0), node.shape(1)
    if all(size == 1 for size in sizes) and not (block and sizes):
        _check_shape(zero_point, [])
        return Scaling(x, scale, zero_point)
    shape = node.shape()
    axis = 0 if len(shape) == 1 else axis
    if not -len(shape) <= axis < len(shape) or block < 0:
        raise InvalidError(f"axis={axis} and block_size={block} do not fit {x.name}")
    length = shape[axis]
    wanted = [length]
    if block:
        wanted = list(shape)
        wanted[axis] = length and -(-length // block)
    _check_shape(scale, wanted)
    _check_shape(zero_point, wanted)
    return Scaling(x, scale, zero_point, axis % len(shape) - len(shape), block)


def _check_shape(table: Tensor | None, wanted: list[int | None]) -> None:
    if table is None or (shape := table.shape) is None:
        return
    if not wanted:
        fits = all(size in (1, None) for size in shape)
    else:
        pairs = zip(shape, wanted, strict=False)
        fits = len(shape) == len(wanted) and all(
            None in pair or len({*pair}) == 1 for pair in pairs
        )
    if not fits:
        raise InvalidError(f"{table.name} has shape {shape}, and must have {wanted}")


def _quantize(node: Node) -> Deferred:
    to = node.attribute("output_dtype") or onnx.TensorProto.UINT8
    if node.has(2) and not node.tensor(2).is_guess:
        to = node.tensor(2).type.tensor_type.elem_type
    if (kind := CODE_TYPES.get(to)) is None:
        raise UnsupportedError(f"with the type {type_name(to)}")
    if kind.format == "fp8":
        node.choice("saturate", 1)
    node.ignore("saturate")
    # As in ONNX Runtime, 16-bit operands are divided in float32 unless the node says otherwise.
    precision = type_name(node.attribute("precision") or onnx.TensorProto.FLOAT)
    if precision not in FLOATS:
        raise UnsupportedError(f"with the type {precision}")
    scaling, x = _scaling(node), node[0]

    def make() -> Value:
        scale = codes.spread(node, codes.floats(node, scaling.scale), scaling, x)
        zero = codes.spread(node, codes.centred_zero(node, scaling.zero_point, kind), scaling, x)
        operands = (node.emit("cast", each, dtype=precision) for each in (x, scale))
        quotient = node.emit("cast", node.emit("divide", *operands), dtype="float32")
        return codes.rounded(node, quotient, zero, kind)

    is_plain = precision == "float32" and node.dtype() in FLOATS
    return codes.result(node, node.later(make), kind, scaling if is_plain else None)


def _dequantize(node: Node) -> Deferred:
    given = node.attribute("output_dtype")
    scaling = _scaling(node)
    dtype = node.engine_type(given) if given else node.dtype(1)

    def make() -> Value:
        x = codes.centred(node, scaling.x)
        zero = codes.centred_zero(node, scaling.zero_point, scaling.x.code_type)
        elements = node.emit("subtract", x, codes.spread(node, zero, scaling, x))
        scale = codes.spread(node, codes.floats(node, scaling.scale), scaling, x)
        return node.emit("cast", node.emit("multiply", elements, scale), dtype=dtype)

    return Deferred(node.later(make), dequantizes=scaling)


def _dynamic_quantize(node: Node) -> list[Deferred]:
    x = node[0]
    least = node.emit("minimum", node.emit("amin", x), 0.0, dtype="float32")
    largest = node.emit("maximum", node.emit("amax", x), 0.0, dtype="float32")
    span = node.emit("subtract", largest, least)
    scale = node.emit("where", node.emit("equal", span, 0.0), 1.0, node.emit("divide", span, 255.0))
    below = node.emit("negative", node.emit("divide", least, scale))
    zero = codes.rounded(node, below, -128.0, _UINT8)
    centred = codes.rounded(node, node.emit("divide", x, scale, dtype="float32"), zero, _UINT8)
    return [
        codes.result(node, lambda: centred, _UINT8),
        Deferred(lambda: scale, is_wide=True),
        codes.result(node, lambda: zero, _UINT8),
    ]


CONVERTERS: dict[str, Converter] = {
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "QuantizeLinear": _quantize,
}
