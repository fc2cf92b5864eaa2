"""How far Sateen's output for a model may be from PyTorch's."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import torch

from sateen.bench._contest import model_tolerance
from sateen.torch import QuantizedLinear


def allowed_difference(
    model: torch.nn.Module,
    expected: torch.Tensor,
    dtype: torch.dtype,
    again: Callable[[], torch.Tensor],
    precise: Callable[[], torch.Tensor],
) -> float:
    """`again()` computes `expected` anew with `model`, and `precise()` does so in float32."""
    allowed = model_tolerance(expected, dtype, precise)
    rounding = [x for x in model.modules() if isinstance(x, QuantizedLinear) and x.activations]
    if not rounding:
        return allowed
    # A last bit can send an activation to the next code, and that moves the next layer's. So two
    # right results differ by up to as much as the rounding itself moves each.
    with contextlib.ExitStack() as undo:
        for layer in rounding:
            undo.callback(
                vars(layer).update, activations=True, activation_scale=layer.activation_scale
            )
            layer.activations, layer.activation_scale = False, None
        moved = float((again() - expected).abs().max())
    # More would let a result of zeros pass.
    return max(allowed, min(allowed + 3 * moved, float(expected.abs().max()) / 2))
