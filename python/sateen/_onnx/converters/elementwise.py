"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import functools
import math

import onnx

from sateen._engine.description import Value
from sateen._onnx import codes
from sateen._onnx.node import Converter, Node
from sateen._onnx.tensor import FLOATS, Deferred, UnsupportedError

_RENAMED = {
    "Abs": "abs",
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Ceil": "ceil",
    "Cos": "cos",
    "Div": "divide",
    "Equal": "equal",
    "Erf": "erf",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "HardSwish": "hardswish",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log": "log",
    "Log1p": "log1p",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Relu": "relu",
    "Round": "round",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Sin": "sin",
    "Softplus": "softplus",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Tanh": "tanh",
    "Where": "where",
    "Xor": "logical_xor",
}
# They matter only for 8-bit floats.
_CAST_OPTIONS = ("saturate", "round_mode")


def _renamed(op: str) -> Converter:
    return lambda node: node.emit(op, *node)


def _fold(node: Node, op: str) -> Value:
    return functools.reduce(lambda a, b: node.emit(op, a, b), node)


def _cast(node: Node) -> Value | Deferred:
    node.ignore(*_CAST_OPTIONS)
    x, to = node.tensor(0), node.attribute("to")
    dtype = node.engine_type(to)
    if x.code_type and x.type.tensor_type.elem_type != onnx.TensorProto.UINT8:
        numbers = node.emit("add", codes.centred(node, x), float(x.code_type.offset))
        whole = node.emit("cast", numbers, dtype="int32") if dtype == "uint8" else numbers
        return node.emit("cast", whole, dtype=dtype)
    if to == onnx.TensorProto.FLOAT and not x.code_type and x.deferred and x.deferred.centred:
        sums = x.deferred.centred()
        return Deferred(lambda: sums, is_wide=True)
    return node.emit("cast", node[0], dtype=dtype)


def _cast_like(node: Node) -> Value:
    node.ignore(*_CAST_OPTIONS)
    return node.emit("cast", node[0], dtype=node.dtype(1))


def _clip(node: Node) -> Value:
    x = node.emit("maximum", node[0], node[1]) if node.has(1) else node[0]
    return node.emit("minimum", x, node[2]) if node.has(2) else x


def _dropout(node: Node) -> list[Value]:
    node.ignore(1, "ratio", "seed")
    if node.parameter(2) not in (None, False) and node.parameter(1) != 0:
        raise UnsupportedError("in training mode")
    if len(node.proto.output) == 1:
        return [node[0]]
    kept = node.emit("expand", node.graph.scalar(1, "bool"), shape=node.emit("size", node[0]))
    return [node[0], kept]


def _gelu(node: Node) -> Value:
    is_exact = node.choice("approximate", "none", "tanh") == "none"
    return node.emit("gelu" if is_exact else "gelu_tanh", node[0])


def _hard_sigmoid(node: Node) -> Value:
    scaled = node.emit("multiply", node[0], node.attribute("alpha"))
    line = node.emit("add", scaled, node.attribute("beta"))
    return node.emit("minimum", node.emit("maximum", line, 0.0), 1.0)


def _hyperbolic(node: Node, exponential: str, combination: str) -> Value:
    arguments = node[0], node.emit("negative", node[0])
    terms = (node.emit(exponential, x, dtype="float32") for x in arguments)
    return node.emit("multiply", node.emit(combination, *terms), 0.5, dtype=node.dtype())


def _is_inf(node: Node) -> Value:
    # Nothing equals NaN.
    above = math.inf if node.attribute("detect_positive") else math.nan
    below = -math.inf if node.attribute("detect_negative") else math.nan
    return node.emit("logical_or", *(node.emit("equal", node[0], x) for x in (above, below)))


def _power(node: Node) -> Value:
    dtype = node.dtype()
    if dtype in FLOATS:
        return node.emit("power", *node)
    if node.dtype(1) in FLOATS:
        return node.emit("cast", node.emit("power", *node, dtype="float32"), dtype=dtype)
    return node.emit("power", node[0], node.emit("cast", node[1], dtype=dtype))


def _prelu(node: Node) -> Value:
    is_negative = node.emit("less", node[0], node.graph.scalar(0, node.dtype()))
    return node.emit("where", is_negative, node.emit("multiply", *node), node[0])


def _tan(node: Node) -> Value:
    sine, cosine = (node.emit(op, node[0], dtype="float32") for op in ("sin", "cos"))
    return node.emit("divide", sine, cosine, dtype=node.dtype())


CONVERTERS: dict[str, Converter] = {name: _renamed(op) for name, op in _RENAMED.items()} | {
    "Cast": _cast,
    "CastLike": _cast_like,
    "Clip": _clip,
    "Cosh": lambda node: _hyperbolic(node, "exp", "add"),
    "Dropout": _dropout,
    "Gelu": _gelu,
    "Greater": lambda node: node.emit("less", node[1], node[0]),
    "GreaterOrEqual": lambda node: node.emit("less_equal", node[1], node[0]),
    "HardSigmoid": _hard_sigmoid,
    "Identity": lambda node: node[0],
    "IsInf": _is_inf,
    "IsNaN": lambda node: node.emit("not_equal", node[0], node[0]),
    "LeakyRelu": lambda node: node.emit("leaky_relu", node[0], node.attribute("alpha")),
    "Max": lambda node: _fold(node, "maximum"),
    "Mean": lambda node: node.emit("divide", _fold(node, "add"), float(len(node.inputs))),
    "Min": lambda node: _fold(node, "minimum"),
    "Mod": lambda node: node.emit("fmod" if node.attribute("fmod") else "remainder", *node),
    "Mul": lambda node: node.emit("multiply", *node, dtype=node.dtype()),
    "Pow": _power,
    "PRelu": _prelu,
    "Reciprocal": lambda node: node.emit("divide", 1.0, node[0], dtype=node.dtype()),
    "Sinh": lambda node: _hyperbolic(node, "expm1", "subtract"),
    "Sum": lambda node: _fold(node, "add"),
    "Tan": _tan,
}
