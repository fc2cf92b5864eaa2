"""Symbolic sizes: their declarations, their arithmetic, and the conditions that they must meet."""

from __future__ import annotations

import functools
import sys
from fractions import Fraction
from typing import Any

import sympy
import torch
from torch.export import Dim

from sateen._engine.description import Axis, Description, Value
from sateen.torch import _private as private
from sateen.torch._importer.examples import LEAST_TRACED, Input
from sateen.torch._importer.operands import UnsupportedError

# By the class of the SymPy expression. More than two operands are taken in turn.
_OPERATIONS = {
    "Add": "add",
    "Mul": "multiply",
    "Max": "maximum",
    "Min": "minimum",
    "Abs": "abs",
    "FloorDiv": "floor_divide",
    "CleanDiv": "floor_divide",
    "Mod": "remainder",
    "PythonMod": "remainder",
    "Pow": "power",
    "PowByNatural": "power",
    "FloatPow": "power",
    "IntTrueDiv": "divide",
    "FloatTrueDiv": "divide",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "OpaqueUnaryFn_exp": "exp",
    "OpaqueUnaryFn_log": "log",
    "TruncToFloat": "trunc",
}
_CONDITIONS = {
    "Equality": "equal",
    "Unequality": "not_equal",
    "StrictLessThan": "less",
    "LessThan": "less_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Not": "logical_not",
}
_ROUNDINGS = {
    "TruncToInt": "trunc",
    "FloorToInt": "floor",
    "CeilToInt": "ceil",
    "RoundToInt": "round",
}
_MAX_DENOMINATOR = 10**6


class UnknownSizeError(UnsupportedError):
    """The engine cannot compute a number from the sizes of the inputs."""


