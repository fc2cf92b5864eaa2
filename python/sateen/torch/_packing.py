"""Packed copies of a model's weights, renewed when the weights change."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import sateen as st


def aligned(array: Any) -> Any:
    """`array`, copied if it is a tensor at an address that its element size does not divide.

    Parameters are like that when they are mapped from a safetensors file with an unpadded header.
    """
    if isinstance(array, torch.Tensor) and array.data_ptr() % array.element_size():
        return array.clone()
    return array


class WeightCache:
    """One packed copy per parameter, shared by all graphs of a model."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, bool], _PackedCopy] = {}

    def prepare(self, weight: torch.Tensor, transposed: bool) -> torch.Tensor | st.PackedWeight:
        """The current values of `weight`, as `st.linear` takes them."""
        # A GPU reads weights in place: that costs no memory, and to look for changes there would
        # take a synchronisation. Inference tensors do not count their changes.
        if weight.is_cuda or not isinstance(weight, torch.nn.Parameter) or weight.is_inference():
            in_place: torch.Tensor = aligned(weight.T if transposed else weight)
            return in_place
        key = (id(weight), transposed)
        copy = self._copies.get(key)
        if copy is None or not copy.is_current(weight):
            copy = self._copies[key] = _PackedCopy(weight, transposed, partial(self._drop, key))
        return copy.packed

    def clear(self) -> None:
        self._copies.clear()

    def _drop(self, key: tuple[int, bool], _: object) -> None:
        self._copies.pop(key, None)


class _PackedCopy:
    def __init__(
        self, weight: torch.Tensor, transposed: bool, on_free: Callable[[object], None]
    ) -> None:
        self._watch = weakref.ref(weight, on_free)
        self._state = _state(weight)
        values = weight.detach()
        self.packed = st.pack(aligned(values.T if transposed else values))

        # PyTorch does not count writes through `weight.data`, and comparing the whole weight would
        # cost as much as a small product. A wrapped diagonal meets every row and every column.
        (rows, columns), (row_stride, column_stride) = values.shape, values.stride()
        steps = np.arange(max(rows, columns) if values.numel() else 0)
        self._offsets = steps % rows * row_stride + steps % columns * column_stride
        span = int(self._offsets.max(initial=-1)) + 1
        bits = torch.int32 if values.element_size() == 4 else torch.int16
        self._memory = np.from_dlpack(values.as_strided((span,), (1,)).view(bits))
        self._diagonal = self._read_diagonal()

    def is_current(self, weight: torch.Tensor) -> bool:
        return _state(weight) == self._state and self._read_diagonal() == self._diagonal

    def _read_diagonal(self) -> bytes:
        return bytes(self._memory[self._offsets].data)


def _state(weight: torch.Tensor) -> tuple[object, ...]:
    return weight._version, weight.data_ptr(), weight.dtype, weight.shape, weight.stride()
