"""The unwritten results of our PyTorch operators, for sizes that may be symbolic.

These check what a result's shape depends on. The core checks the rest when the operator runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from sateen.torch._private import check_value as _check

Steps: TypeAlias = int | Sequence[int]


def linear_result(x: Tensor, weight: Tensor) -> Tensor:
    def refusal() -> str:
        return (
            f"linear: x has shape {list(x.shape)} and weight {list(weight.shape)}; "
            "they must be [..., K] and [N, K]"
        )

    _check(x.ndim >= 1 and weight.ndim == 2, refusal)
    _check(x.shape[-1] == weight.shape[1], refusal)
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


def matmul_result(a: Tensor, b: Tensor) -> Tensor:
    def refusal() -> str:
        return (
            f"matmul: a has shape {list(a.shape)} and b {list(b.shape)}; they must be "
            "[..., M, K] or [K], and [..., K, N] or [K], with leading axes that broadcast"
        )

    _check(a.ndim >= 1 and b.ndim >= 1, refusal)
    _check(a.shape[-1] == b.shape[-2 if b.ndim > 1 else 0], refusal)
    try:
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        raise ValueError(refusal()) from error
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return a.new_empty((*batch, *a.shape[-2:-1], *columns))


class Convolution(NamedTuple):
    """One kind of convolution. Its methods take the operator's arguments, less the bias."""

    name: str
    spatial_axes: int

    def result(
        self, x: Tensor, weight: Tensor, stride: Steps, padding: Steps, dilation: Steps, groups: int
    ) -> Tensor:
        axes = self._axes(x, weight, stride, padding, dilation)
        sizes = [(size + 2 * pad - span) // step + 1 for size, span, step, pad in axes]
        return self._empty(x, weight, weight.shape[1] * groups, weight.shape[0], sizes)

    def transposed_result(
        self,
        x: Tensor,
        weight: Tensor,
        stride: Steps,
        padding: Steps,
        output_padding: Steps,
        dilation: Steps,
        groups: int,
    ) -> Tensor:
        axes = self._axes(x, weight, stride, padding, dilation)
        extras = self._per_axis("output_padding", output_padding, least=0)
        sizes = [
            (size - 1) * step + span - 2 * pad + extra
            for (size, span, step, pad), extra in zip(axes, extras, strict=True)
        ]
        _check(groups >= 1, lambda: f"{self.name}: groups is {groups}; it must be at least 1")
        return self._empty(x, weight, weight.shape[0], weight.shape[1] * groups, sizes)

    def _axes(
        self, x: Tensor, weight: Tensor, stride: Steps, padding: Steps, dilation: Steps
    ) -> list[tuple[int, int, int, int]]:
        """x's size, the filter's span, the stride and the padding along each spatial axis."""
        count = self.spatial_axes
        if weight.ndim != count + 2 or x.ndim not in (count + 1, count + 2):
            rule = f"they must have {count + 2} axes, of which x may lack the first"
            raise ValueError(self._refusal(x, weight, rule))
        gaps = self._per_axis("dilation", dilation, least=1)
        spans = [(taps - 1) * gap + 1 for taps, gap in zip(weight.shape[2:], gaps, strict=True)]
        steps = self._per_axis("stride", stride, least=1)
        pads = self._per_axis("padding", padding, least=0)
        return list(zip(x.shape[-count:], spans, steps, pads, strict=True))

    def _per_axis(self, name: str, steps: Steps, least: int) -> Sequence[int]:
        values = [steps] * self.spatial_axes if isinstance(steps, int) else steps
        if len(values) != self.spatial_axes or min(values) < least:
            raise ValueError(
                f"{self.name}: {name} is {steps}; pass an integer of at least {least}, "
                "or one for each spatial axis"
            )
        return values

    def _empty(
        self, x: Tensor, weight: Tensor, channels: int, filters: int, sizes: Sequence[int]
    ) -> Tensor:
        axis = x.ndim - 1 - self.spatial_axes
        _check(
            x.shape[axis] == channels,
            lambda: self._refusal(x, weight, f"with these groups x must have {channels} channels"),
        )
        for size in sizes:
            _check(size >= 1, lambda: self._refusal(x, weight, f"the result would be {sizes}"))

        order = list(range(x.ndim))
        last = self._is_channels_last(x)
        if last or (last is None and self._is_channels_last(weight)):
            order.append(order.pop(axis))
        shape = (*x.shape[:axis], filters, *sizes)
        return torch.empty_permuted(shape, order, dtype=x.dtype, device=x.device)

    def _is_channels_last(self, tensor: Tensor) -> bool | None:
        """None if it has both layouts. A compiler may change the stride of an axis of size 1."""
        channels = -1 - self.spatial_axes
        long_axes = [axis for axis in range(channels + 1, 0) if tensor.shape[axis] > 1]
        if not long_axes or tensor.shape[channels] == 1:
            return None
        return all(0 < tensor.stride(channels) < tensor.stride(axis) for axis in long_axes)

    def _refusal(self, x: Tensor, weight: Tensor, rule: str) -> str:
        return f"{self.name}: x has shape {list(x.shape)} and weight {list(weight.shape)}; {rule}"
