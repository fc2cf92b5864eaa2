"""The rewrite as a back end of torch.compile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from sateen.torch._packing import WeightCache
from sateen.torch._rewrite import Site, rewrite

NEEDS_GRADIENTS = "the call needs gradients; call the model under torch.no_grad()"


class Backend:
    """Compiles the graphs of one model, and notes which of them run."""

    def __init__(self, on_fallback: Callable[[str], None]) -> None:
        # Keyed by the weights too, since one graph may serve many layers of the same form.
        self.ran: dict[tuple[int, tuple[int, ...]], list[Site]] = {}
        self._on_fallback = on_fallback
        self._weights = WeightCache()

    def __call__(self, module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        lower = aot_autograd(
            inference_compiler=self._for_inference,
            fw_compiler=self._for_gradients,
            bw_compiler=lambda backward, _: _boxed(lambda inputs: backward(*inputs)),
        )
        return lower(module, example_inputs)

    def _for_inference(self, module: GraphModule, _: object) -> Callable[..., Any]:
        sites = rewrite(module, self._weights)
        positions = [site.weight_input for site in sites]

        def run(inputs: list[Any]) -> Any:
            weights = tuple([0 if each is None else id(inputs[each]) for each in positions])
            self.ran[id(sites), weights] = sites
            return module.forward(*inputs)

        return _boxed(run)

    def _for_gradients(self, module: GraphModule, _: object) -> Callable[..., Any]:
        def run(inputs: list[Any]) -> Any:
            self._on_fallback(NEEDS_GRADIENTS)
            return module.forward(*inputs)

        return _boxed(run)


def _boxed(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    """Marks a function as taking its inputs in one list, which AOTAutograd expects."""
    function.__dict__["_boxed_call"] = True
    return function
