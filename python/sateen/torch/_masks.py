"""Holds a pruned layer's zeros in place.

The weight stays an ordinary parameter with real zeros in it, so any code can run or save it.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

import sateen as st
from sateen.torch import _private as private
from sateen.torch._pruning.selection import as_matrix, is_transposed

# By the id of the weight: neither an optimiser nor a traced graph knows a weight's module.
_HELD: weakref.WeakValueDictionary[int, Sparsity] = weakref.WeakValueDictionary()


def sparsity_of(weight: torch.Tensor) -> Sparsity | None:
    sparsity = _HELD.get(id(weight))
    return sparsity if sparsity is not None and sparsity.holds(weight) else None


def hold(layer: torch.nn.Module, pattern: str, mask: torch.Tensor) -> None:
    """Marks `layer` as pruned. `mask` has the shape of its weight."""
    _install_hooks()
    layer.sparsity = Sparsity(layer, pattern, mask).train(layer.training)


def compress(weight: torch.Tensor, transposed: bool, pattern: str) -> st.SparseTensor:
    """Raises ValueError if a nonzero lies outside the pattern."""
    # A copy is aligned, and exporting it does not count as a write to the weight.
    values = weight.detach().clone()
    return st.sparse.from_dense(as_matrix(values, transposed), pattern)


def mask_of(weight: torch.Tensor, transposed: bool, pattern: str) -> torch.Tensor:
    """The mask that the zeros of a pruned weight show."""
    mask: torch.Tensor = compress((weight != 0).float().cpu(), transposed, pattern).mask()
    return (mask.T if transposed else mask).contiguous().view(weight.shape).to(weight.device)


def spelled(pattern: torch.Tensor) -> str:
    return ":".join(map(str, pattern.flatten().tolist()))


class Sparsity(torch.nn.Module):
    """A layer's pattern, which is saved, and its mask, which is read from the zeros on loading."""

    revision = 0  # advances whenever any weight becomes sparse
    pattern: torch.Tensor
    mask: torch.Tensor

    def __init__(self, layer: torch.nn.Module, pattern: str, mask: torch.Tensor) -> None:
        super().__init__()
        self._set_pattern(pattern, mask.device)
        self.transposed = is_transposed(layer)
        self.register_buffer("mask", mask, persistent=False)
        self._layer = weakref.ref(layer)
        self.follow(layer.get_parameter("weight"))

    def extra_repr(self) -> str:
        return self.name

    def holds(self, weight: torch.Tensor) -> bool:
        layer = self._layer()
        return self._weight() is weight and getattr(layer, "sparsity", None) is self

    def follow(self, weight: torch.Tensor) -> None:
        """Makes `weight` the tensor whose mask is held."""
        self._weight = weakref.ref(weight)
        _HELD[id(weight)] = self
        Sparsity.revision += 1
        hooks = private.gradient_hooks_of(weight)
        hooked = any(isinstance(hook, _GradientMask) for hook in hooks)
        if hooked or weight.is_inference() or not weight.is_floating_point():
            return
        # Only a weight that needs a gradient takes a hook, but a frozen one may thaw later.
        needed = weight.requires_grad
        register: Any = weight.requires_grad_().register_hook
        register(_GradientMask(weight))
        weight.requires_grad_(needed)

    def _set_pattern(self, pattern: str, device: torch.device) -> None:
        self.name = pattern
        numbers = [int(each) for each in pattern.split(":")]
        self.register_buffer("pattern", torch.tensor(numbers, device=device))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        """Runs once the layer's weight has been loaded."""
        pattern = spelled(state_dict.get(f"{prefix}pattern", self.pattern))
        weight = self._weight()
        assert weight is not None
        try:
            self.mask = mask_of(weight, self.transposed, pattern)
        except ValueError as error:
            *_, errors = arguments
            errors.append(
                f"the weight beside {prefix}pattern is not {pattern} ({error}); "
                "load it into a dense model, and prune that"
            )
            return
        self._set_pattern(pattern, weight.device)
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_layer": self._layer(), "_weight": self._weight()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy holds the copy of the weight."""
        _install_hooks()
        self.__dict__.update(state, _layer=weakref.ref(state["_layer"]))
        self.follow(state["_weight"])


class _GradientMask:
    """Keeps removed weights out of gradient norms, optimiser state and hand-written updates."""

    __torch_unserializable__ = True  # else saving the parameter warns of a lost hook

    def __init__(self, weight: torch.Tensor) -> None:
        self._weight = weakref.ref(weight)

    def __call__(self, gradient: torch.Tensor) -> torch.Tensor:
        weight = self._weight()
        sparsity = None if weight is None else sparsity_of(weight)
        return gradient if sparsity is None else gradient.where(sparsity.mask, 0)


@functools.cache
def _install_hooks() -> None:
    register_optimizer_step_post_hook(_zero_removed_weights)
    register_module_parameter_registration_hook(_follow_new_weight)


def _zero_removed_weights(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A zero gradient is not enough: there is older momentum, and Muon mixes the elements."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if (sparsity := sparsity_of(weight)) is not None:
                weight.detach().masked_fill_(~sparsity.mask, 0)


def _follow_new_weight(layer: torch.nn.Module, name: str, parameter: torch.Tensor | None) -> None:
    sparsity = private.children_of(layer).get("sparsity")
    if name == "weight" and parameter is not None and isinstance(sparsity, Sparsity):
        sparsity.follow(parameter)
