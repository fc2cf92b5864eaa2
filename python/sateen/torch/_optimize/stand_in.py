"""Runs a model's own methods so that their calls of the model go through Sateen."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

# Calls a module with a tuple of arguments and a dict of keywords.
Route = Callable[[torch.nn.Module, tuple[Any, ...], dict[str, Any]], Any]


class StandIn:
    """Comes before the model's class. An instance has the model's very attributes, and these."""

    __slots__ = ()
    _original: Any
    _route: Route
    _context: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._route(self._original, args, kwargs)

    @property
    def forward(self) -> Callable[..., Any]:
        @functools.wraps(self._original.forward)  # callers read the signature
        def forward(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        return forward


def stand_in(
    model: torch.nn.Module, route: Route, kind: type[StandIn] = StandIn, context: Any = None
) -> Any:
    twin: Any = object.__new__(_subclass(type(model), kind))  # type: ignore[arg-type]
    own = {"__dict__": vars(model), "_original": model, "_route": route, "_context": context}
    for name, value in own.items():
        object.__setattr__(twin, name, value)
    return twin


@functools.lru_cache(maxsize=64)
def _subclass(base: type, kind: type) -> type:
    """It has the name of the model's class, which checkpoints record."""
    members = {"__slots__": ("_original", "_route", "_context"), "__module__": base.__module__}
    return type(base)(base.__name__, (kind, base), members)
