"""A model's parameters, buffers and constants, under the model's own names."""

from __future__ import annotations

from collections.abc import Hashable

import torch
from torch.export import ExportedProgram

from sateen._engine.description import Description, Value
from sateen.torch._masks import sparsity_of


class Weights:
    def __init__(
        self, description: Description, model: torch.nn.Module, program: ExportedProgram
    ) -> None:
        self._description = description
        self._tensors: dict[str, torch.Tensor] = {
            **dict(model.named_parameters(remove_duplicate=False)),
            **dict(model.named_buffers(remove_duplicate=False)),
        }
        self._saved = list(dict.fromkeys([*self._tensors, *model.state_dict()]))
        for name, constant in program.constants.items():
            if isinstance(constant, torch.Tensor):
                self._tensors.setdefault(name, constant)
        first: dict[Hashable, str] = {}
        self._first_names = {
            name: first.setdefault(_identity(tensor), name)
            for name, tensor in self._tensors.items()
        }
        self._values: dict[str, Value] = {}

    def state(self, name: str) -> None:
        """Marks a tensor that the model writes to, before anything reads it."""
        name = self._first_names[name]
        self._values[name] = self._description.state(name, self._tensors[name])

    def update(self, name: str, value: Value) -> None:
        self._description.update(self._first_names[name], value)

    def read(self, name: str) -> Value:
        name = self._first_names[name]
        if name not in self._values:
            tensor = self._tensors[name]
            if (sparsity := sparsity_of(tensor)) is not None:
                tensor = tensor.detach().where(sparsity.mask, 0)
                self._description.patterns[name] = sparsity.name, sparsity.transposed
            self._values[name] = self._description.weight(name, tensor)
        return self._values[name]

    def name_the_rest(self) -> None:
        """Lets `update_weights` take the model's whole state dict."""
        for name in self._saved:
            first = self._first_names.get(name)
            if first not in self._values:
                self._description.unused.append(name)
            elif first != name:
                self._description.aliases[name] = first


def _identity(tensor: torch.Tensor) -> Hashable:
    """Is the same for tied weights, also if they are separate parameters on the same memory."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return id(tensor)
    address = tensor.data_ptr() or id(tensor)
    return address, tensor.device, tensor.dtype, tensor.shape, tensor.stride()
