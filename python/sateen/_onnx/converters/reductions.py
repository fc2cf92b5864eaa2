"""Reductions, running sums and softmax."""

from __future__ import annotations

from typing import Any

from sateen._engine.description import Value
from sateen._onnx.node import END, Converter, Node


def _axes(node: Node) -> Any:
    """None is all of them."""
    none: list[int] | None = [] if node.attribute("noop_with_empty_axes") else None
    return node.parameter(1, "axes") or none


def _reduce(node: Node, op: str, x: Value) -> Value:
    return node.emit(op, x, axes=_axes(node), keep=bool(node.attribute("keepdims")))


def _plain(op: str) -> Converter:
    return lambda node: _reduce(node, op, node[0])


def _wide(node: Node) -> Value:
    """Squares and exponentials soon overflow float16."""
    return node.emit("cast", node[0], dtype="float32")


def _finish(node: Node, op: str, x: Value) -> Value:
    return node.emit("cast", node.emit(op, x), dtype=node.dtype())


def _l2(node: Node) -> Value:
    x = _wide(node)
    return _finish(node, "sqrt", _reduce(node, "sum", node.emit("multiply", x, x)))


def _log_sum_exp(node: Node) -> Value:
    x = _wide(node)
    largest = node.emit("amax", x, axes=_axes(node), keep=True)
    is_finite = node.emit("less", node.emit("abs", largest), float("inf"))
    shift = node.emit("where", is_finite, largest, 0.0)
    total = _reduce(node, "sum", node.emit("exp", node.emit("subtract", x, shift)))
    shift = node.emit("reshape", shift, shape=node.emit("size", total))
    return node.emit("cast", node.emit("add", node.emit("log", total), shift), dtype=node.dtype())


def _place_of(op: str) -> Converter:
    def convert(node: Node) -> Value:
        keep, last = (bool(node.attribute(name)) for name in ("keepdims", "select_last_index"))
        return node.emit(op, node[0], axis=node.attribute("axis"), keep=keep, last=last)

    return convert


def _cumsum(node: Node) -> Value:
    axis = node.number(1)

    def turned(x: Value) -> Value:
        if not node.attribute("reverse"):
            return x
        return node.emit("slice", x, starts=[-1], ends=[-END], axes=[axis], steps=[-1])

    sums = node.emit("cumsum", turned(node[0]), axis=axis)
    if node.attribute("exclusive"):
        sums = node.emit("pad", sums, pads=[1, -1], axes=[axis], mode="constant")
    return turned(sums)


def _global(op: str) -> Converter:
    def convert(node: Node) -> Value:
        rank = node.emit("size", node.emit("size", node[0]))
        axes = node.emit("range", start=2, end=rank, dtype="int64")
        return node.emit(op, node[0], axes=axes, keep=True)

    return convert


def _softmax(op: str) -> Converter:
    def convert(node: Node) -> Value:
        axis, shape = node.attribute("axis"), node.tensor(0).shape
        if node.schema.since_version >= 13 or axis in (-1, len(shape or ()) - 1):
            return node.emit(op, node[0], axis=axis)
        # Older opsets take all axes from this one on together.
        rows = node.emit("reshape", node[0], shape=[node.emit("size", node[0], end=axis), -1])
        return node.emit("reshape", node.emit(op, rows), shape=node.emit("size", node[0]))

    return convert


CONVERTERS: dict[str, Converter] = {
    "ArgMax": _place_of("argmax"),
    "ArgMin": _place_of("argmin"),
    "CumSum": _cumsum,
    "GlobalAveragePool": _global("mean"),
    "GlobalMaxPool": _global("amax"),
    "LogSoftmax": _softmax("log_softmax"),
    "ReduceL1": lambda node: _reduce(node, "sum", node.emit("abs", node[0])),
    "ReduceL2": _l2,
    "ReduceLogSum": lambda node: _finish(node, "log", _reduce(node, "sum", _wide(node))),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _plain("amax"),
    "ReduceMean": _plain("mean"),
    "ReduceMin": _plain("amin"),
    "ReduceProd": _plain("product"),
    "ReduceSum": _plain("sum"),
    "ReduceSumSquare": lambda node: _reduce(node, "sum", node.emit("multiply", node[0], node[0])),
    "Softmax": _softmax("softmax"),
}
