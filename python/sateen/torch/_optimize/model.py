"""The optimised model."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import operator
import types
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any

import torch

from sateen._engine.engine import ConvAlgorithm, is_gemm
from sateen._tuning import tuning
from sateen.torch import _private as private
from sateen.torch._optimize.backend import FIRST_FRAME, NEEDS_GRADIENTS, Backend, OutdatedError
from sateen.torch._optimize.compressed_model import Twins, is_compressed
from sateen.torch._optimize.describe import describe
from sateen.torch._optimize.generation import Caches, generate
from sateen.torch._optimize.head_start import HeadStart
from sateen.torch._optimize.inspection import Timer, Tuner
from sateen.torch._optimize.kept_traces import compile_and_keep
from sateen.torch._optimize.log import CallLog
from sateen.torch._optimize.stand_in import stand_in
from sateen.torch._optimize.stray_layers import StrayLayers, with_own_code
from sateen.torch._optimize.wrapper import Wrapper
from sateen.torch._progress import tuning_bar
from sateen.torch._pruning.saving import held_patterns, recorded_patterns
from sateen.torch._report import Report

Inputs = tuple[Any, ...] | Mapping[str, Any]

_TRAINING = "the model is in training mode; call its eval()"
_FORWARD_MODE = "forward-mode differentiation is on; call the model outside jvp or dual_level"
_GLOBAL_HOOKS = "a forward hook is registered for all modules"
# Generation needs graphs for the prompt and for later steps, and again for each kind of cache.
_GENERATION_LIMIT_FACTOR = 4
_is_in_training = operator.attrgetter("training")
# The optimised model whose hooks are being run for one of its methods, and that method.
_stepping: ContextVar[tuple[object, str]] = ContextVar("stepping", default=(None, ""))


def optimize(
    model: torch.nn.Module,
    example_inputs: Inputs,
    *,
    tune: bool = False,
    cuda_graphs: bool = True,
    conv_algorithm: ConvAlgorithm = "auto",
    keep_traces: bool = False,
) -> torch.nn.Module:
    """Returns a module that is called like `model` and runs it in Sateen's engine.

    `model` is not changed, and the two share their parameters. Inputs of other shapes are traced
    when they first come. In training mode, or when a call needs gradients, the result runs `model`
    itself and warns once.

    Args:
        model: Any module, in evaluation mode.
        example_inputs: A tuple of arguments or a dict of keywords. The model is run on them once,
            so that the first real call is fast and `report` has something to show.
        tune: Whether to tune each layer for the example's sizes, with a progress bar.
        cuda_graphs: Whether calls on a GPU whose shapes recur are replayed as CUDA graphs.
        conv_algorithm: "gemm" rules out Winograd convolutions.
        keep_traces: Whether traces are saved in the cache folder, for later processes to use
            if the code and the Python values that the model reads are the same there.
    """
    model = plain_model(model, "optimize: model")
    args, kwargs = _copied(example_inputs, "optimize: example_inputs")
    is_gemm("optimize", conv_algorithm)
    fast = OptimizedModel(model, cuda_graphs, conv_algorithm, keep_traces)
    if recorded_patterns(fast.model) and not held_patterns(fast.model):
        warnings.warn(
            "optimize: the model was saved pruned, but may run dense until restore_sparsity(model)",
            stacklevel=2,
        )
    # Running the example would move the statistics of batch normalisation, or decompress the model.
    if refusal := _TRAINING if fast.is_training() else fast.twins_refusal():
        fast.backend.fall_back(refusal)
        return fast
    with torch.no_grad(), _tuning_with_progress() if tune else contextlib.nullcontext():
        fast(*args, **kwargs)
    return fast


def report(fast: torch.nn.Module, *, timed_on: Inputs | None = None) -> Report:
    """Says for each layer of the latest call which kernel ran and what was fused, or why not.

    Args:
        fast: What `optimize` returned.
        timed_on: Inputs, in the form of `example_inputs`. The model is called on them, and the
            report is of that call, with the time of each layer and step.
    """
    if not isinstance(fast, OptimizedModel):
        raise TypeError(f"report: got a {type(fast).__name__}; pass what optimize returned")
    if timed_on is not None and not fast.is_training():
        args, kwargs = _copied(timed_on, "report: timed_on")
        with torch.no_grad(), Timer().in_use():
            fast(*args, **kwargs)
    log = fast.backend.log or CallLog()
    described = describe(fast.twin_of(fast.model), log)
    for use in log.uses.copy().values():
        use.microseconds.clear()
    return described


def plain_model(model: object, name: str) -> torch.nn.Module:
    """Checks the argument `name`, for which an optimised model stands for its original."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{name} is a {type(model).__name__}; it must be a torch.nn.Module")
    return model.model if isinstance(model, OptimizedModel) else model


