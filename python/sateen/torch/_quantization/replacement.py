"""Turns float layers into quantised ones where they stand."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from sateen.torch import _private as private
from sateen.torch._pruning.saving import record_patterns, recorded_patterns
from sateen.torch._pruning.selection import is_pointwise, is_transposed
from sateen.torch._quantization.layers import (
    QuantizedLinear,
    QuantizedPointwise,
    QuantizedTransposed,
    settings_key,
)


def class_for(layer: nn.Module) -> type[QuantizedLinear]:
    if isinstance(layer, QuantizedLinear):
        return type(layer)
    if is_pointwise(layer):
        return QuantizedPointwise
    return QuantizedTransposed if is_transposed(layer) else QuantizedLinear


@contextlib.contextmanager
def replacing(model: nn.Module, new: Mapping[nn.Module, QuantizedLinear]) -> Iterator[None]:
    """Each layer takes the class and the tensors of its new one, and gives them back on an error.

    It stays the same object, so its hooks and every reference to it hold.
    """
    with contextlib.ExitStack() as undo:
        for layer, quantized in new.items():
            undo.callback(_become, layer, type(layer), dict(vars(layer)))
            _become(layer, type(quantized), _merged(layer, quantized))
        yield
        undo.pop_all()
    if recorded_patterns(model):
        record_patterns(model)


def _merged(layer: nn.Module, quantized: QuantizedLinear) -> dict[str, Any]:
    old, new = vars(layer), vars(quantized)
    dropped = {"weight", "sparsity"}
    if isinstance(layer, QuantizedLinear):
        dropped.add(settings_key(layer.format))
    common = vars(nn.Module())
    members = {
        kind: {name: x for name, x in old[kind].items() if name not in dropped} | new[kind]
        for kind in private.MEMBER_TABLES
    }
    return old | {name: x for name, x in new.items() if name not in common} | members


def _become(layer: nn.Module, kind: type[nn.Module], state: dict[str, Any]) -> None:
    layer.__class__ = kind
    vars(layer).clear()
    vars(layer).update(state)
