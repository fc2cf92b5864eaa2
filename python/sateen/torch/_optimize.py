"""The optimised model."""

from __future__ import annotations

import inspect
import itertools
import types
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from sateen.torch._backend import NEEDS_GRADIENTS, Backend
from sateen.torch._report import LayerReport, Report
from sateen.torch._rewrite import Site
from sateen.torch._saving import held_patterns, recorded_patterns

_TRAINING = "the model is in training mode; call its eval()"
_NOT_TRACED = "not in a traced graph: unused, inside a fused PyTorch operator, or run eagerly"
_PRODUCTS = (torch.nn.Linear, torch.nn.modules.conv._ConvNd)
_serial_numbers = itertools.count()


def optimize(
    model: torch.nn.Module, example_inputs: tuple[Any, ...] | Mapping[str, Any]
) -> torch.nn.Module:
    """Returns a module that is called like `model` and runs its matrix layers in Sateen.

    `model` is not changed, and the two share their parameters. Inputs of other shapes are traced
    when they first come. In training mode, or when a call needs gradients, the result runs `model`
    itself and warns once.

    Args:
        model: Any module, in evaluation mode.
        example_inputs: A tuple of arguments or a dict of keywords. The model is run on them once,
            so that the first real call is fast and `report` has something to show.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"optimize: model is a {type(model).__name__}; it must be a torch.nn.Module"
        )
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}
    if isinstance(example_inputs, tuple):
        args = example_inputs
    elif isinstance(example_inputs, Mapping):
        kwargs = dict(example_inputs)
    else:
        raise TypeError(
            f"optimize: example_inputs is a {type(example_inputs).__name__}; it must be a tuple of "
            "arguments, such as (x,), or a dict of keywords"
        )

    fast = OptimizedModel(model.model if isinstance(model, OptimizedModel) else model)
    if recorded_patterns(fast.model) and not held_patterns(fast.model):
        warnings.warn(
            "optimize: this model was saved pruned, but runs dense until restore_sparsity(model)",
            stacklevel=2,
        )
    if fast.is_training():
        # Running the example would move the statistics of batch normalisation.
        fast.backend.fall_back(_TRAINING)
        return fast
    with torch.no_grad():
        args, kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        fast(*args, **kwargs)
    return fast


def report(fast: torch.nn.Module) -> Report:
    """Says for each layer of the latest call which kernel ran and what was fused, or why not."""
    if not isinstance(fast, OptimizedModel):
        raise TypeError(f"report: got a {type(fast).__name__}; pass what optimize returned")
    names = {
        id(tensor): name.removesuffix(".weight")
        for name, tensor in (
            *fast.model.named_buffers(),
            *fast.model.named_parameters(remove_duplicate=False),
        )
    }
    layers = []
    traced: set[int] = set()
    for (_, weights), sites in fast.backend.ran.items():
        traced.update(weights)
        for site, weight in zip(sites, weights, strict=True):
            layers.append(_describe(site, names.get(weight, site.name)))
    for name, module in fast.model.named_modules():
        # A parametrised weight is computed, and traced from the parameters that it is made of.
        if isinstance(module, _PRODUCTS) and traced.isdisjoint(map(id, module.parameters())):
            reason = fast.backend.fallback or _NOT_TRACED
            layers.append(LayerReport(name or "weight", reason=reason))
    return Report(tuple(layers))


def _describe(site: Site, name: str) -> LayerReport:
    layer = site.layer
    if layer is None:
        return LayerReport(name, reason=site.reason)
    return LayerReport(
        name,
        layer.kernel,
        layer.config,
        site.fused,
        tuned=layer.tuned,
        gain=layer.gain,
        pattern=layer.pattern,
    )


class OptimizedModel(torch.nn.Module):
    """Sends each call through the rewritten graphs if it can, else through the model itself."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.training = model.training
        self.backend = Backend()
        self._parts = tuple(model.modules())
        self._compiled = torch.compile(_private_caller(model), backend=self.backend)
        weakref.finalize(self, self.backend.weights.clear)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self.backend.begin_call()
        if self.is_training():
            self.backend.fall_back(_TRAINING)
        elif torch.is_grad_enabled() and self._needs_gradients(args, kwargs):
            self.backend.fall_back(NEEDS_GRADIENTS)
        else:
            # By default, hooks that are registered after tracing would be ignored.
            with torch._dynamo.config.patch(skip_nnmodule_hook_guards=False):
                return self._compiled(*args, **kwargs)
        return self.model(*args, **kwargs)

    def is_training(self) -> bool:
        # Walking the module tree takes longer than a small layer, so it is done only to confirm.
        if not any(module.training for module in self._parts):
            return False
        self._parts = tuple(self.model.modules())
        return any(module.training for module in self._parts)

    def _needs_gradients(self, *inputs: Any) -> bool:
        tensors = itertools.chain(self.model.parameters(), tree_leaves(inputs))
        return any(isinstance(each, torch.Tensor) and each.requires_grad for each in tensors)

    def __getattr__(self, name: str) -> Any:
        """Lends the model's attributes, but not its methods, which would bypass Sateen unseen."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            attribute = getattr(super().__getattr__("model"), name)
        if inspect.ismethod(attribute):
            raise AttributeError(f"only forward is optimised; call {name} on the original model")
        return attribute

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy traces its own copy of the model."""
        return OptimizedModel, (self.model,)


def _private_caller(model: torch.nn.Module) -> Callable[..., Any]:
    """A function that calls `model` and has a code object of its own.

    torch.compile counts recompilations by code object and remembers varying sizes by its name, so
    models that shared one would use up each other's limit.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    code = call.__code__.replace(co_name=f"sateen_model_{next(_serial_numbers)}")
    return types.FunctionType(code, call.__globals__, closure=call.__closure__)
