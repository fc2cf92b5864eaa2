"""Dense layouts, each described by its axes from the outermost to the innermost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true


def dense_strides(shape: Sequence[int], axis_order: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(axis_order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def axis_order_of(traced: torch.Tensor) -> tuple[int, ...]:
    """Of two axes with one stride, the outer is the longer: the other has a length of 1."""

    def place(axis: int) -> tuple[int, int]:
        return -_example(traced.stride(axis)), -_example(traced.size(axis))

    return tuple(sorted(range(traced.ndim), key=place))


def has_axis_order(traced: torch.Tensor, axis_order: Sequence[int]) -> bool:
    """Whether that holds for every input of the graph. Asking adds no guard to it."""
    expected = 1
    for axis in reversed(axis_order):
        if not statically_known_true(traced.stride(axis) == expected):
            return False
        expected *= traced.size(axis)
    return True


def with_axis_order(tensor: torch.Tensor, axis_order: tuple[int, ...]) -> torch.Tensor:
    """The same values in that layout, copied only if their places differ."""
    shape, strides = tensor.shape, dense_strides(tensor.shape, axis_order)
    if tensor.storage_offset() == 0 and tensor.permute(axis_order).is_contiguous():
        return tensor.as_strided(shape, strides)
    return tensor.new_empty_strided(shape, strides).copy_(tensor)


def _example(size: Any) -> int:
    return size if isinstance(size, int) else size.node.hint or 0
