"""Convolutions: how they run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from sateen import _core
from sateen._call import Call
from sateen._conv_call import CONV2D, CONV_TRANSPOSE2D
from sateen.torch._conv_filter import Filter
from sateen.torch._match import Layer
from sateen.torch._packing import WeightCache, aligned
from sateen.torch._strides import dense_strides

Pair = tuple[int, int]


class Geometry(NamedTuple):
    """A 1-D convolution is a 2-D one of height 1."""

    transposed: bool
    stride: Pair
    padding: Pair
    dilation: Pair
    output_padding: Pair
    groups: int

    def result_shape(self, x: Sequence[int], weight: Sequence[int]) -> tuple[int, ...]:
        sizes = []
        for axis in range(2 - len(x), 0):
            span = (weight[axis] - 1) * self.dilation[axis] + 1 - 2 * self.padding[axis]
            if self.transposed:
                sizes.append((x[axis] - 1) * self.stride[axis] + span + self.output_padding[axis])
            else:
                sizes.append((x[axis] - span) // self.stride[axis] + 1)
        return x[0], weight[1] * self.groups if self.transposed else weight[0], *sizes


class ConvLayer(Layer):
    def __init__(
        self,
        weights: WeightCache,
        geometry: Geometry,
        epilogue: Callable[..., Any] | None,
        traced_result: torch.Tensor,
    ) -> None:
        super().__init__()
        self._weights = weights
        self._geometry = geometry
        self._epilogue = epilogue
        self._dtype = traced_result.dtype
        # The result's axes from the outermost to the innermost: channels-last, unless changed.
        self.axis_order = (0, *range(2, traced_result.ndim), 1)

        transposed, stride, padding, dilation, output_padding, groups = geometry
        self._kind = CONV_TRANSPOSE2D if transposed else CONV2D
        self._convolve: Callable[..., None] = getattr(_core, self._kind.name)
        self._explain = getattr(_core, f"explain_{self._kind.name}")
        steps = (output_padding, dilation, groups) if transposed else (dilation, groups, 1)
        self._parameters = (stride, padding, *steps, False, "auto")

    def run(self, *arguments: Any) -> torch.Tensor:
        """Takes x, a `Filter` and the epilogue's operands."""
        scratch = self._weights.scratch
        result: torch.Tensor | None = scratch.repeat(self, arguments) if self.slot else None
        if result is not None:
            return result

        x, filter_, *operands = arguments
        shape = self._geometry.result_shape(x.shape, filter_.weight.shape)
        strides = dense_strides(shape, self.axis_order)
        result = scratch.buffer(self.slot, shape, strides, self._dtype)
        if result is None:
            result = x.new_empty_strided(shape, strides, dtype=self._dtype)
        call = self._bind(x, filter_, operands, result)
        call.run(self._convolve)
        if self._is_new((x.shape, x.stride())):
            self._note(call.explain(self._explain))
        if self.slot:
            scratch.remember(self, arguments, call.repeater(self._convolve), result)
        return result

    def _bind(
        self, x: torch.Tensor, filter_: Filter, operands: list[Any], out: torch.Tensor
    ) -> Call:
        if x.is_cpu:
            x, *operands = map(aligned, (x, *operands))
        if x.ndim == 3:
            x, out, *operands = map(_with_height, (x, out, *operands))
        weight, bias, affine = filter_
        function = self._epilogue

        def epilogue(y: Any) -> Any:
            y = y if affine is None else y * affine[0] + affine[1]
            return y if function is None else function(y, *operands)

        work = None if affine is None and function is None else epilogue
        return self._kind.bind(x, weight, bias, self._parameters, work, out, None, None)


def _with_height(operand: Any) -> Any:
    return operand.unsqueeze(-2) if getattr(operand, "ndim", 0) > 0 else operand
