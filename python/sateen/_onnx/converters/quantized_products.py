"""Products whose operands are codes."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np
import onnx

from sateen._engine.description import Value
from sateen._onnx import codes, quantized_weights
from sateen._onnx.node import Converter, Node
from sateen._onnx.quantized_weights import Weight
from sateen._onnx.tensor import (
    CODE_TYPES,
    FLOATS,
    Deferred,
    InvalidError,
    Origin,
    Tensor,
    UnsupportedError,
    unpacked,
)

_EXACT_DEPTH = 512
"""So many products of a centred code and a code less its zero point add up to less than 2**24."""


class _IntegerProduct:
    """(a - its zero point) @ (b - its zero point). The arguments are places among the inputs."""

    def __init__(self, node: Node, a: int, a_zero: int, b: int, b_zero: int) -> None:
        self._node, self._b = node, node.tensor(b)
        kinds = [codes.type_of(node.tensor(each)) for each in (a, b)]
        if any(kind.format != "int8" for kind in kinds):
            raise UnsupportedError("on 8-bit floats")
        self._a = codes.centred(node, node.tensor(a))
        zero_points = node.optional_tensor(a_zero), node.optional_tensor(b_zero)
        self._a_zero, self._b_zero = map(
            functools.partial(codes.centred_zero, node), zero_points, kinds
        )
        if isinstance(self._a_zero, Value):
            self._a_zero = _by_row(node, self._a_zero, a_zero)
        self._weight = self._as_weight(zero_points[1])

    def in_floats(self) -> Value:
        node = self._node
        if self._weight:
            return quantized_weights.sums(node, self._a, self._a_zero, self._weight)
        return node.emit("matmul", *self._differences())

    def exactly(self) -> Value:
        """In int32, from pieces of K whose sums float32 holds."""
        node, weight = self._node, self._weight

        def whole(x: Value | float) -> Value:
            return node.emit("cast", x, dtype="int32")

        def piece(of: Weight, start: int) -> Value:
            end = min(start + _EXACT_DEPTH, of.depth)
            x, stored = (
                node.emit("slice", each, starts=[start], ends=[last], axes=[-1])
                # An `a` that is too long must not pass.
                for each, last in ((self._a, end + (end == of.depth)), (of.stored, end))
            )
            part = dataclasses.replace(of, stored=stored, depth=end - start)
            y = whole(quantized_weights.sums(node, x, 0.0, part))
            totals = whole(quantized_weights.row_sums(node, part))
            return node.emit("subtract", y, node.emit("multiply", totals, whole(self._a_zero)))

        if not weight:
            return node.emit("matmul", *map(whole, self._differences()))
        pieces = (piece(weight, start) for start in range(0, weight.depth, _EXACT_DEPTH))
        return functools.reduce(lambda a, b: node.emit("add", a, b), pieces)

    def _differences(self) -> tuple[Value, Value]:
        node = self._node
        b = node.emit("subtract", codes.centred(node, self._b), self._b_zero)
        return node.emit("subtract", self._a, self._a_zero), b

    def _as_weight(self, zero_point: Tensor | None) -> Weight | None:
        node, b, zero = self._node, self._b, self._b_zero
        depth, columns = b.shape if b.shape and len(b.shape) == 2 else (None, None)
        is_constant = all(each.origin is Origin.WEIGHTS for each in (b, zero_point or b))
        if not (is_constant and depth and columns):
            return None
        if zero_point and zero_point.shape not in (None, [], [1], [1, 1], [columns], [1, columns]):
            raise InvalidError(
                f"{zero_point.name} has shape {zero_point.shape}, for {columns} columns"
            )
        zero = node.emit("reshape", zero, shape=[-1, 1]) if isinstance(zero, Value) else zero
        stored = node.emit("permute", b.emit(node.graph, node.floats))
        return Weight(codes.type_of(b), depth, stored, 1.0, zero)


def _by_row(node: Node, table: Value, index: int) -> Value:
    """A scale or a zero point of the first operand or the result, so that it broadcasts to that."""
    shape = node.shape(index)
    if all(size == 1 for size in shape):
        return node.emit("reshape", table, shape=[])
    return node.emit("unsqueeze", table, axes=[1]) if len(shape) == 1 else table


def _matmul_integer(node: Node) -> Deferred:
    product = _IntegerProduct(node, a=0, a_zero=2, b=1, b_zero=3)
    return Deferred(node.later(product.exactly), node.later(product.in_floats))


def _qlinear_matmul(node: Node) -> Deferred:
    sums = _IntegerProduct(node, a=0, a_zero=2, b=3, b_zero=5).in_floats()
    of_a, of_b, of_y = (codes.floats(node, node.tensor(index)) for index in (1, 4, 6))
    both = node.emit("multiply", _by_row(node, of_a, 1), of_b)
    quotient = node.emit("multiply", sums, node.emit("divide", both, _by_row(node, of_y, 6)))
    kind = codes.type_of(node.tensor(7))
    zero = codes.centred_zero(node, node.tensor(7), kind)
    zero = _by_row(node, zero, 7) if isinstance(zero, Value) else zero
    y = codes.rounded(node, quotient, zero, kind)
    return codes.result(node, lambda: y, kind)


def _matmul_nbits(node: Node) -> Value:
    node.ignore("accuracy_level")  # the least that x may be rounded to; it is not rounded at all
    bits = node.choice("bits", 4, 8)
    node.choice("weight_prepacked", 0)
    depth, rows, block = (node.attribute(name) for name in ("K", "N", "block_size"))
    if min(depth, rows) < 1 or block < 16 or block & (block - 1):
        raise InvalidError(
            f"K={depth} and N={rows} must be positive, "
            f"and block_size={block} a power of two from 16"
        )
    kind = CODE_TYPES[onnx.TensorProto.UINT4 if bits == 4 else onnx.TensorProto.UINT8]
    groups = -(-depth // block)
    pairs = _part(node, 1, ("uint8",), rows, groups * block * bits // 8)
    scales = node.emit("cast", _part(node, 2, FLOATS, rows, groups), dtype="float32")

    zero_points: Value | float = 0.0
    if node.has(3) and node.tensor(3).dtype == "uint8":
        table = _part(node, 3, ("uint8",), rows, -(-groups * bits // 8))
        table = unpacked(node.graph, table, groups) if bits == 4 else table
        zero_points = codes.decoded(node, table, kind)
    elif node.has(3):
        table = _part(node, 3, FLOATS, rows, groups)
        zero_points = node.emit("subtract", table, float(kind.offset), dtype="float32")

    pairs = node.emit("slice", pairs, starts=[0], ends=[-(-depth * bits // 8)], axes=[1])
    stored = unpacked(node.graph, pairs, depth) if bits == 4 else pairs
    if order := _order(node, depth, block):
        stored = node.emit("index", stored, order, axis=1)
    weight = Weight(kind, depth, stored, scales, zero_points, block)
    packed = pairs if bits == 4 and not order else None
    return quantized_weights.linear(
        node, node[0], weight, node.optional(5), order=order, packed=packed
    )


def _part(node: Node, index: int, dtypes: tuple[str, ...], *shape: int) -> Value:
    """An input of MatMulNBits as a matrix. Its writers give it various ranks."""
    tensor, name = node.tensor(index), node.schema.inputs[index].name
    if tensor.origin is not Origin.WEIGHTS:
        raise UnsupportedError(f"whose {name} is not constant")
    sizes = node.fixed_sizes(index, slice(None))
    fits = math.prod(sizes) == math.prod(shape) and (len(sizes) < 2 or sizes[0] == shape[0])
    if tensor.dtype not in dtypes or not fits:
        raise InvalidError(
            f"{tensor.name} is {tensor.dtype} of shape {sizes}, and as {name} must be "
            f"{' or '.join(dtypes)} with {shape[1]} elements for each of {shape[0]} rows"
        )
    if tensor.dtype in FLOATS:
        quantized_weights.check_finite(tensor)
    return node.emit("reshape", tensor.emit(node.graph, "float32"), shape=shape)


def _order(node: Node, depth: int, block: int) -> Value | None:
    """The columns sorted by g_idx, which names each one's group. None if they are already."""
    if not node.has(4):
        return None
    tensor = node.tensor(4)
    if tensor.array is None:
        raise UnsupportedError("whose g_idx is not constant")
    if tensor.array.shape not in ((depth,), (depth + -depth % block,)):
        raise InvalidError(f"{tensor.name} has shape {tensor.shape}, for {depth} columns")
    order = np.argsort(tensor.array[:depth], kind="stable").astype(np.int32)
    if (tensor.array[order] != np.arange(depth) // block).any():
        raise UnsupportedError("with groups of other sizes than block_size in g_idx")
    if (order == np.arange(depth)).all():
        return None
    kind = onnx.helper.make_tensor_type_proto(onnx.TensorProto.INT32, [depth])
    return Tensor(f"{tensor.name}/order", kind, Origin.WEIGHTS, array=order).emit(node.graph, "")


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.MatMulNBits": _matmul_nbits,
    "MatMulInteger": _matmul_integer,
    "QLinearMatMul": _qlinear_matmul,
}
