"""Gathers, scatters, and operators that compare positions."""

from __future__ import annotations

from sateen._engine.description import Value
from sateen._onnx import quantized_weights
from sateen._onnx.node import Converter, Node


def _coordinates(node: Node) -> list[Value]:
    """The indices of GatherND or ScatterND, one array for each axis."""
    (count,) = node.fixed_sizes(1, slice(-1, None))
    return [node.emit("index", node[1], place, axis=-1) for place in range(count)]


def _positions(node: Node, count: Value | int, axes_after: int) -> Value:
    positions = node.emit("range", start=0, end=count, dtype="int64")
    return node.emit("reshape", positions, shape=[count] + [1] * axes_after)


def _axes_after(node: Node, axis: int, added: int = 0) -> int:
    return -1 - axis if axis < 0 else len(node.shape()) + added - 1 - axis


def _gather(node: Node) -> Value:
    axis, table = node.attribute("axis"), node.tensor(0).dequantizes
    rows = table and axis in (0, -2) and quantized_weights.rows_of(node, table, node[1])
    if rows:
        return node.emit("cast", rows, dtype=node.dtype())
    return node.emit("index", *node, axis=axis)


def _gather_nd(node: Node) -> Value:
    rank = len(node.shape(1))
    batch = [
        _positions(node, node.size(node[1], axis), rank - 2 - axis)
        for axis in range(node.attribute("batch_dims", 0))
    ]
    return node.emit("index", node[0], *batch, *_coordinates(node))


def _scatter_elements(node: Node) -> Value:
    return node.emit("scatter", node[0], node[2], node[1], axis=node.attribute("axis"))


def _eye_like(node: Node) -> Value:
    rows, columns = (_positions(node, node.size(node[0], axis), 1 - axis) for axis in (0, 1))
    is_one = node.emit("equal", node.emit("add", rows, node.attribute("k")), columns)
    given = node.attribute("dtype")
    return node.emit("cast", is_one, dtype=node.engine_type(given) if given else node.dtype())


def _hardmax(node: Node) -> Value:
    axis = node.attribute("axis")
    if node.schema.since_version < 13:  # which took all axes from this one on together
        axis = node.choice("axis", -1, len(node.shape()) - 1)
    best = node.emit("argmax", node[0], axis=axis, keep=True)
    positions = _positions(node, node.size(node[0], axis), _axes_after(node, axis))
    return node.emit("cast", node.emit("equal", positions, best), dtype=node.dtype())


def _one_hot(node: Node) -> Value:
    axis = node.attribute("axis")
    node.parameter(1)
    depth = node.emit("cast", node.emit("reshape", node[1], shape=[]), dtype="int64")
    hot = node.emit("unsqueeze", node.emit("cast", node[0], dtype="int64"), axes=[axis])
    hot = node.emit("where", node.emit("less", hot, 0), node.emit("add", hot, depth), hot)
    is_hot = node.emit("equal", hot, _positions(node, depth, _axes_after(node, axis, added=1)))
    return node.emit("where", is_hot, *(node.emit("index", node[2], place) for place in (1, 0)))


CONVERTERS: dict[str, Converter] = {
    "EyeLike": _eye_like,
    "Gather": _gather,
    "GatherElements": lambda node: node.emit("gather", *node, axis=node.attribute("axis")),
    "GatherND": _gather_nd,
    "Hardmax": _hardmax,
    "OneHot": _one_hot,
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda node: node.emit("index_put", node[0], node[2], *_coordinates(node)),
}