@contextlib.contextmanager
def _tuning_with_progress() -> Iterator[None]:
    with tuning_bar("optimize") as bar, tuning(), Tuner(bar).in_use():
        yield


def _copied(inputs: Inputs, name: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Arguments and keywords that the model may write to."""
    if not isinstance(inputs, tuple | Mapping):
        raise TypeError(
            f"{name} is a {type(inputs).__name__}; it must be a tuple of arguments, such as (x,), "
            "or a dict of keywords"
        )
    given = (inputs, {}) if isinstance(inputs, tuple) else ((), dict(inputs))
    with torch.no_grad():
        args, kwargs = private.map_tensors(torch.clone, given)
    return args, kwargs


class OptimizedModel(Wrapper):
    """Sends each call through the engine if it can, else through the model itself."""

    # A copy traces its own copy of the model.
    _RESERVED = Wrapper._RESERVED | {
        "generate",
        "backend",
        "_options",
        "_keeps_traces",
        "_parts",
        "_compiled",
        "_strays",
        "_caches",
        "_head_start",
        "_twins",
    }

    def __init__(
        self,
        model: torch.nn.Module,
        cuda_graphs: bool = True,
        conv_algorithm: ConvAlgorithm = "auto",
        keep_traces: bool = False,
    ) -> None:
        super().__init__(model)
        self._options: dict[str, Any] = {
            "cuda_graphs": cuda_graphs,
            "conv_algorithm": conv_algorithm,
        }
        self._keeps_traces = keep_traces
        self._caches, self._head_start = Caches(), HeadStart()
        self._start_afresh()

    def _start_afresh(self) -> None:
        """torch.compile keeps the graphs of each back end apart."""
        self.backend = Backend()
        self.backend.log = CallLog()
        self._compiled: dict[tuple[str, torch.nn.Module], Callable[..., Any]] = {}
        self._strays: dict[tuple[str, torch.nn.Module], StrayLayers] = {}
        weakref.finalize(self, self.backend.release)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_exporting():
            if held_patterns(self.model):
                raise ValueError(
                    "torch.export would make a pruned model dense; use sateen.torch.build, whose "
                    "engine can be saved, or export the original model"
                )
            return self.model(*args, **kwargs)
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self._forward)(args, kwargs)  # type: ignore[no-untyped-call]
        return self._forward(args, kwargs)

    def _forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        owner, method = _stepping.get()
        if owner is self:
            return self._call(method, self.model, args, kwargs)

        def call() -> Any:
            self.backend.log = CallLog()
            return self._call("forward", self.model, args, kwargs)

        return self._head_start.around(call, (*args, *kwargs.values()))

    def _generate(self, *args: Any, **kwargs: Any) -> Any:
        """The model's `generate`, whose steps count as one call."""
        self.backend.log = CallLog()
        eager = self.model if self.twins_refusal() else self.twin_of(self.model)
        step = partial(self._step, "generate")
        with private.more_recompilations(_GENERATION_LIMIT_FACTOR):
            return generate(self.model, eager, step, self._caches, args, kwargs)

    def _method(self, method: types.MethodType, /, *args: Any, **kwargs: Any) -> Any:
        """Another method of the model. Its calls of the model count as one."""
        earlier, self.backend.log = self.backend.log, CallLog()
        twin = stand_in(self.model, partial(self._step, "forward"))
        result = method.__func__(twin, *args, **kwargs)
        if not (self.backend.log.uses or self.backend.log.fallback):
            self.backend.log = earlier
        if result is twin:
            return self
        if method.__name__.startswith("get_") and isinstance(result, torch.nn.Module):
            raise AttributeError(
                f"{method.__name__} gives a part of the model, which would run outside Sateen; "
                "call it on the original model"
            )
        return result

    def _step(
        self, method: str, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """A call that one of the model's methods makes. This module's hooks see it too."""
        if module is not self.model or not private.has_hooks(self):
            return self._call(method, module, args, kwargs)
        token = _stepping.set((self, method))
        try:
            return self(*args, **kwargs)
        finally:
            _stepping.reset(token)

    def _call(
        self, method: str, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Calls the model or a part of it. Each `method` has graphs, and a limit, of its own."""
        if self.is_training():
            self.backend.fall_back(_TRAINING)
        elif private.is_in_forward_mode():  # any tensor that the model reads may have a tangent
            self.backend.fall_back(_FORWARD_MODE)
        elif private.has_global_hooks():  # torch.compile would not notice them come and go
            self.backend.fall_back(_GLOBAL_HOOKS)
        elif torch.is_grad_enabled() and self._needs_gradients(args, kwargs):
            self.backend.fall_back(NEEDS_GRADIENTS)
        elif refusal := self.twins_refusal():
            self.backend.fall_back(refusal)
        else:
            module = self.twin_of(module)
            with contextlib.suppress(OutdatedError):
                return self._call_compiled(method, module, args, kwargs)
            return self._call_compiled(method, module, args, kwargs)
        return module(*args, **kwargs)

    def _call_compiled(
        self, method: str, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self.backend.is_outdated:
            self.backend.release()
            self._start_afresh()
        compiled = self._compiled.get((method, module))
        if compiled is None:
            make: Any = compile_and_keep if self._keeps_traces else torch.compile
            compiled = make(_caller(module), backend=self.backend, options=self._options)
            self._compiled[method, module] = compiled
        strays, revert = self._strays.get((method, module)), private.configure_tracing()
        try:
            with strays.reached() if strays else contextlib.nullcontext():
                result = compiled(*args, **kwargs)
        finally:
            revert()
        if strays is None:
            self._strays[method, module] = StrayLayers(module, self.backend.log or CallLog())
        return result

    @cached_property
    def _twins(self) -> Twins | None:
        return Twins(self.model) if is_compressed(self.model) else None

    def twins_refusal(self) -> str | None:
        """Brings the twin of a compressed model up to date, and says if there can be none."""
        if self._twins is not None and not self._twins.are_current():
            self._twins, self.backend.is_outdated = Twins(self.model), True
        return None if self._twins is None else self._twins.refusal

    def twin_of(self, module: torch.nn.Module) -> torch.nn.Module:
        return module if self._twins is None else self._twins.of.get(module, module)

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
        tensors = itertools.chain(self.model.parameters(), (x for _, x in private.leaves(inputs)))
        return any(isinstance(each, torch.Tensor) and each.requires_grad for each in tensors)

    def __getattr__(self, name: str) -> Any:
        if name == "generate" and hasattr(self.model, name):
            return self._generate
        found = super().__getattr__(name)
        if inspect.ismethod(found) and found.__self__ is self.model:
            return functools.wraps(found)(partial(self._method, found))
        return found

    def _model_changed(self) -> None:
        self._parts, self._caches = tuple(self.model.modules()), Caches()
        self._strays = {}
        if vars(self).pop("_twins", None) is not None:
            self.backend.is_outdated = True
        self._compiled = {
            key: each for key, each in self._compiled.items() if key[1] in self._parts
        }

    def _arguments(self) -> tuple[Any, ...]:
        return *super()._arguments(), *self._options.values(), self._keeps_traces


def _caller(model: torch.nn.Module) -> Callable[..., Any]:
    """Models that shared one function would use up each other's limit on graphs."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    return with_own_code(call, FIRST_FRAME)
