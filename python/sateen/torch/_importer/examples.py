"""The example's tensors, with their names and the axes that may vary."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import Dim

from sateen.torch import _private as private

# PyTorch fixes a size whose example is less, and assumes that the others are never less.
LEAST_TRACED = 2


@dataclass
class Input:
    name: str
    tensor: torch.Tensor
    declared: dict[int, Any] = field(default_factory=dict)
    """What `dynamic_shapes` says of its axes."""


class Example:
    """`args` and `kwargs` are stand-ins for tracing, which does not read their values."""

    def __init__(self, model: torch.nn.Module, given: object, dynamic_shapes: Any) -> None:
        args, kwargs = _arguments(given)
        named = _named(model, args, kwargs)
        model = private.with_absent_buffers_last(model)
        self.model = model = _with_named_keywords(model, kwargs) if dynamic_shapes else model
        kwargs = {name: kwargs[name] for name in named if name in kwargs}
        self.inputs = [
            Input("_".join(map(str, path)), leaf)
            for path, leaf in private.leaves(named)
            if isinstance(leaf, torch.Tensor)
        ]
        if not self.inputs:
            raise ValueError("build: example_inputs holds no tensor")
        if isinstance(
            dynamic_shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs
        ):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)  # type: ignore[no-untyped-call]
        self.dynamic_shapes = dynamic_shapes

        # A tensor that is given twice must still be two inputs.
        args, kwargs = private.map_tensors(torch.Tensor.detach, (args, kwargs))
        if dynamic_shapes:
            self._declare(model, args, kwargs)
        stand_ins = map(_stand_in, self.inputs)
        self.args, self.kwargs = private.map_tensors(lambda _: next(stand_ins), (args, kwargs))

    def _declare(self, model: torch.nn.Module, args: Any, kwargs: Any) -> None:
        try:
            declared = private.declared_axes(model, args, kwargs, self.dynamic_shapes)
        except Exception as error:
            raise ValueError(f"build: dynamic_shapes does not fit the example: {error}") from error
        tensors = [x for _, x in private.leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        for each, tensor in zip(self.inputs, tensors, strict=True):
            for axis, dim in declared.get(id(tensor), {}).items():
                if not -tensor.ndim <= axis < tensor.ndim:
                    raise ValueError(f"build: dynamic_shapes: {each.name} has no axis {axis}")
                each.declared[axis % tensor.ndim] = dim


def _arguments(given: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(given, torch.Tensor):
        return (given,), {}
    if isinstance(given, tuple):
        return tuple(given), {}
    if isinstance(given, Mapping):
        return (), dict(given)
    raise TypeError(
        f"build: example_inputs is a {type(given).__name__}; it must be a tensor, a tuple of "
        "arguments or a dict of keywords"
    )


def _named(model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments by name: the positional ones, then the others in the order of `forward`."""
    signature = inspect.signature(model.forward)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(
            f"build: example_inputs does not fit the model's forward: {error}"
        ) from None
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        is_keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        named |= value if is_keywords else {name: value}
    return named


def _with_named_keywords(model: torch.nn.Module, keywords: Mapping[str, Any]) -> torch.nn.Module:
    """torch.export cannot match `dynamic_shapes` to what `forward` takes as `**kwargs`.

    So those become parameters of a twin, which shares the model's weights and submodules.
    """
    signature = inspect.signature(model.forward)
    unnamed = [name for name in keywords if name not in signature.parameters]
    if not unnamed:
        return model
    *own, _ = signature.parameters.values()
    added = (inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in unnamed)
    twin = copy.copy(model)
    inner = twin.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        return inner(*args, **kwargs)

    forward.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
    twin.forward = forward
    return twin


def _stand_in(given: Input) -> torch.Tensor:
    """Has the example's layout, but no dynamic size that PyTorch would fix."""
    shape = list(given.tensor.shape)
    for axis, dim in given.declared.items():
        if isinstance(dim, Dim):
            root, a, b = private.linear_form(dim)
            if root.min <= (shape[axis] - b) // a < LEAST_TRACED <= root.max:
                shape[axis] = a * LEAST_TRACED + b
        elif getattr(dim, "type", None) == Dim.DYNAMIC.type:
            shape[axis] = max(shape[axis], LEAST_TRACED)
    if shape == list(given.tensor.shape):
        return torch.empty_like(given.tensor)
    return given.tensor.new_empty(shape)
