"""Lets layers on the CPU repeat their latest call, with nothing to prepare.

Each kernel pushes the interpreter out of the caches, so describing one call to the core takes about
0.1 ms there, as long as a small layer. A result that only other layers read therefore goes to a
buffer that is kept. A layer that reads and writes only such buffers finds its arguments unchanged.
"""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from sateen import _core

# Writing a larger result takes milliseconds, beside which preparing the call hardly counts.
_MAX_BYTES = 8 << 20


class _Prepared(NamedTuple):
    arguments: tuple[Any, ...]
    run: Callable[[], object]
    result: torch.Tensor
    tuning_revision: int


class Scratch(threading.local):
    """The buffers and prepared calls of one model, for each thread that calls it."""

    def __init__(self) -> None:
        self._buffers: dict[object, torch.Tensor] = {}
        self._calls: dict[object, _Prepared] = {}

    def empty(
        self,
        slot: object | None,
        like: torch.Tensor,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: torch.dtype,
    ) -> torch.Tensor:
        """The slot's buffer; a new tensor if there is no slot or the size is too large."""
        if slot is None or math.prod(shape) * dtype.itemsize > _MAX_BYTES:
            return like.new_empty_strided(shape, strides, dtype=dtype)
        buffer = self._buffers.get(slot)
        if buffer is None or buffer.shape != shape:
            buffer = self._buffers[slot] = like.new_empty_strided(shape, strides, dtype=dtype)
        return buffer

    def owns(self, *values: object) -> bool:
        return set(map(id, self._buffers.values())).issuperset(map(id, values))

    def remember(
        self,
        layer: object,
        arguments: tuple[Any, ...],
        run: Callable[[], object],
        result: torch.Tensor,
    ) -> None:
        self._calls[layer] = _Prepared(arguments, run, result, _core.tuning_revision())

    def repeat(self, layer: object, arguments: tuple[Any, ...]) -> torch.Tensor | None:
        """Runs the layer's latest call again if it had these very arguments; else None."""
        call = self._calls.get(layer)
        if call is None:
            return None
        if all(map(operator.is_, arguments, call.arguments)):
            call.run()
            # If that tuned the layer, it runs once more and sees which plan it has now.
            if call.tuning_revision == _core.tuning_revision():
                return call.result
        del self._calls[layer]
        return None
