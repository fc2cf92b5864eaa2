"""Sizes, views, and operators that only move elements."""

from __future__ import annotations

import dataclasses
import itertools

import onnx

from sateen._engine.description import Value
from sateen._onnx.node import Converter, Node
from sateen._onnx.tensor import Deferred, Origin, Tensor


def _constant_of_shape(node: Node) -> Value:
    fill = node.attribute("value") or onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, [], [0])
    kind = onnx.helper.make_tensor_type_proto(fill.data_type, [])
    scalar = Tensor("", kind, Origin.WEIGHTS, array=onnx.numpy_helper.to_array(fill).reshape(()))
    return node.emit("expand", scalar.emit(node.graph, node.floats), shape=node.parameter(0))


def _depth_to_space(node: Node) -> Value:
    block = node.attribute("blocksize")
    batch, height, width = (node.size(node[0], axis) for axis in (0, 2, 3))
    if node.choice("mode", "DCR", "CRD") == "DCR":
        depth, axes = [block, block, -1], [0, 3, 4, 1, 5, 2]
    else:
        depth, axes = [-1, block, block], [0, 1, 4, 2, 5, 3]
    x = node.emit("reshape", node[0], shape=[batch, *depth, height, width])
    space = [node.emit("multiply", each, block) for each in (height, width)]
    return node.emit("reshape", node.emit("permute", x, axes=axes), shape=[batch, -1, *space])


def _space_to_depth(node: Node) -> Value:
    block = node.attribute("blocksize")
    height, width = (node.emit("divide", node.size(node[0], axis), block) for axis in (2, 3))
    x = node.emit("reshape", node[0], shape=[0, 0, height, block, width, block], copy_zeros=True)
    is_dcr = node.choice("mode", "DCR", "CRD") == "DCR"
    x = node.emit("permute", x, axes=[0, 3, 5, 1, 2, 4] if is_dcr else [0, 1, 3, 5, 2, 4])
    return node.emit("reshape", x, shape=[0, -1, height, width], copy_zeros=True)


def _flatten(node: Node) -> Value:
    axis = node.attribute("axis")
    parts = node.emit("size", node[0], end=axis), node.emit("size", node[0], start=axis)
    return node.emit("reshape", node[0], shape=[node.emit("product", x, keep=True) for x in parts])


def _pad(node: Node) -> Value:
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    pads, axes = node.parameter(1), node.parameter(3)
    return node.emit("pad", node[0], node.optional(2), pads=pads, axes=axes, mode=mode)


def _range(node: Node) -> Value:
    node.ignore("stash_type")
    start, end, step = (node.number(index) for index in range(3))
    return node.emit("range", start=start, end=end, step=step, dtype=node.dtype())


def _reshape(node: Node) -> Value:
    copy_zeros = not node.attribute("allowzero")
    return node.emit("reshape", node[0], shape=node.parameter(1), copy_zeros=copy_zeros)


def _shape(node: Node) -> Value:
    return node.emit("size", node[0], start=node.attribute("start"), end=node.attribute("end"))


def _slice(node: Node) -> Value:
    starts, ends, axes, steps = (node.parameter(index) for index in range(1, 5))
    return node.emit("slice", node[0], starts=starts, ends=ends, axes=axes, steps=steps)


def _split(node: Node) -> list[Value]:
    node.ignore("num_outputs")
    axis, count, sizes = node.attribute("axis"), len(node.proto.output), node.parameter(1, "split")
    ends: list[int] | list[Value]
    if isinstance(sizes, Value):
        sums = node.emit("cumsum", sizes, axis=0)
        ends = [node.emit("slice", sums, starts=[i], ends=[i + 1]) for i in range(count)]
    elif sizes:
        ends = list(itertools.accumulate(sizes))
    else:
        part = node.emit("divide", node.emit("add", node.size(node[0], axis), count - 1), count)
        ends = [node.emit("multiply", part, i + 1) for i in range(count)]
    return [
        node.emit("slice", node[0], starts=[start], ends=[end], axes=[axis])
        for start, end in itertools.pairwise([0, *ends])
    ]


def _transpose(node: Node) -> Value | Deferred:
    x, axes = node.tensor(0), node.attribute("perm")
    result = node.later(lambda: node.emit("permute", node[0], axes=axes))
    if x.dequantizes and len(x.shape or ()) == 2 and axes in (None, [1, 0]):
        turned = dataclasses.replace(x.dequantizes, transposed=not x.dequantizes.transposed)
        return Deferred(result, dequantizes=turned)
    return result()


def _trilu(node: Node) -> Value:
    upper = bool(node.attribute("upper"))
    return node.emit("triangle", node[0], upper=upper, diagonal=node.number(1))


CONVERTERS: dict[str, Converter] = {
    "Concat": lambda node: node.emit("concat", *node, axis=node.attribute("axis")),
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": lambda node: node.emit("expand", node[0], shape=node.parameter(1)),
    "Flatten": _flatten,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": lambda node: node.emit("product", node.emit("size", node[0])),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": lambda node: node.emit("squeeze", node[0], axes=node.parameter(1, "axes")),
    "Tile": lambda node: node.emit("tile", node[0], repeats=node.parameter(1)),
    "Transpose": _transpose,
    "Trilu": _trilu,
    "Unsqueeze": lambda node: node.emit("unsqueeze", node[0], axes=node.parameter(1, "axes")),
}