class Sizes:
    def __init__(self, description: Description) -> None:
        self._description = description
        self._values: dict[Any, Value] = {}
        self._names: dict[Any, str] = {}  # of the trace's symbols
        self._axes: list[tuple[Any, Value]] = []  # each dynamic one, as traced and as given

    def input(self, given: Input, traced: torch.Tensor, dtype: str) -> Value:
        shape = [self._declare(given, axis, size) for axis, size in enumerate(traced.shape)]
        value = self._description.input(given.name, dtype, shape)
        for axis, size in enumerate(traced.shape):
            if not isinstance(shape[axis], int):
                vector = self._description.node("size", value, start=axis, end=axis + 1)
                self._bind(size, self._description.node("reshape", vector, shape=[]))
        return value

    def require_guards(self, branches: list[Any]) -> None:
        """Once all inputs are declared, refuses the sizes for which the trace does not hold."""
        for size, actual in self._axes:
            expression = private.expression_of(size)
            if _linear(expression) is None:
                holds = self._description.node("equal", self._value(expression), actual)
                self._require(holds, f"a size of {self._spelled(expression)}")
        guards = private.guards_of(self._axes[0][0], branches) if self._axes else []
        for guard in dict.fromkeys(guards):
            symbols = guard.free_symbols
            if symbols and symbols <= self._names.keys():
                self._require(self._value(guard), self._spelled(guard))

    def define(self, symbol: Any, value: Value) -> None:
        self._values[symbol] = value

    def value(self, number: Any) -> Value:
        """A symbolic number, as a value without axes: int64, float32 or bool."""
        return self._value(private.expression_of(number))

    def parameter(self, given: Any) -> Any:
        """Replaces the symbolic numbers in an operation's parameter."""
        if isinstance(given, list | tuple):
            return [self.parameter(each) for each in given]
        if not isinstance(given, torch.SymInt | torch.SymFloat):
            return given
        expression = private.expression_of(given)
        return int(expression) if expression.is_Integer else self._value(expression)

    def _declare(self, given: Input, axis: int, size: Any) -> Axis:
        if isinstance(size, int) or private.expression_of(size).is_Integer:
            return int(size)
        expression = private.expression_of(size)
        symbol, a, b = _linear(expression) or (expression, 1, 0)
        if symbol not in self._names:
            dim = given.declared.get(axis)
            least, most = private.bounds_of(size)
            least, most = -((b - least) // a), None if most is None else (most - b) // a
            name, declared_least = f"{given.name}_{axis}", getattr(dim, "min", None)
            if isinstance(dim, Dim) and private.linear_form(dim)[1:] == (a, b):
                root = private.linear_form(dim)[0]
                name, declared_least = root.__name__, root.min
            elif (a, b) != (1, 0):
                declared_least = None
            if least <= LEAST_TRACED:
                least = max(declared_least or 1, -((b - 1) // a))
            bounds = {"min": least, "example": (given.tensor.shape[axis] - b) // a}
            if most is not None and most < sys.maxsize - 1:
                bounds["max"] = most
            self._names[symbol] = name
            self._description.sizes[name] = bounds
        return self._names[symbol] if (a, b) == (1, 0) else (self._names[symbol], a, b)

    def _bind(self, size: Any, actual: Value) -> None:
        self._axes.append((size, actual))
        symbol, a, b = _linear(private.expression_of(size)) or (None, 1, 0)
        if symbol is None or symbol in self._values:
            return
        if (a, b) != (1, 0):
            actual = self._description.node("subtract", actual, self._value(sympy.Integer(b)))
            actual = self._description.node("floor_divide", actual, self._value(sympy.Integer(a)))
        self._values[symbol] = actual

    def _require(self, holds: Value, spelled: str) -> None:
        self._description.node("require", holds, message=f"the model was traced for {spelled}")

    def _spelled(self, expression: Any) -> str:
        names = {x: sympy.Symbol(self._names[x], integer=True) for x in expression.free_symbols}
        if expression.is_Relational:
            left, right = (each.xreplace(names) for each in expression.args)
            return f"{left} {expression.rel_op} {right}"
        return str(expression.xreplace(names))

    def _value(self, expression: Any) -> Value:
        if expression not in self._values:
            self._values[expression] = self._computed(expression)
        return self._values[expression]

    def _computed(self, expression: Any) -> Value:
        node, scalar = self._description.node, self._description.scalar
        kind, args = type(expression).__name__, expression.args
        if expression in (sympy.true, sympy.false):
            return scalar(int(bool(expression)), "bool")
        if expression.is_Integer:
            return scalar(int(expression), "int64")
        if expression.is_Number:
            return scalar(float(expression), "float32")
        if kind in ("GreaterThan", "StrictGreaterThan"):
            return self._value(expression.reversed)
        if kind == "ToFloat":
            return node("cast", self._value(args[0]), dtype="float32")
        if kind in _ROUNDINGS:
            return self._rounded(_ROUNDINGS[kind], args[0])
        if kind not in _OPERATIONS and kind not in _CONDITIONS:
            raise UnknownSizeError(f"with the size {expression}")
        if kind in _CONDITIONS:
            apply = functools.partial(node, _CONDITIONS[kind])
        else:
            dtype = "int64" if expression.is_integer else "float32"
            apply = functools.partial(node, _OPERATIONS[kind], dtype=dtype)
        values = [self._value(each) for each in args]
        return apply(*values) if len(values) == 1 else functools.reduce(apply, values)

    def _rounded(self, rounding: str, real: Any) -> Value:
        """Python computes in float64. Integers come nearer to that than float32 does."""
        node = self._description.node
        ratio = _ratio(real)
        if ratio is None or rounding == "round":
            return node("cast", node(rounding, self._value(real)), dtype="int64")
        above, below = ratio
        if rounding == "ceil":
            return node("negative", node("floor_divide", self._value(-above), self._value(below)))
        division = "divide" if rounding == "trunc" else "floor_divide"
        return node(division, self._value(above), self._value(below))


def _linear(expression: Any) -> tuple[Any, int, int] | None:
    """The symbol, a and b of `a * symbol + b`."""
    b, rest = expression.as_coeff_Add()
    a, symbol = rest.as_coeff_Mul()
    return (symbol, int(a), int(b)) if symbol.is_Symbol and a.is_Integer and a > 0 else None


def _ratio(real: Any) -> tuple[Any, Any] | None:
    """The same as a quotient of integer expressions."""
    kind = type(real).__name__
    if real.is_integer:
        return real, sympy.Integer(1)
    if real.is_Number:
        fraction = Fraction(float(real)).limit_denominator(_MAX_DENOMINATOR)
        exact = float(fraction) == float(real)
        return (
            (sympy.Integer(fraction.numerator), sympy.Integer(fraction.denominator))
            if exact
            else None
        )
    parts = [part for each in real.args if (part := _ratio(each))]
    if len(parts) != len(real.args):
        return None
    if kind in ("ToFloat", "Mul"):
        return sympy.Mul(*(above for above, _ in parts)), sympy.Mul(*(below for _, below in parts))
    if kind in ("IntTrueDiv", "FloatTrueDiv"):
        return parts[0][0] * parts[1][1], parts[0][1] * parts[1][0]
    return None
