"""What the layers between the products share at run time: attention, norms and pooling."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from sateen import _core
from sateen._call import Call
from sateen.torch._handover import Reader, empty_feature_major, prefer_feature_major
from sateen.torch._match import Layer, layer_of
from sateen.torch._packing import WeightCache, aligned
from sateen.torch._strides import dense_strides


class Step(Layer, ABC):
    """Each argument is a tensor or None, and the result has the type of the first."""

    def __init__(self, weights: WeightCache, name: str, axis_order: tuple[int, ...]) -> None:
        """`name` is the core's for the operation."""
        super().__init__()
        self._weights = weights
        self._operation: Callable[..., None] = getattr(_core, name)
        self._explain: Callable[..., _core.Explanation] = getattr(_core, f"explain_{name}")
        self.name = name
        self.axis_order = axis_order  # of the result, from the outermost to the innermost
        self.work: tuple[str, ...] = ()  # what the report lists as fused

    def run(self, *arguments: Any, readers: Sequence[Reader] = ()) -> torch.Tensor:
        """`readers` are the layers that the result goes to, if nothing else reads it."""
        scratch = self._weights.scratch
        result: torch.Tensor | None = scratch.repeat(self, arguments) if self.slot else None
        if result is not None:
            return result

        first = arguments[0]
        result = self._empty(first, self._result_shape(*arguments), readers)
        call = self._bind(result, *(map(aligned, arguments) if first.is_cpu else arguments))
        call.run(self._operation)
        tensors = (each for each in (*arguments, result) if each is not None)
        if self._is_new([(each.shape, each.stride(), each.dtype) for each in tensors]):
            self._note(call.explain(self._explain))
        if self.slot:
            scratch.remember(self, arguments, call.repeater(self._operation), result)
        return result

    def _empty(
        self, like: torch.Tensor, shape: tuple[int, ...], readers: Sequence[Reader]
    ) -> torch.Tensor:
        if prefer_feature_major(readers):
            return empty_feature_major(shape, like.dtype, like.device)
        strides = dense_strides(shape, self.axis_order)
        kept = self._weights.scratch.buffer(self.slot, shape, strides, like.dtype)
        return like.new_empty_strided(shape, strides) if kept is None else kept

    @abstractmethod
    def _result_shape(self, *arguments: Any) -> tuple[int, ...]: ...

    @abstractmethod
    def _bind(self, out: torch.Tensor, *arguments: Any) -> Call:
        """The call must read its arguments where they lie, since it may be repeated."""


def step_of(node: Node) -> Step | None:
    layer = layer_of(node)
    return layer if isinstance(layer, Step) else None
