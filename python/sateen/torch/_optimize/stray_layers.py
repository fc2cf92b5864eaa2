"""Reaches the layers that eager code calls, as in a loop over experts that breaks the graph.

torch.compile starts no graph in PyTorch's own modules. So for the length of a call, each of them
is called through a function of ours, in the place that `Module.compile` uses.
"""

from __future__ import annotations

import contextlib
import itertools
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import nn

from sateen.torch import _private as private
from sateen.torch._optimize.layers import tensor_ids
from sateen.torch._optimize.log import CallLog
from sateen.torch._quantization.layers import (
    QuantizedLinear,
    QuantizedPointwise,
    QuantizedTransposed,
)

_PRODUCTS = (
    *(nn.Linear, nn.Conv1d, nn.Conv2d, nn.ConvTranspose1d, nn.ConvTranspose2d),
    *(QuantizedLinear, QuantizedPointwise, QuantizedTransposed),
)
_serial_numbers = itertools.count()


class StrayLayers:
    def __init__(self, model: nn.Module, log: CallLog) -> None:
        """Takes those of which `log`, that of a call of `model`, knows nothing."""
        self._calls: list[tuple[nn.Module, Callable[..., Any]]] = []
        if log.fallback or (log.uses and all(graph.leads for graph, _ in log.uses)):
            return
        traced = {each for _, ids in log.uses for each in ids}
        # Layers that are alike share their graphs, and the limit on those.
        callers: dict[str, Callable[..., Any]] = {}
        for layer in _outermost(model):
            if traced.isdisjoint(tensor_ids(layer)):
                caller = callers.setdefault(
                    repr(layer), with_own_code(private.call_module, "layer")
                )
                self._calls.append((layer, partial(caller, layer)))

    def __bool__(self) -> bool:
        return bool(self._calls)

    @contextlib.contextmanager
    def reached(self) -> Iterator[None]:
        """Other threads' calls of the layers still run as they would have."""
        taken = [layer for layer, call in self._calls if private.redirect(layer, call)]
        try:
            yield
        finally:
            for layer in taken:
                private.redirect(layer, None)


def with_own_code(function: Any, name: str) -> Callable[..., Any]:
    """torch.compile counts recompilations by code object, and remembers varying sizes by name."""
    code = function.__code__.replace(co_name=f"{name}_{next(_serial_numbers)}")
    return types.FunctionType(code, function.__globals__, closure=function.__closure__)


def _outermost(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if type(child) not in (nn.Sequential, *_PRODUCTS):
            yield from _outermost(child)
        elif any(isinstance(each, _PRODUCTS) for each in child.modules()):
            yield child
