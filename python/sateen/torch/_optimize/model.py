"""The optimised model."""

from __future__ import annotations

import contextlib
import itertools
import operator
import types
import warnings
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map_only

from sateen.torch._optimize.backend import NEEDS_GRADIENTS, Backend, CallLog
from sateen.torch._optimize.describe import describe
from sateen.torch._optimize.generation import generating
from sateen.torch._optimize.inspection import timing, tuning_with_progress
from sateen.torch._optimize.wrapper import Wrapper
from sateen.torch._pruning.saving import held_patterns, recorded_patterns
from sateen.torch._report import Report

Inputs = tuple[Any, ...] | Mapping[str, Any]

_TRAINING = "the model is in training mode; call its eval()"
_FORWARD_MODE = "forward-mode differentiation is on; call the model outside jvp or dual_level"
# Generation needs graphs for the prompt and for later steps, and again for each kind of cache.
_GENERATION_LIMIT_FACTOR = 4
_serial_numbers = itertools.count()
_is_in_training = operator.attrgetter("training")
# By default, hooks that are registered after tracing would be ignored, and so would a parameter's
# new type or shape. `patch` takes far longer.
_guard_all = torch._dynamo.config._make_closure_patcher(
    skip_nnmodule_hook_guards=False, skip_tensor_guards_with_matching_dict_tags=False
)


def optimize(
    model: torch.nn.Module, example_inputs: Inputs, *, tune: bool = False, cuda_graphs: bool = True
) -> torch.nn.Module:
    """Returns a module that is called like `model` and runs its matrix layers in Sateen.

    `model` is not changed, and the two share their parameters. Inputs of other shapes are traced
    when they first come. In training mode, or when a call needs gradients, the result runs `model`
    itself and warns once.

    Args:
        model: Any module, in evaluation mode.
        example_inputs: A tuple of arguments or a dict of keywords. The model is run on them once,
            so that the first real call is fast and `report` has something to show.
        tune: Whether to tune each layer for the example's sizes, with a progress bar.
        cuda_graphs: Whether calls on a GPU whose shapes recur are replayed as CUDA graphs.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"optimize: model is a {type(model).__name__}; it must be a torch.nn.Module"
        )
    args, kwargs = _copied(example_inputs, "optimize: example_inputs")
    fast = OptimizedModel(model.model if isinstance(model, OptimizedModel) else model, cuda_graphs)
    if recorded_patterns(fast.model) and not held_patterns(fast.model):
        warnings.warn(
            "optimize: this model was saved pruned, but runs dense until restore_sparsity(model)",
            stacklevel=2,
        )
    if fast.is_training():
        # Running the example would move the statistics of batch normalisation.
        fast.backend.fall_back(_TRAINING)
        return fast
    with torch.no_grad(), tuning_with_progress() if tune else contextlib.nullcontext():
        fast(*args, **kwargs)
    return fast


def report(fast: torch.nn.Module, *, timed_on: Inputs | None = None) -> Report:
    """Says for each layer of the latest call which kernel ran and what was fused, or why not.

    Args:
        fast: What `optimize` returned.
        timed_on: Inputs, in the form of `example_inputs`. The model is called on them, and the
            report is of that call, with the time of each layer that ran in Sateen.
    """
    if not isinstance(fast, OptimizedModel):
        raise TypeError(f"report: got a {type(fast).__name__}; pass what optimize returned")
    with torch.no_grad(), timing() as times:
        if timed_on is not None and not fast.is_training():
            args, kwargs = _copied(timed_on, "report: timed_on")
            fast(*args, **kwargs)
    return describe(fast.model, fast.backend.log or CallLog(), times)


def _copied(inputs: Inputs, name: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Arguments and keywords that the model may write to."""
    if not isinstance(inputs, tuple | Mapping):
        raise TypeError(
            f"{name} is a {type(inputs).__name__}; it must be a tuple of arguments, such as (x,), "
            "or a dict of keywords"
        )
    given = (inputs, {}) if isinstance(inputs, tuple) else ((), dict(inputs))
    with torch.no_grad():
        args, kwargs = tree_map_only(torch.Tensor, torch.clone, given)
    return args, kwargs


class OptimizedModel(Wrapper):
    """Sends each call through the rewritten graphs if it can, else through the model itself."""

    # A copy traces its own copy of the model.
    _RESERVED = Wrapper._RESERVED | {"generate", "backend", "_cuda_graphs", "_parts", "_compiled"}

    def __init__(self, model: torch.nn.Module, cuda_graphs: bool = True) -> None:
        super().__init__(model)
        self.backend = Backend()
        self.backend.log = CallLog()
        self._cuda_graphs = cuda_graphs
        self._compiled: dict[tuple[str, torch.nn.Module], Callable[..., Any]] = {}
        weakref.finalize(self, self.backend.release)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self.backend.log = CallLog()
        return self._call("forward", self.model, args, kwargs)

    def _generate(self, *args: Any, **kwargs: Any) -> Any:
        """The model's `generate`, whose steps count as one call."""
        self.backend.log = CallLog()
        limit = _GENERATION_LIMIT_FACTOR * torch._dynamo.config.recompile_limit
        with torch._dynamo.config.patch(recompile_limit=limit):
            return generating(self.model, partial(self._call, "generate"))(*args, **kwargs)

    def _call(
        self, method: str, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Calls the model or a part of it. Each `method` has graphs, and a limit, of its own."""
        if self.is_training():
            self.backend.fall_back(_TRAINING)
        elif forward_ad._current_level >= 0:  # any tensor that the model reads may have a tangent
            self.backend.fall_back(_FORWARD_MODE)
        elif torch.is_grad_enabled() and self._needs_gradients(args, kwargs):
            self.backend.fall_back(NEEDS_GRADIENTS)
        else:
            if (method, module) not in self._compiled:
                self._compiled[method, module] = torch.compile(
                    _private_caller(module),
                    backend=self.backend,
                    options={"cuda_graphs": self._cuda_graphs},
                )
            revert = _guard_all()
            try:
                return self._compiled[method, module](*args, **kwargs)
            finally:
                revert()
        return module(*args, **kwargs)

    @cached_property
    def _parts(self) -> tuple[torch.nn.Module, ...]:
        return tuple(self.model.modules())

    def is_training(self) -> bool:
        # Walking the module tree takes longer than a small layer, so it is done only to confirm.
        if not any(map(_is_in_training, self._parts)):
            return False
        self._parts = tuple(self.model.modules())
        return any(map(_is_in_training, self._parts))

    def _needs_gradients(self, *inputs: Any) -> bool:
        tensors = itertools.chain(self.model.parameters(), tree_leaves(inputs))
        return any(isinstance(each, torch.Tensor) and each.requires_grad for each in tensors)

    def __getattr__(self, name: str) -> Any:
        if name == "generate" and hasattr(self.model, name):
            return self._generate
        return super().__getattr__(name)

    def _model_changed(self) -> None:
        self._parts = tuple(self.model.modules())
        self._compiled = {
            key: each for key, each in self._compiled.items() if key[1] in self._parts
        }

    def _arguments(self) -> tuple[Any, ...]:
        return *super()._arguments(), self._cuda_graphs


def _private_caller(model: torch.nn.Module) -> Callable[..., Any]:
    """A function that calls `model` and has a code object of its own.

    torch.compile counts recompilations by code object and remembers varying sizes by its name, so
    models that shared one would use up each other's limit.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    code = call.__code__.replace(co_name=f"sateen_model_{next(_serial_numbers)}")
    return types.FunctionType(code, call.__globals__, closure=call.__closure__)
