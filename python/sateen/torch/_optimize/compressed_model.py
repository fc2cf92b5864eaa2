"""Runs a model of compressed-tensors through a twin, which is remade whenever the model changes.

The model's own first call would turn its weights into floats, and its layers cannot be traced.
"""

from __future__ import annotations

import operator
from itertools import chain
from typing import Any

import torch
from torch import nn

from sateen.torch import _private as private
from sateen.torch._importer.operands import has_type
from sateen.torch._optimize.weights import Weights, lent_type
from sateen.torch._quantization.foreign.parts import LayoutError
from sateen.torch._quantization.foreign.torchao_tensors import inner_tensors
from sateen.torch._quantization.foreign.twin import is_foreign, plain_table, scheme_of, twins


def is_compressed(model: nn.Module) -> bool:
    return any(scheme_of(module) is not None for module in model.modules())


class Twins:
    def __init__(self, model: nn.Module) -> None:
        self._tables: list[Any] = []
        self._tensors: list[torch.Tensor] = []
        for module in model.modules():
            self._tables += vars(module), *map(plain_table, private.members_of(module))
            if (scheme := scheme_of(module)) is not None:
                rules = scheme, scheme.weights, scheme.input_activations
                self._tables += (vars(each) for each in rules if each is not None)
            if is_foreign(module):
                own = *module.named_parameters(recurse=False), *module.named_buffers(recurse=False)
                held = (y for name, x in own if name != "bias" for y in inner_tensors(x))
                self._tensors += filter(_can_be_watched, held)
        self._members = self._read()
        self._watch = Weights(
            self._tensors, set(), set(), set(range(len(self._tensors))), lambda _: None
        )
        for weight in self._watch.lent:
            weight.core.note_copy()
        self.of: dict[nn.Module, nn.Module] = {}
        self.refusal: str | None = None
        try:
            # Its parameters must serve later calls, in any mode.
            with torch.inference_mode(False):
                self.of = twins(model)
        except LayoutError as error:
            self.refusal = f"it has a quantised layer that Sateen cannot take: {error}"

    def are_current(self) -> bool:
        members = self._read()
        return (
            len(members) == len(self._members)
            and all(map(operator.is_, members, self._members))
            and self._watch.are_current(self._tensors, capturing=False)
        )

    def _read(self) -> list[Any]:
        return list(chain.from_iterable([each.values() for each in self._tables]))


def _can_be_watched(tensor: torch.Tensor) -> bool:
    """A layer with any other is refused."""
    return not tensor.is_meta and (has_type(tensor.dtype) or lent_type(tensor) == "uint8")
