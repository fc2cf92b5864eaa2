"""The values that an epilogue computes with."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn, SupportsIndex, TypeAlias

import numpy as np

from sateen import _core
from sateen._arrays import Array, adapter_for

_OPERATIONS = _core.operations

Axes: TypeAlias = int | Sequence[int] | None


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

    def chunk(self, chunks: int, dim: int = -1) -> tuple[Expr, ...]:
        """Cuts the last axis into 2, 3 or 4 equal parts. The results are as wide as one part."""
        if dim != -1:
            raise ValueError(f"epilogue: chunk got dim {dim}; it cuts only the last axis, dim=-1")
        parts = _core.chunk(self._node, integer(chunks, "chunk", "the count"))
        return tuple(Expr(part, self) for part in parts)

    def sum(
        self, axis: Axes = None, keepdims: bool = False, *, dim: Axes = None, keepdim: bool = False
    ) -> Expr:
        """Adds up along the given axes, or along all. `dim` and `keepdim` are PyTorch's names."""
        return self._reduce("sum", axis, dim, keepdims or keepdim)

    def amax(
        self, axis: Axes = None, keepdims: bool = False, *, dim: Axes = None, keepdim: bool = False
    ) -> Expr:
        """The largest value along the given axes, or along all; NaN if any value is NaN."""
        return self._reduce("amax", axis, dim, keepdims or keepdim)

    def amin(
        self, axis: Axes = None, keepdims: bool = False, *, dim: Axes = None, keepdim: bool = False
    ) -> Expr:
        """The smallest value along the given axes, or along all; NaN if any value is NaN."""
        return self._reduce("amin", axis, dim, keepdims or keepdim)

    max = amax
    min = amin

    def _reduce(self, function: str, axis: Axes, dim: Axes, keep: bool) -> Expr:
        if dim is not None:
            if axis is not None:
                raise TypeError(f"epilogue: {function} got both axis and dim; give one of them")
            # An empty tuple means every axis to PyTorch, and no axis to NumPy.
            axis = None if isinstance(dim, Sequence) and not dim else dim
        axes = None
        if axis is not None:
            listed = axis if isinstance(axis, Sequence) else (axis,)
            axes = tuple(integer(each, function, "axis") for each in listed)
        return Reduced(_core.reductions[function](self._node, axes, bool(keep)), self)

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
    ) -> Any:
        return _foreign.call_torch(function, args, kwargs or {})

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _foreign.call_numpy(name, args, kwargs)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return _foreign.call_numpy(function.__name__, args, kwargs)


class Reduced(Expr):
    """A sum, maximum or minimum. An epilogue can return it, and cannot compute with it."""

    __slots__ = ()


class Sparsified(Expr):
    """The result of `sparsify`. An epilogue can return it, and cannot compute with it."""

    __slots__ = ()


Operand: TypeAlias = Expr | float | Array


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


def integer(value: SupportsIndex, function: str, name: str) -> int:
    """Checks an axis or a count. The core checks its range, once the product's shape is known."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"epilogue: {function} got {name} {value!r}; pass an integer")
    number = operator.index(value)
    if number.bit_length() > 31:
        raise ValueError(f"epilogue: {function} got {name} {number}, which is out of range")
    return number


def pattern_text(pattern: str, operation: str) -> str:
    """Checks a pattern's type. The core parses it."""
    if not isinstance(pattern, str):
        raise TypeError(f'{operation}: the pattern is {pattern!r}; pass a string such as "2:4"')
    return pattern


# Last, because it builds on everything above.
from sateen import _foreign  # noqa: E402
