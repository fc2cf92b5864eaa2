"""Compares engines with the PyTorch models that they were built from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import sateen as st
from sateen.torch import build

# As a share of the largest element. A GPU may take float32 products in tf32.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
_TF32_TOLERANCE = 4e-3


class Model(torch.nn.Module):
    """Calls `function(self, *inputs)`. Its parts are modules, parameters or buffers."""

    def __init__(self, function: Callable[..., Any], **parts: Any) -> None:
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)
        self.eval()

    def forward(self, *x: Any) -> Any:
        return self.function(self, *x)


def tensors_in(result: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)]


def differences(engine: st.Engine, results: Any, expected: Any) -> dict[str, str]:
    """By the name of each output that is wrong."""
    found = {}
    for name, got, wanted in zip(
        engine.outputs, tensors_in(results), tensors_in(expected), strict=True
    ):
        share = max(_TOLERANCES.get(wanted.dtype, 0), _TF32_TOLERANCE * got.is_cuda)
        allowed = 0.0
        if wanted.is_floating_point() and wanted.numel():
            allowed = share * wanted.float().nan_to_num(0, 0, 0).abs().max().item()
        try:
            torch.testing.assert_close(got, wanted, rtol=0, atol=allowed, equal_nan=True)
        except AssertionError as error:
            found[name] = " ".join(str(error).split())
    return found


def assert_agrees(engine: st.Engine, model: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
    with torch.no_grad():
        expected = model(*args, **kwargs)
    named = {name: x for name, x in kwargs.items() if isinstance(x, torch.Tensor)}
    wrong = differences(engine, engine(*tensors_in(args), **named), expected)
    assert not wrong, "\n".join(f"{name}: {how}" for name, how in wrong.items())


def checked(model: torch.nn.Module, *inputs: Any, **settings: Any) -> st.Engine:
    """An engine that agrees with the model on the example."""
    engine = build(model, inputs, **settings)
    assert_agrees(engine, model, *inputs)
    return engine
