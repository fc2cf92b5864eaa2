"""Matrix products and attention."""

from __future__ import annotations

import string

from sateen._engine.description import Value
from sateen._onnx import quantized_weights
from sateen._onnx.node import Converter, Node
from sateen._onnx.tensor import FLOATS, UnsupportedError


def _matmul(node: Node) -> Value:
    weight = quantized_weights.of_operand(node, summed=-2)
    return quantized_weights.product(node, weight) if weight else node.emit("matmul", *node)


def _gemm(node: Node) -> Value:
    if node.dtype() not in FLOATS:
        raise UnsupportedError("on integers")

    def tokens(x: Value) -> Value:
        if not node.attribute("transA"):
            return x
        rank = len(node.shape()) if node.schema.since_version >= 29 else 2
        return node.emit("permute", x, axes=[*range(rank)][:-2] + [*range(rank)][:-3:-1])

    by_rows = node.attribute("transB")
    if quantized := quantized_weights.of_operand(node, summed=-1 if by_rows else -2):
        y = quantized_weights.product(node, quantized, tokens)
    else:
        x = tokens(node[0])
        y = node.emit("linear", x, node[1] if by_rows else node.emit("permute", node[1]), None)
    y = _scaled(node, y, "alpha")
    if not node.has(2) or node.attribute("beta") == 0:
        node.ignore(2, "beta")
        return y
    return node.emit("add", y, _scaled(node, node[2], "beta"))


def _scaled(node: Node, x: Value, attribute: str) -> Value:
    factor = node.attribute(attribute)
    return x if factor == 1 else node.emit("multiply", x, factor)


def _attention(node: Node) -> Value:
    """What this refuses, such as past keys, runs as ONNX's definition of the operator."""
    node.ignore("softmax_precision", "q_num_heads", "kv_num_heads")
    node.ignore(0, 1, 2, 3, "scale", "is_causal")
    node.check_all_read()
    if any(node.proto.output[1:]):
        raise UnsupportedError("with further outputs")
    if node.has(3):
        keys, masked = node.shape(1)[-2], node.shape(3)[-1]
        if None not in (keys, masked) and keys != masked:
            raise UnsupportedError("with a mask that is shorter than the keys")
        if node.dtype(3) not in (*FLOATS, "bool"):
            raise UnsupportedError("with a mask of integers")

    def by_heads(index: int) -> Value:
        shape = [0, 0, node.attribute("kv_num_heads" if index else "q_num_heads"), -1]
        split = node.emit("reshape", node[index], shape=shape, copy_zeros=True)
        return node.emit("permute", split, axes=[0, 2, 1, 3])

    has_heads = len(node.shape()) == 4
    q, k, v = (node[index] if has_heads else by_heads(index) for index in range(3))
    scale, causal = node.attribute("scale"), bool(node.attribute("is_causal"))
    y = node.emit("attention", q, k, v, node.optional(3), scale=scale, causal=causal)
    if has_heads:
        return y
    y = node.emit("permute", y, axes=[0, 2, 1, 3])
    return node.emit("reshape", y, shape=[0, 0, -1], copy_zeros=True)


def _einsum(node: Node) -> Value:
    terms, result = _labels(node)
    x, labels = _diagonal(node, node[0], terms[0])
    for index in range(1, len(terms)):
        later = result + "".join(terms[index + 1 :])
        x, labels = _contract(node, x, labels, *_diagonal(node, node[index], terms[index]), later)
    return _arranged(node, x, labels, result)


def _labels(node: Node) -> tuple[list[str], str]:
    """Those of the operands and the result, with digits for the axes of an ellipsis."""
    left, arrow, result = node.attribute("equation").replace(" ", "").partition("->")
    terms, widest = left.split(","), ""
    for index, term in enumerate(terms):
        if "..." in term:
            digits = string.digits[: len(node.shape(index)) - len(term) + 3][::-1]
            terms[index], widest = term.replace("...", digits), max(widest, digits, key=len)
    if not arrow:
        result = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    return terms, result.replace("...", widest)


def _diagonal(node: Node, x: Value, labels: str) -> tuple[Value, str]:
    """Leaves one axis for each label."""
    while repeated := next((each for each in labels if labels.count(each) > 1), None):
        order = sorted(range(len(labels)), key=lambda axis: labels[axis] != repeated)
        x = node.emit("permute", x, axes=order)
        positions = node.emit("range", start=0, end=node.size(x, 0), dtype="int64")
        x = node.emit("index", x, *[positions] * labels.count(repeated))
        labels = repeated + labels.replace(repeated, "")
    return x, labels


def _arranged(node: Node, x: Value, labels: str, wanted: str) -> Value:
    """Sums over the labels that are not wanted."""
    if summed := [axis for axis, each in enumerate(labels) if each not in wanted]:
        x = node.emit("sum", x, axes=summed)
    kept = [each for each in labels if each in wanted]
    return node.emit("permute", x, axes=[kept.index(each) for each in wanted])


def _contract(
    node: Node, a: Value, of_a: str, b: Value, of_b: str, later: str
) -> tuple[Value, str]:
    batch = "".join(each for each in of_a if each in of_b and each in later)
    inner = "".join(each for each in of_a if each in of_b and each not in later)
    rows = "".join(each for each in of_a if each not in of_b and each in later)
    columns = "".join(each for each in of_b if each not in of_a and each in later)

    def matrices(x: Value, labels: str, first: str, second: str) -> tuple[Value, Value, Value]:
        x, cut = _arranged(node, x, labels, batch + first + second), len(batch + first)
        sides = node.emit("size", x, start=len(batch), end=cut), node.emit("size", x, start=cut)
        lengths = [node.emit("product", side, keep=True) for side in sides]
        shape = [node.emit("size", x, end=len(batch)), *lengths]
        return node.emit("reshape", x, shape=shape), *sides

    a, row_sizes, _ = matrices(a, of_a, rows, inner)
    b, _, column_sizes = matrices(b, of_b, inner, columns)
    y = node.emit("matmul", a, b)
    shape = [node.emit("size", y, end=len(batch)), row_sizes, column_sizes]
    return node.emit("reshape", y, shape=shape), batch + rows + columns


CONVERTERS: dict[str, Converter] = {
    "Attention": _attention,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": _matmul,
}
