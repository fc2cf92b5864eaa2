"""The rewrite as a back end of torch.compile."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from sateen.torch._packing import WeightCache
from sateen.torch._rewrite import Site, rewrite

NEEDS_GRADIENTS = "the call needs gradients; call the model under torch.no_grad()"


class Backend:
    """Compiles the graphs of one model, and notes what its latest call did.

    torch.compile keeps a back end for good, so this one must not refer to the model.
    """

    def __init__(self) -> None:
        # Keyed by the weights too, since one graph may serve many layers of the same form.
        self.ran: dict[tuple[int, tuple[int, ...]], list[Site]] = {}
        self.fallback: str | None = None  # why the call went through PyTorch
        self.weights = WeightCache()
        self._warned: set[str] = set()

    def begin_call(self) -> None:
        self.ran = {}
        self.fallback = None

    def fall_back(self, reason: str) -> None:
        self.fallback = reason
        if reason not in self._warned:
            self._warned.add(reason)
            warnings.warn(f"Sateen leaves this model to PyTorch while {reason}", stacklevel=2)

    def __call__(self, module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        lower = aot_autograd(
            inference_compiler=self._for_inference,
            fw_compiler=self._for_gradients,
            bw_compiler=lambda backward, _: _boxed(lambda inputs: backward(*inputs)),
        )
        return lower(module, example_inputs)

    def _for_inference(self, module: GraphModule, _: object) -> Callable[..., Any]:
        sites = rewrite(module, self.weights)
        positions = [site.weight_input for site in sites]

        def run(inputs: list[Any]) -> Any:
            weights = tuple([0 if each is None else id(inputs[each]) for each in positions])
            self.ran[id(sites), weights] = sites
            return module.forward(*inputs)

        return _boxed(run)

    def _for_gradients(self, module: GraphModule, _: object) -> Callable[..., Any]:
        def run(inputs: list[Any]) -> Any:
            self.fall_back(NEEDS_GRADIENTS)
            return module.forward(*inputs)

        return _boxed(run)


def _boxed(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    """Marks a function as taking its inputs in one list, which AOTAutograd expects."""
    function.__dict__["_boxed_call"] = True
    return function
