"""Quantised constants that stay codes: in the products and the lookups that read them.

Every part is an expression of the file's own arrays, which the engine folds once.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sateen._engine.description import Value
from sateen._onnx import codes
from sateen._onnx.node import END, Node
from sateen._onnx.tensor import CodeType, InvalidError, Origin, Scaling, Tensor, unpacked

_LEAST_GROUP = 8


@dataclass(frozen=True)
class Weight:
    """A matrix of [N, K]."""

    kind: CodeType
    depth: int
    """K."""
    stored: Value
    """A byte for each code."""
    scales: Value | float
    """These two broadcast to [N, groups]. The zero points are centred."""
    zero_points: Value | float
    group_size: int | None = None
    by_column: bool = False
    """Whether instead they have one for each of the K columns, in a vector."""


def of_operand(node: Node, summed: int, taps: int = 0) -> Weight | None:
    """The node's second input, if a DequantizeLinear makes it and the kernels can take its place.

    `summed` is its axis of K, from the end. After its two axes come `taps` more, of size 1.
    """
    scaling = node.tensor(1).dequantizes
    shape = _constant_shape(scaling) if scaling else None
    if not scaling or not shape or len(shape) != 2 + taps or math.prod(shape[2:]) != 1:
        return None
    kind = codes.type_of(scaling.x)
    zero_points = codes.centred_zero(node, scaling.zero_point, kind)
    summed = -3 - summed if scaling.transposed else summed
    depth, block = shape[summed], scaling.block
    group_size = _group_size(block, depth) if block else None
    if (kind.format == "fp8" and zero_points != 0) or (
        block and (scaling.axis != summed or not group_size)
    ):
        return None
    check_finite(scaling.scale)
    by_column = not block and scaling.axis == summed

    def matrix(x: Value) -> Value:
        x = node.emit("reshape", x, shape=[0, 0], copy_zeros=True)
        return x if summed + len(shape) == 1 else node.emit("permute", x)

    def table(x: Value | float) -> Value | float:
        if not isinstance(x, Value):
            return x
        if not group_size:
            return node.emit("reshape", x, shape=[-1] if by_column else [-1, 1])
        if group_size >= min(block, depth):
            return matrix(x)
        return codes.repeated(node, matrix(x), 1, block // group_size, -(-depth // group_size))

    stored = matrix(scaling.x.emit(node.graph, node.floats))
    scales = table(codes.floats(node, scaling.scale))
    return Weight(kind, depth, stored, scales, table(zero_points), group_size, by_column)


def check_finite(table: Tensor) -> None:
    if table.array is not None and not np.isfinite(table.array.astype(np.float32)).all():
        raise InvalidError(f"{table.name} holds NaN or an infinity")


def product(node: Node, weight: Weight, tokens: Callable[[Value], Value] = lambda x: x) -> Value:
    """With the node's first input, whose elements `tokens` arranges as [..., K]."""
    scaling, dtype = node.tensor(0).dequantizes, node.dtype()
    if weight.by_column:
        y = _product_by_column(node, tokens(node[0]), weight)
    elif scaling and _multiplies_codes(scaling, weight):
        y = _product_of_codes(node, scaling, weight, tokens)
    else:
        return linear(node, tokens(node[0]), weight)
    return node.emit("cast", y, dtype=dtype)


def sums(node: Node, x: Value, zero: Value | float, weight: Weight) -> Value:
    """(x - zero) times the weight, for centred codes x, which a scale of 1 leaves as they are."""
    bias = None if zero == 0 else node.emit("multiply", row_sums(node, weight), zero)
    return linear(node, x, weight, bias and node.emit("negative", bias), activation_scale=1.0)


def row_sums(node: Node, weight: Weight) -> Value:
    def per_column(table: Value | float) -> Value | float:
        if not (weight.group_size and isinstance(table, Value)):
            return table
        return codes.repeated(node, table, 1, weight.group_size, weight.depth)

    elements = codes.decoded(node, weight.stored, weight.kind)
    elements = node.emit("subtract", elements, per_column(weight.zero_points))
    if weight.group_size:
        return node.emit(
            "sum", node.emit("multiply", elements, per_column(weight.scales)), axes=[1]
        )
    total = node.emit("multiply", node.emit("sum", elements, axes=[1], keep=True), weight.scales)
    return node.emit("reshape", total, shape=[-1])


def linear(
    node: Node,
    x: Value,
    weight: Weight,
    bias: Value | None = None,
    *,
    activation_scale: Value | float | None = None,
    order: Value | None = None,
    packed: Value | None = None,
) -> Value:
    """`packed` is the codes in the kernels' form, if the file has them so."""
    if weight.kind.bits == 4:  # whose bytes would fit a K that is off by one
        fits = node.emit("equal", node.size(x, -1), weight.depth)
        node.emit("require", fits, message=f"the last axis has {weight.depth} elements")
    return node.emit(
        "quantized_linear",
        x,
        packed or _packed(node, weight),
        weight.scales,
        None if weight.zero_points == 0 else weight.zero_points,
        order,
        bias,
        format=weight.kind.format,
        group_size=weight.group_size or weight.depth,
        activations=activation_scale is not None,
        activation_scale=activation_scale,
    )


