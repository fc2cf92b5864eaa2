"""Pickles a wrapper even if something that was attached to it, such as a lambda, cannot be."""

from __future__ import annotations

import io
import pickle
import warnings
from collections import OrderedDict
from typing import Any

import torch


def picklable_state(module: torch.nn.Module) -> dict[str, Any]:
    """The module's state, less the hooks and attributes that pickle refuses, with warnings."""
    state = {}
    for name, value in module.__getstate__().items():  # type: ignore[no-untyped-call]
        if name.endswith("_hooks") and isinstance(value, OrderedDict):
            kept = (each for each in value.items() if _survives(each[1], f"one of its {name}"))
            state[name] = OrderedDict(kept)
        elif _survives(value, f"its attribute {name}"):
            state[name] = value
    return state


class _Trial(pickle.Pickler):
    def persistent_id(self, obj: Any) -> int | None:
        """Skips tensors, which are large, and modules, which may lead back to the wrapper."""
        return id(obj) if isinstance(obj, torch.Tensor | torch.nn.Module) else None


def _survives(value: object, description: str) -> bool:
    try:
        _Trial(io.BytesIO()).dump(value)
    except Exception as error:  # each object refuses in its own way
        warnings.warn(f"the optimised module is saved without {description}: {error}", stacklevel=2)
        return False
    return True
