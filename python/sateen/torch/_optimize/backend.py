"""The rewrite as a back end of torch.compile."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from sateen.torch import _capture
from sateen.torch._attention_masks import drop_full_masks
from sateen.torch._attention_operator import keep_attention_whole
from sateen.torch._capturable import capture_device
from sateen.torch._optimize.arithmetic import evaluate, multiply_adds, symbols_of
from sateen.torch._optimize.inspection import inspector
from sateen.torch._packing import WeightCache
from sateen.torch._replay import CaptureStore, Replayer, is_weight
from sateen.torch._rewrite import rewrite

NEEDS_GRADIENTS = "the call needs gradients; call the model under torch.no_grad()"


class RewrittenGraph:
    def __init__(self, module: GraphModule, weights: WeightCache) -> None:
        self._symbols = symbols_of(module.graph)
        traced = multiply_adds(module.graph)
        self.sites = rewrite(module, weights)
        self._counts = traced - multiply_adds(module.graph), traced
        self._weight_inputs: list[int | None] | None = None

    def weights_in(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        """The id of each site's weight; 0 for one that is not the model's own."""
        if self._weight_inputs is None:
            positions = (site.weight_input for site in self.sites)
            self._weight_inputs = [
                each if each is not None and is_weight(inputs[each]) else None for each in positions
            ]
        return tuple([0 if each is None else id(inputs[each]) for each in self._weight_inputs])

    def sizes_in(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        return tuple(map(inputs.__getitem__, self._symbols))

    def multiply_adds(self, sizes: Sequence[int]) -> tuple[int, int]:
        """In Sateen's kernels, and in all."""
        ours, traced = (evaluate(each, [*self._symbols.values()], sizes) for each in self._counts)
        return ours, traced


class CallLog:
    """What one call of a model did."""

    def __init__(self) -> None:
        # How often each graph ran at each size. One graph may serve many blocks' weights.
        self.ran: dict[tuple[RewrittenGraph, tuple[int, ...]], Counter[tuple[int, ...]]]
        self.ran = defaultdict(Counter)
        self.replays = 0
        self.fallback: str | None = None  # why the call went through PyTorch


class Backend:
    """Compiles the graphs of one model, and notes what they do in `log`, if there is one.

    torch.compile keeps a back end for good, so this one must not refer to the model.
    """

    def __init__(self) -> None:
        self.log: CallLog | None = None
        self._weights = WeightCache()
        self._captures = CaptureStore()
        self._warned: set[str] = set()

    def fall_back(self, reason: str) -> None:
        if self.log is not None:
            self.log.fallback = reason
        if reason not in self._warned:
            self._warned.add(reason)
            warnings.warn(f"Sateen leaves this model to PyTorch while {reason}", stacklevel=2)

    def release(self) -> None:
        """Frees all that was made from the weights."""
        self._captures.clear()
        self._weights.clear()
        self._warned.clear()

    def __call__(
        self,
        module: GraphModule,
        example_inputs: Sequence[Any],
        options: dict[str, Any] | None = None,
        mode: str | None = None,
    ) -> Callable[..., Any]:
        settings = dict(options or {})
        cuda_graphs = settings.pop("cuda_graphs", True)
        if settings or mode not in (None, "reduce-overhead"):
            raise ValueError(
                f"the sateen back end got {mode or sorted(settings)!r}; it has one option, "
                "'cuda_graphs', and no mode but 'reduce-overhead', which is its default"
            )
        drop_full_masks(module)
        keep_attention_whole(module)
        lower = aot_autograd(
            inference_compiler=lambda graph, _: self._for_inference(graph, cuda_graphs),
            fw_compiler=self._for_gradients,
            bw_compiler=lambda backward, _: _boxed(lambda inputs: backward(*inputs)),
        )
        return lower(module, example_inputs)

    def _for_inference(self, module: GraphModule, cuda_graphs: bool) -> Callable[..., Any]:
        device = capture_device(module.graph) if cuda_graphs else None
        recorder = device and _capture.recorder_for(device)
        graph = RewrittenGraph(module, self._weights)
        replayer = recorder and Replayer(module.forward, recorder, self._captures, self._weights)

        def run(inputs: list[Any]) -> Any:
            replayed = False
            if inspect := inspector.get():
                results = inspect(module, inputs, (graph, graph.weights_in(inputs)))
            elif replayer:
                results, replayed = replayer(inputs)
            else:
                results = module.forward(*inputs)
            if log := self.log:
                log.ran[graph, graph.weights_in(inputs)][graph.sizes_in(inputs)] += 1
                log.replays += replayed
            return results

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