def rows_of(node: Node, scaling: Scaling, indices: Value) -> Value | None:
    """Some rows of a dequantised matrix in float32, if that is a constant."""
    shape = _constant_shape(scaling)
    if not shape or len(shape) != 2 or scaling.transposed:
        return None
    (count, width), kind = shape, codes.type_of(scaling.x)
    if kind.bits == 4 and width % 2 == 0 and scaling.x.array is not None:
        pairs = node.emit("reshape", scaling.x.packed(node.graph), shape=[count, width // 2])
        stored = unpacked(node.graph, node.emit("index", pairs, indices), width)
    else:
        stored = node.emit("index", scaling.x.emit(node.graph, node.floats), indices)

    def table(x: Value | float) -> Value | float:
        if not isinstance(x, Value) or not (scaling.block or scaling.axis == -2):
            return codes.spread(node, x, scaling, stored)
        if scaling.axis == -1:
            return codes.spread(node, node.emit("index", x, indices), scaling, stored)
        if not scaling.block:
            return node.emit("unsqueeze", node.emit("index", x, indices), axes=[-1])
        block = node.emit("divide", node.emit("remainder", indices, count), scaling.block)
        return node.emit("index", x, block)

    zero = table(codes.centred_zero(node, scaling.zero_point, kind))
    elements = node.emit("subtract", codes.decoded(node, stored, kind), zero)
    return node.emit("multiply", elements, table(codes.floats(node, scaling.scale)))


def _constant_shape(scaling: Scaling) -> list[int] | None:
    """That of the codes, if they have elements and all parts are constant."""
    parts, shape = (scaling.x, scaling.scale, scaling.zero_point), scaling.x.shape
    if any(each and each.origin is not Origin.WEIGHTS for each in parts):
        return None
    if not (scaling.x.code_type and shape and all(shape)):
        return None
    return [size for size in shape if size]


def _group_size(block: int, depth: int) -> int | None:
    """The largest that the kernels take and that lies within a block, if there is one."""
    if block >= depth:
        return depth
    if block % _LEAST_GROUP:
        return None
    return block if depth % block == 0 else block & -block


def _packed(node: Node, weight: Weight) -> Value:
    kind, stored = weight.kind, weight.stored
    if kind.bits == 8:
        return node.emit("bitwise_xor", stored, 128) if kind.offset else stored
    stored = stored if kind.offset else node.emit("bitwise_xor", stored, 8)
    stored = node.emit("pad", stored, pads=[0, weight.depth % 2], axes=[1], mode="constant")
    low, high = (
        node.emit("slice", stored, starts=[first], ends=[END], axes=[1], steps=[2])
        for first in (0, 1)
    )
    return node.emit("add", low, node.emit("multiply", high, 16))


def _product_by_column(node: Node, x: Value, weight: Weight) -> Value:
    """Scales that vary along K move to x."""
    x = node.emit("multiply", x, weight.scales, dtype="float32")
    y = linear(node, x, dataclasses.replace(weight, scales=1.0, zero_points=0.0))
    if weight.zero_points == 0:
        return y
    shift = node.emit("sum", node.emit("multiply", x, weight.zero_points), axes=[-1], keep=True)
    return node.emit("subtract", y, shift)


def _multiplies_codes(scaling: Scaling, weight: Weight) -> bool:
    """Whether x has one scale, and codes to which the kernel for this weight could round."""
    kind = scaling.x.code_type
    if kind is None or scaling.axis is not None or scaling.transposed:
        return False
    return (kind.format == "fp8") == (weight.kind.format == "fp8")


def _product_of_codes(
    node: Node, scaling: Scaling, weight: Weight, tokens: Callable[[Value], Value]
) -> Value:
    zero = codes.centred_zero(node, scaling.zero_point, scaling.x.code_type)
    zero = node.emit("reshape", zero, shape=[]) if isinstance(zero, Value) else zero
    scale = node.emit("reshape", codes.floats(node, scaling.scale), shape=[])
    if scaling.scale.origin is not Origin.WEIGHTS:
        y = sums(node, tokens(codes.centred(node, scaling.x)), zero, weight)
        return node.emit("multiply", y, scale)

    def scaled(factor: Value) -> Weight:
        return dataclasses.replace(weight, scales=node.emit("multiply", weight.scales, factor))

    if zero == 0 and (rounding := _rounding_in_kernel(scaling.x)):
        step = node.emit("reshape", codes.floats(node, rounding.scale), shape=[])
        x = tokens(rounding.x.emit(node.graph, node.floats))
        return linear(node, x, scaled(node.emit("divide", scale, step)), activation_scale=step)
    return sums(node, tokens(codes.centred(node, scaling.x)), zero, scaled(scale))


def _rounding_in_kernel(x: Tensor) -> Scaling | None:
    """The QuantizeLinear that made x, if it does just what a product's static scale does."""
    rounding, kind = x.deferred.quantizes if x.deferred else None, codes.type_of(x)
    if not rounding or rounding.axis is not None or rounding.scale.array is None or kind.bits != 8:
        return None
    limits, step = np.finfo(np.float32), float(rounding.scale.array.item())
    is_symmetric = codes.fixed_zero(rounding.zero_point, kind) == 0
    return rounding if is_symmetric and limits.tiny <= step <= limits.max else None
