"""Defines `torch.ops.sateen`: our operations in a form that compilers and exporters can trace."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import sateen as st
from sateen.torch import _private as private
from sateen.torch._operators import quantized  # noqa: F401 (defines two more)
from sateen.torch._operators.shapes import Convolution, linear_result, matmul_result

_ACTIVATIONS: dict[str, Callable[[st.Expr], st.Expr]] = {
    "relu": st.relu,
    "relu6": partial(st.clip, min=0, max=6),
    "gelu": st.gelu,
    "gelu_tanh": partial(st.gelu, approximate="tanh"),
    "silu": st.silu,
    "sigmoid": st.sigmoid,
    "tanh": st.tanh,
    "hardswish": st.hardswish,
}

# The operators last as long as this object.
_LIBRARY: Any = torch.library.Library("sateen", "DEF")  # type: ignore[no-untyped-call]


class _Operator:
    """An operation that takes two factors, perhaps a bias, and then its settings."""

    def __init__(
        self, function: Callable[..., Any], parameters: str, result: Callable[..., Tensor]
    ) -> None:
        self._name = name = function.__name__
        self._function = function
        self._result = result
        # A convolution's result follows the layout of x, so a compiler must not change that.
        _LIBRARY.define(
            f"{name}({parameters}, *, Tensor? residual=None, str? activation=None) -> Tensor",
            tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
        )
        overload = getattr(torch.ops.sateen, name).default
        defaults = private.positional_defaults(overload)
        self._names, self._defaults = tuple(defaults), tuple(defaults.values())
        self._tensor_count = parameters.count("Tensor")

        _LIBRARY.impl(name, self._run, "CompositeExplicitAutograd")
        _LIBRARY.impl(
            name, private.refusing_gradients(name, overload), "Autograd", with_keyset=True
        )
        torch.library.register_fake(overload, self._trace, lib=_LIBRARY)

    def _run(
        self, *arguments: Any, residual: Tensor | None = None, activation: str | None = None
    ) -> Tensor:
        tensors, settings = self._split(arguments)
        epilogue = self._epilogue(residual, activation)
        # Writing into what the shape function gives keeps the traced strides true.
        out = self._result(*tensors[:2], **settings)
        self._function(*tensors, **settings, epilogue=epilogue, out=out)
        return out

    def _trace(
        self, *arguments: Any, residual: Tensor | None = None, activation: str | None = None
    ) -> Tensor:
        tensors, settings = self._split(arguments)
        self._epilogue(residual, activation)  # refuses an unknown activation
        # One meta tensor among real ones also leads here, and must not pass for a computed result.
        given = [each for each in (*tensors, residual) if each is not None]
        if not given[0].is_meta and any(each.is_meta for each in given):
            devices = ", ".join(str(each.device) for each in given)
            raise ValueError(f"{self._name}: the tensors are on {devices}; move them to one device")
        return self._result(*tensors[:2], **settings)

    def _split(self, arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The tensors and the settings. The dispatcher leaves out trailing default values."""
        values, count = arguments + self._defaults[len(arguments) :], self._tensor_count
        return values[:count], dict(zip(self._names[count:], values[count:], strict=True))

    def _epilogue(
        self, residual: Tensor | None, activation: str | None
    ) -> Callable[[st.Expr], st.Expr] | None:
        if activation is None:
            return None if residual is None else lambda y: y + residual
        if activation not in _ACTIVATIONS:
            raise ValueError(
                f"{self._name}: activation is {activation!r}; "
                f"pass None or one of {', '.join(_ACTIVATIONS)}"
            )
        function = _ACTIVATIONS[activation]
        return function if residual is None else lambda y: function(y + residual)


_LAYER = "Tensor x, Tensor weight, Tensor? bias=None"

_Operator(st.linear, _LAYER, linear_result)
_Operator(st.matmul, "Tensor a, Tensor b", matmul_result)
_Operator(
    st.conv1d,
    f"{_LAYER}, int[1] stride=1, int[1] padding=0, int[1] dilation=1, int groups=1",
    Convolution("conv1d", 1).result,
)
_Operator(
    st.conv2d,
    f"{_LAYER}, int[2] stride=1, int[2] padding=0, int[2] dilation=1, int groups=1",
    Convolution("conv2d", 2).result,
)
_Operator(
    st.conv_transpose2d,
    f"{_LAYER}, int[2] stride=1, int[2] padding=0, int[2] output_padding=0, int[2] dilation=1, "
    "int groups=1",
    Convolution("conv_transpose2d", 2).transposed_result,
)
