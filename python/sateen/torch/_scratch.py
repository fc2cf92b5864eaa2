"""Lets the steps of a graph on the CPU repeat their latest call, with nothing to prepare.

Each kernel pushes the interpreter out of the caches, so describing one call to the core takes about
0.1 ms there, as long as a small layer. A result that stays in the graph therefore goes to a buffer
that is kept. A step that uses only such buffers and parameters finds its arguments unchanged.
"""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from sateen import _core
from sateen._tuning import is_tuning
from sateen.torch._changes import Places, is_aligned, storage_address
from sateen.torch._queue import enqueue, run_queued

# Writing a larger result takes milliseconds, beside which preparing the call hardly counts.
_MAX_BYTES = 8 << 20


class _Prepared(NamedTuple):
    arguments: tuple[Any, ...]
    # These are read where they lie, and assigning to `.data` moves them.
    parameters: list[torch.Tensor]
    places: Places
    run: Callable[[], object] | None
    result: Any
    tuning_revision: int

    def suits(self, arguments: tuple[Any, ...]) -> bool:
        return (
            (
                all(map(operator.is_, arguments, self.arguments))
                or all(map(_is_same, arguments, self.arguments))
            )
            and (not self.parameters or self.places.are_those_of(self.parameters))
            # A step has to see which plan it gets, for the report.
            and self.tuning_revision == _core.tuning_revision()
            and not is_tuning()
        )


class Scratch(threading.local):
    """The buffers and prepared calls of one model, for each thread that calls it."""

    def __init__(self) -> None:
        self._buffers: dict[object, torch.Tensor] = {}
        self._calls: dict[object, _Prepared] = {}

    def buffer(
        self,
        slot: object | None,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: torch.dtype,
    ) -> torch.Tensor | None:
        """None if there is no slot, or the size is too large."""
        if slot is None or math.prod(shape) * dtype.itemsize > _MAX_BYTES:
            return None
        buffer = self._buffers.get(slot)
        if buffer is None or buffer.shape != shape or buffer.dtype != dtype:
            buffer = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
            self._buffers[slot] = buffer
        return buffer

    def remember(
        self,
        step: object,
        arguments: tuple[Any, ...],
        run: Callable[[], object] | None,
        result: torch.Tensor | Sequence[torch.Tensor],
    ) -> None:
        """Keeps a call that has just been made, if it can recur."""
        kept = set(map(storage_address, self._buffers.values()))
        results = (result,) if isinstance(result, torch.Tensor) else result
        tensors = [each for each in (*results, *arguments) if isinstance(each, torch.Tensor)]
        # A scalar's value becomes part of a kernel's call, wherever it lies.
        if run is not None and any(each.ndim == 0 for each in tensors):
            return
        others = [each for each in tensors if storage_address(each) not in kept]
        if all(map(_is_parameter_in_place, others)):
            revision = _core.tuning_revision()
            self._calls[step] = _Prepared(arguments, others, Places(others), run, result, revision)

    def repeat(self, step: object, arguments: tuple[Any, ...]) -> Any:
        """Queues the step's latest call again, if it had these very arguments.

        Otherwise it runs the queue, so that the step can run at once, and returns None.
        """
        call = self._calls.get(step)
        if call is None or not call.suits(arguments):
            self._calls.pop(step, None)
            run_queued()
            return None
        if call.run is not None:
            enqueue(call.run)
        return call.result

    def view(self, step: object, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(*arguments)`. If that only views a buffer, it is the same object each time."""
        result = self.repeat(step, arguments)
        if result is None:
            result = function(*arguments)
            self.remember(step, arguments, None, result)
        return result


def _is_same(a: object, b: object) -> bool:
    """Sizes, and lists of them, are made anew in each call."""
    return a is b or (isinstance(a, int | list) and a == b)


def _is_parameter_in_place(tensor: torch.Tensor) -> bool:
    """A copy of an unaligned tensor would become part of the call."""
    return isinstance(tensor, torch.nn.Parameter) and is_aligned(tensor)
