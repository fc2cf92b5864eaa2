"""The values that an epilogue computes with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np

from sateen import _core
from sateen._arrays import Array, adapter_for

_OPERATIONS = _core.operations
_PRODUCT = _core.product()


def _unary(operation: str) -> Callable[[Expr], Expr]:
    return lambda self: apply(operation, self)


def _binary(operation: str) -> Callable[[Expr, Operand], Expr]:
    return lambda self, other: apply(operation, self, other)


def _swapped(operation: str) -> Callable[[Expr, Operand], Expr]:
    return lambda self, other: apply(operation, other, self)


class Expr:
    """A float32 value for each element of the result, which the kernel will compute.

    An epilogue is called with one, and combines it with numbers and arrays. Comparisons give 1 or
    0; `&`, `|` and `~` are logical, and take any value other than 0 as true.
    """

    __slots__ = ("_node", "_sources")

    def __init__(self, node: _core.Node, sources: object = None) -> None:
        self._node = node
        # The graph only points into its arrays, so whatever it was made from is kept here.
        self._sources = sources

    __add__ = _binary("add")
    __radd__ = _swapped("add")
    __sub__ = _binary("subtract")
    __rsub__ = _swapped("subtract")
    __mul__ = _binary("multiply")
    __rmul__ = _swapped("multiply")
    __truediv__ = _binary("divide")
    __rtruediv__ = _swapped("divide")
    __pow__ = pow = _binary("power")
    __rpow__ = _swapped("power")
    __neg__ = neg = _unary("negative")
    __abs__ = abs = _unary("abs")

    __lt__ = _binary("less")
    __le__ = _binary("less_equal")
    __gt__ = _swapped("less")
    __ge__ = _swapped("less_equal")
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __ne__ = _binary("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    __and__ = _binary("logical_and")
    __rand__ = _swapped("logical_and")
    __or__ = _binary("logical_or")
    __ror__ = _swapped("logical_or")
    __invert__ = _unary("logical_not")

    minimum = _binary("minimum")
    maximum = _binary("maximum")
    relu = _unary("relu")
    silu = _unary("silu")
    sigmoid = _unary("sigmoid")
    tanh = _unary("tanh")
    hardswish = _unary("hardswish")
    exp = _unary("exp")
    log = _unary("log")
    sqrt = _unary("sqrt")
    rsqrt = _unary("rsqrt")

    def __pos__(self) -> Expr:
        return self

    def square(self) -> Expr:
        """Returns `self * self`."""
        return self * self

    def reciprocal(self) -> Expr:
        """Returns `1 / self`."""
        return 1.0 / self

    def leaky_relu(self, negative_slope: Operand = 0.01) -> Expr:
        """Scales negative values by `negative_slope`."""
        return apply("leaky_relu", self, negative_slope)

    def gelu(self, approximate: Literal["none", "tanh"] = "none") -> Expr:
        """GELU in its erf form, or with `approximate="tanh"` in its tanh form."""
        if approximate not in ("none", "tanh"):
            raise ValueError(f"gelu: approximate is {approximate!r}; it must be 'none' or 'tanh'")
        return apply("gelu" if approximate == "none" else "gelu_tanh", self)

    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Expr:
        """Limits values to [min, max]; either bound may be left out."""
        if min is None and max is None:
            raise ValueError("clip: both bounds are None; give min, max or both")
        floored = self if min is None else self.maximum(min)
        return floored if max is None else floored.minimum(max)

    clamp = clip

    def where(self, condition: Operand, other: Operand) -> Expr:
        """Keeps this value where `condition` holds, and takes `other` elsewhere."""
        return apply("where", condition, self, other)

    def masked_fill(self, mask: Operand, value: Operand) -> Expr:
        """Takes `value` where `mask` holds, and keeps this value elsewhere."""
        return apply("where", mask, value, self)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "epilogue: an expression has no truth value, because it is computed later and for each "
            "element; write st.where(condition, a, b) for `if`, & | ~ for `and`, `or` and `not`, "
            "and st.maximum and st.minimum for `max` and `min`"
        )

    def __float__(self) -> NoReturn:
        raise TypeError(
            "epilogue: an expression is not a number or an array, because it is computed later; "
            "use Sateen's functions on it, such as st.exp for math.exp"
        )

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        self.__float__()

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Expr:
        return _foreign.call_torch(function, args, kwargs or {})

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Expr:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _foreign.call_numpy(name, args, kwargs)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Expr:
        return _foreign.call_numpy(function.__name__, args, kwargs)


Operand: TypeAlias = Expr | float | Array
Epilogue: TypeAlias = Callable[[Expr], Expr]


def as_expr(value: Operand) -> Expr:
    """Makes a number a scalar of the kernel, and an array one of its operands."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, (float, int)):
        return Expr(_core.scalar(float(value)))
    if isinstance(value, np.generic):
        value = np.asarray(value)
    adapter = adapter_for(value, "epilogue", "an operand")
    scalar = adapter.scalar(value, "epilogue", "an operand")
    if scalar is not None:
        return Expr(_core.scalar(scalar))
    view = adapter.view(value, "epilogue", "an operand")
    return Expr(_core.load(view), view)


def apply(operation: str, *operands: Operand) -> Expr:
    """Applies one row of the C++ operation table."""
    args = [as_expr(operand) for operand in operands]
    return Expr(_OPERATIONS[operation](*[arg._node for arg in args]), args)


def trace(epilogue: Epilogue, operation: str) -> Expr:
    """Calls the user's function to learn what it computes."""
    example = "such as `lambda y: st.relu(y)`"
    if not callable(epilogue):
        raise TypeError(
            f"{operation}: epilogue has type {type(epilogue).__name__}; pass a function {example}"
        )
    result = epilogue(Expr(_PRODUCT))
    if not isinstance(result, Expr):
        raise TypeError(
            f"{operation}: the epilogue returned a value of type {type(result).__name__}; "
            f"it must return one expression of its argument, {example}"
        )
    return result


# Last, because it builds on everything above.
from sateen import _foreign  # noqa: E402
