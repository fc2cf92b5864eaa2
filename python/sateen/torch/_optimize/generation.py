"""Points a model's `generate` at optimised calls, with the model left as it is."""

from __future__ import annotations

import copy
import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch


def generating(model: Any, call: Callable[..., Any]) -> Callable[..., Any]:
    """`model.generate`, in which `call(module, args, kwargs)` runs the model and its encoder."""
    stand_in = _stand_in(model, call)
    if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        encoder = _stand_in(model.get_encoder(), call)
        stand_in.get_encoder = lambda: encoder
    # With a static cache, Hugging Face would hand the call to torch.compile once more.
    stand_in.get_compiled_call = lambda _: stand_in.forward
    generate: Callable[..., Any] = stand_in.generate
    return generate


def _stand_in(module: torch.nn.Module, call: Callable[..., Any]) -> Any:
    @functools.wraps(module.forward)  # `generate` reads the signature
    def forward(*args: Any, **kwargs: Any) -> Any:
        return call(module, args, kwargs)

    stand_in = copy.copy(module)
    stand_in.forward = forward
    # The module's hooks run in `call`.
    stand_in._forward_hooks, stand_in._forward_pre_hooks = OrderedDict(), OrderedDict()
    return stand_in
