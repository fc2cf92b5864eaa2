"""Arithmetic on quantised values.

The engine stores codes as uint8, and computes with them *centred*: as float32 numbers in the range
of a signed code. So a uint8 of 0 is -128, and its zero point moves with it.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from sateen._engine.description import Value
from sateen._onnx.node import Node
from sateen._onnx.tensor import CodeType, Deferred, Scaling, Tensor, UnsupportedError

_LARGEST_FP8, _FP8_NAN = 448.0, 127.0
_LEAST_FP8 = 2.0**-9


def type_of(tensor: Tensor) -> CodeType:
    if tensor.is_guess:
        raise UnsupportedError("with an input of unknown rank")
    if tensor.code_type is None:
        raise UnsupportedError(f"with the type {tensor.dtype}")
    return tensor.code_type


def floats(node: Node, tensor: Tensor) -> Value:
    """As float32 whatever the engine's type, in which a scale would be another."""
    return node.emit("cast", tensor.emit(node.graph, "float32"), dtype="float32")


def centred(node: Node, tensor: Tensor) -> Value:
    if tensor.code_type is None:
        return floats(node, tensor)
    if tensor.deferred and tensor.deferred.centred:
        return tensor.deferred.centred()
    return decoded(node, tensor.emit(node.graph, "float32"), tensor.code_type)


def centred_zero(node: Node, zero_point: Tensor | None, kind: CodeType | None) -> Value | float:
    """A number if it is the same everywhere."""
    fixed = fixed_zero(zero_point, kind)
    return centred(node, zero_point) if zero_point and fixed is None else fixed or 0.0


def fixed_zero(zero_point: Tensor | None, kind: CodeType | None) -> float | None:
    offset = kind.offset if kind else 0
    if zero_point is None:
        return float(-offset)
    if zero_point.array is None or zero_point.array.size == 0:
        return None
    values = zero_point.array.astype(np.float32)
    return float(values.max()) - offset if values.min() == values.max() else None


def decoded(node: Node, stored: Value, kind: CodeType) -> Value:
    """From bytes to centred codes."""
    if kind.format == "fp8":
        return _decoded_fp8(node, stored)
    half = 2 ** (kind.bits - 1)
    unsigned = stored if kind.offset else node.emit("bitwise_xor", stored, half)
    return node.emit("subtract", node.emit("cast", unsigned, dtype="float32"), float(half))


def encoded(node: Node, codes: Value, kind: CodeType) -> Value:
    """From centred codes to bytes."""
    if kind.format == "fp8":
        return _encoded_fp8(node, codes)
    half = 2 ** (kind.bits - 1)
    unsigned = node.emit("cast", node.emit("add", codes, float(half)), dtype="uint8")
    return unsigned if kind.offset else node.emit("bitwise_xor", unsigned, half)


def rounded(node: Node, quotient: Value, zero: Value | float, kind: CodeType) -> Value:
    """The centred code for x / scale. An integer is rounded before its zero point is added."""
    if kind.format == "fp8":
        x = _clamped(node, node.emit("add", quotient, zero), -_LARGEST_FP8, _LARGEST_FP8)
        step = _fp8_step(node, _fp8_binade(node, x))
        return node.emit("multiply", node.emit("round", node.emit("divide", x, step)), step)
    half = 2.0 ** (kind.bits - 1)
    return _clamped(node, node.emit("add", node.emit("round", quotient), zero), -half, half - 1)


def result(
    node: Node, codes: Callable[[], Value], kind: CodeType, quantizes: Scaling | None = None
) -> Deferred:
    """Centred codes, which become bytes only for a reader that needs those."""
    return Deferred(node.later(lambda: encoded(node, codes(), kind)), codes, quantizes)


def _clamped(node: Node, x: Value, least: float, largest: float) -> Value:
    return node.emit("minimum", node.emit("maximum", x, least), largest)


def spread(node: Node, table: Value | float, scaling: Scaling, x: Value) -> Value | float:
    """Scales or zero points, so that they broadcast to x."""
    if not isinstance(table, Value):
        return table
    if scaling.axis is None:
        return node.emit("reshape", table, shape=[])
    if not scaling.block:
        return node.emit("reshape", table, shape=[-1] + [1] * (-1 - scaling.axis))
    return repeated(node, table, scaling.axis, scaling.block, node.size(x, scaling.axis))


def repeated(node: Node, table: Value, axis: int, times: int, length: Value | int) -> Value:
    places = node.emit("range", start=0, end=length, dtype="int64")
    return node.emit("index", table, node.emit("divide", places, times), axis=axis)


def _fp8_binade(node: Node, x: Value) -> Value:
    """From 0, for magnitudes below 2**-5. Beside a power of two, either neighbour's will do."""
    steps = node.emit("maximum", node.emit("multiply", node.emit("abs", x), 64.0), 1.0)
    binade = node.emit("floor", node.emit("divide", node.emit("log", steps), math.log(2)))
    return node.emit("maximum", binade, 0.0)


def _fp8_step(node: Node, binade: Value) -> Value:
    power = node.emit("round", node.emit("exp", node.emit("multiply", binade, math.log(2))))
    return node.emit("multiply", power, _LEAST_FP8)


def _decoded_fp8(node: Node, stored: Value) -> Value:
    rest = node.emit("cast", node.emit("bitwise_and", stored, 127), dtype="float32")
    exponent = node.emit("floor", node.emit("divide", rest, 8.0))
    binade = node.emit("maximum", node.emit("subtract", exponent, 1.0), 0.0)
    steps = node.emit("subtract", rest, node.emit("multiply", binade, 8.0))
    size = node.emit("multiply", steps, _fp8_step(node, binade))
    size = node.emit("where", node.emit("equal", rest, _FP8_NAN), math.nan, size)
    return node.emit("where", node.emit("less", stored, 128), size, node.emit("negative", size))


def _encoded_fp8(node: Node, x: Value) -> Value:
    binade = _fp8_binade(node, x)
    steps = node.emit("divide", node.emit("abs", x), _fp8_step(node, binade))
    rest = node.emit("add", steps, node.emit("multiply", binade, 8.0))
    code = node.emit("where", node.emit("less", x, 0.0), node.emit("add", rest, 128.0), rest)
    code = node.emit("where", node.emit("equal", x, x), code, _FP8_NAN)
    return node.emit("cast", code, dtype="uint8")
