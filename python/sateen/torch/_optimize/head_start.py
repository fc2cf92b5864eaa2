"""Starts the GPU before torch.compile has checked its guards, which then take no time of their own.

If the latest calls all began with the same run of the engine on the caller's own tensors, that run
is queued at once. It writes only to new tensors. Its results are used if the call then comes to the
very same run, with the weights unchanged, and are dropped if not.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import is_
from typing import Any

import torch

from sateen.torch import _private as private
from sateen.torch._optimize.binding import Binding, Prepared, Tensors

_DEVICES = ("cuda",)  # elsewhere the run would not overlap anything
_local = threading.local()


@dataclass
class _Opening:
    """The run with which a call began."""

    binding: Binding
    prepared: Prepared
    positions: list[int]
    """Of its inputs, among the call's arguments."""
    fits: Callable[..., bool]
    has_recurred: bool = False


@dataclass
class _Attempt:
    arguments: Sequence[Any]
    expected: _Opening | None
    inputs: Sequence[Any] = ()
    results: tuple[Tensors, Any] | None = None
    seen: _Opening | None = None


class HeadStart:
    def __init__(self) -> None:
        self._opening: _Opening | None = None

    def around(self, call: Callable[[], Any], arguments: Sequence[Any]) -> Any:
        opening = self._opening
        attempt = _Attempt(arguments, opening)
        if opening and opening.has_recurred and max(opening.positions) < len(arguments):
            inputs = attempt.inputs = [arguments[at] for at in opening.positions]
            binding = opening.binding
            if (
                opening.fits(*inputs)
                and binding.weights.are_in_place()
                and not _is_capturing(inputs[0])
            ):
                attempt.results = binding.run(opening.prepared, inputs)
        _local.attempt = attempt
        try:
            return call()
        finally:
            _local.attempt, self._opening = None, attempt.seen


def claim(binding: Binding, prepared: Prepared, inputs: Tensors) -> tuple[Tensors, Any] | None:
    """The results of the call's first run, if it has been started. The weights must be current."""
    attempt: _Attempt | None = getattr(_local, "attempt", None)
    _local.attempt = None
    if attempt is None or not inputs or binding.weights.copies:
        return None
    recurs = attempt.expected is not None and attempt.expected.prepared is prepared
    if recurs and attempt.results and all(map(is_, inputs, attempt.inputs)):
        attempt.seen = attempt.expected
        return attempt.results
    places = {id(each): at for at, each in enumerate(attempt.arguments)}
    positions = [places.get(id(x), -1) for x in inputs]
    if min(positions) >= 0 and inputs[0].device.type in _DEVICES:
        attempt.seen = _Opening(binding, prepared, positions, private.layout_check(inputs), recurs)
    return None


def _is_capturing(x: torch.Tensor) -> bool:
    return x.is_cuda and torch.cuda.is_current_stream_capturing()
