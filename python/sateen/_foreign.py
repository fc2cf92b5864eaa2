"""PyTorch's and NumPy's functions inside an epilogue.

They are matched by name, so that PyTorch need not be imported, and so that one entry serves
`torch.add`, `Tensor.add` and `Tensor.__add__`. Parameters keep the names that PyTorch gives them.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from sateen._expr import Axes, Expr, Operand, apply, as_expr

Result: TypeAlias = Expr | tuple[Expr, ...]
Function: TypeAlias = Callable[..., Result]


def _unary(operation: str) -> Function:
    return lambda input: apply(operation, input)


def _binary(operation: str) -> Function:
    return lambda input, other: apply(operation, input, other)


def _scaled(operation: str) -> Function:
    def function(input: Operand, other: Operand, *, alpha: float = 1) -> Expr:
        return apply(operation, input, other if alpha == 1 else as_expr(other) * alpha)

    return function


def _divide(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Expr:
    if rounding_mode is not None:
        raise TypeError("epilogue: a division cannot be rounded; leave rounding_mode out")
    return apply("divide", input, other)


def _dropout(input: Expr, p: float = 0.5, training: bool = True) -> Expr:
    if training and p > 0:
        raise TypeError("epilogue: dropout cannot be fused in training mode; call .eval() first")
    return input


def _hardtanh(input: Expr, min_val: float = -1.0, max_val: float = 1.0) -> Expr:
    return input.clip(min_val, max_val)


def _glu(input: Expr, dim: int = -1) -> Expr:
    value, gate = input.chunk(2, dim)
    return value * gate.sigmoid()


def _numpy_reduction(method: Function) -> Function:
    return lambda a, axis=None, *, keepdims=False: method(a, axis, keepdims)


def _torch_reduction(method: Function) -> Function:
    def function(
        input: Expr,
        dim: Axes = None,
        keepdim: bool = False,
        *,
        axis: Axes = None,
        keepdims: bool = False,
    ) -> Result:
        return method(input, axis, keepdims, dim=dim, keepdim=keepdim)

    return function


def _torch_extreme(name: str) -> Function:
    def function(input: Expr, *args: object, **kwargs: object) -> Expr:
        if args or kwargs:
            raise TypeError(
                f"epilogue: torch.{name} can be fused only over a whole tensor; use torch.a{name} "
                f"along an axis, and torch.{name}imum for two tensors"
            )
        return input.amax() if name == "max" else input.amin()

    return function


def _table(functions: Mapping[str, Function]) -> dict[str, Function]:
    return {name: function for names, function in functions.items() for name in names.split()}


_COMMON = _table(
    {
        "add": _scaled("add"),
        "sub subtract": _scaled("subtract"),
        "mul multiply": _binary("multiply"),
        "div divide true_divide truediv": _divide,
        "pow power": lambda input, exponent: apply("power", input, exponent),
        "neg negative": _unary("negative"),
        "abs absolute": _unary("abs"),
        "square": lambda input: input.square(),
        "reciprocal": lambda input: input.reciprocal(),
        "lt less": _binary("less"),
        "le less_equal": _binary("less_equal"),
        "gt greater": lambda input, other: apply("less", other, input),
        "ge greater_equal": lambda input, other: apply("less_equal", other, input),
        "ne not_equal": _binary("not_equal"),
        "and bitwise_and logical_and": _binary("logical_and"),
        "or bitwise_or logical_or": _binary("logical_or"),
        "invert bitwise_not logical_not": _unary("logical_not"),
        "where": lambda condition, input, other: apply("where", condition, input, other),
        "clamp clip": lambda input, min=None, max=None: as_expr(input).clip(min, max),
        **{name: _binary(name) for name in ("minimum", "maximum")},
        **{name: _unary(name) for name in ("tanh", "exp", "log", "sqrt")},
    }
)

_NUMPY = _COMMON | _table(
    {
        # numpy.equal compares elements, whereas torch.equal compares whole tensors.
        "equal": _binary("equal"),
        "sum": _numpy_reduction(Expr.sum),
        "max amax": _numpy_reduction(Expr.amax),
        "min amin": _numpy_reduction(Expr.amin),
    }
)

_TORCH = _COMMON | _table(
    {
        "eq": _binary("equal"),
        "clamp_min": lambda input, min: apply("maximum", input, min),
        "clamp_max": lambda input, max: apply("minimum", input, max),
        "masked_fill": lambda input, mask, value: apply("where", mask, value, input),
        "sigmoid special_expit": _unary("sigmoid"),
        "gelu": lambda input, approximate="none": input.gelu(approximate),
        "leaky_relu": lambda input, negative_slope=0.01: input.leaky_relu(negative_slope),
        "hardtanh": _hardtanh,
        "relu6": lambda input: input.clip(0, 6),
        "hardsigmoid": lambda input: (input + 3).clip(0, 6) / 6,
        "dropout": _dropout,
        "chunk": lambda input, chunks, dim=0: input.chunk(chunks, dim),
        "glu": _glu,
        "sum": _torch_reduction(Expr.sum),
        "amax": _torch_reduction(Expr.amax),
        "amin": _torch_reduction(Expr.amin),
        **{name: _torch_extreme(name) for name in ("max", "min")},
        **{name: _unary(name) for name in ("relu", "silu", "hardswish", "rsqrt")},
    }
)


def _call(
    function: Function | None, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Result:
    if function is None:
        raise TypeError(
            f"epilogue: {name} cannot be fused; apply it to the result instead, or write it with "
            "operators and Sateen's functions, such as st.where and st.exp"
        )
    try:
        return function(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise TypeError(f"epilogue: {name} cannot be fused in this form: {mismatch}") from None
        raise


def call_numpy(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Result:
    """Applies the NumPy function of this name."""
    return _call(_NUMPY.get(name), f"numpy.{name}", args, kwargs)


def call_torch(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Result:
    """Applies a PyTorch function or tensor method."""
    name = function.__name__
    if name.startswith("__"):
        name = name.strip("_")
    if name == "where" and function.__qualname__.endswith(("TensorBase.where", "Tensor.where")):
        # The method is a.where(condition, b), and the function where(condition, a, b).
        return _call(Expr.where, "Tensor.where", args, kwargs)

    kwargs = dict(kwargs)
    if not kwargs.pop("inplace", False):
        return _call(_TORCH.get(name), f"PyTorch's {name}", args, kwargs)
    # The caller may drop the result and go on with the argument, so the argument must change.
    target: Expr = args[0]
    result = call_torch(function, (Expr(target._node, target._sources), *args[1:]), kwargs)
    assert isinstance(result, Expr)  # only activations take `inplace`
    target._node, target._sources = result._node, result._sources
    return target
