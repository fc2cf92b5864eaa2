"""The functions of an epilogue. Each takes expressions, numbers or arrays."""

from typing import Literal

from sateen import _core
from sateen._expr import Axes, Expr, Operand, Sparsified, apply, as_expr, integer, pattern_text


def index(axis: int) -> Expr:
    """Each element's index along an axis of the product; a negative axis counts from the last."""
    return Expr(_core.index(integer(axis, "index", "axis")))


def where(condition: Operand, a: Operand, b: Operand) -> Expr:
    """Takes `a` where `condition` is not 0, and `b` elsewhere."""
    return apply("where", condition, a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    """Returns the smaller value, or NaN if either is NaN."""
    return apply("minimum", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    """Returns the larger value, or NaN if either is NaN."""
    return apply("maximum", a, b)


def clip(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Expr:
    """Limits values to [min, max]; either bound may be left out."""
    return as_expr(x).clip(min, max)


def pow(base: Operand, exponent: Operand) -> Expr:
    """Returns `base ** exponent`."""
    return apply("power", base, exponent)


def leaky_relu(x: Operand, negative_slope: Operand = 0.01) -> Expr:
    """Scales negative values by `negative_slope`."""
    return as_expr(x).leaky_relu(negative_slope)


def gelu(x: Operand, approximate: Literal["none", "tanh"] = "none") -> Expr:
    """GELU in its erf form, or with `approximate="tanh"` in its tanh form."""
    return as_expr(x).gelu(approximate)


def abs(x: Operand) -> Expr:
    """Returns the absolute value."""
    return apply("abs", x)


def relu(x: Operand) -> Expr:
    """Returns `max(x, 0)`."""
    return apply("relu", x)


def silu(x: Operand) -> Expr:
    """Returns `x * sigmoid(x)`."""
    return apply("silu", x)


def sigmoid(x: Operand) -> Expr:
    """Returns `1 / (1 + exp(-x))`."""
    return apply("sigmoid", x)


def tanh(x: Operand) -> Expr:
    """Returns the hyperbolic tangent."""
    return apply("tanh", x)


def hardswish(x: Operand) -> Expr:
    """Returns `x * clip(x + 3, 0, 6) / 6`."""
    return apply("hardswish", x)


def exp(x: Operand) -> Expr:
    """Returns the exponential."""
    return apply("exp", x)


def log(x: Operand) -> Expr:
    """Returns the natural logarithm."""
    return apply("log", x)


def sqrt(x: Operand) -> Expr:
    """Returns the square root."""
    return apply("sqrt", x)


def rsqrt(x: Operand) -> Expr:
    """Returns `1 / sqrt(x)`."""
    return apply("rsqrt", x)


def sparsify(x: Operand, pattern: str = "2:4") -> Sparsified:
    """Keeps the two largest magnitudes of every four neighbours along the last axis.

    An epilogue can only return this, and the result is a `SparseTensor`: what `sparse.prune` would
    make of the dense result, which is never written. For other patterns use `sparse.prune`.
    """
    dense = as_expr(x)
    text = pattern_text(pattern, "epilogue: sparsify")
    return Sparsified(_core.sparsify(dense._node, text), dense)


def sum(
    x: Operand,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dim: Axes = None,
    keepdim: bool = False,
) -> Expr:
    """Adds up along the given axes, or along all. An epilogue can only return a reduction."""
    return as_expr(x).sum(axis, keepdims, dim=dim, keepdim=keepdim)


def amax(
    x: Operand,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dim: Axes = None,
    keepdim: bool = False,
) -> Expr:
    """Returns the largest value along the given axes, or along all."""
    return as_expr(x).amax(axis, keepdims, dim=dim, keepdim=keepdim)


def amin(
    x: Operand,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dim: Axes = None,
    keepdim: bool = False,
) -> Expr:
    """Returns the smallest value along the given axes, or along all."""
    return as_expr(x).amin(axis, keepdims, dim=dim, keepdim=keepdim)


max = amax
min = amin
