"""The engine as a back end of torch.compile."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node

from sateen._engine.engine import is_gemm
from sateen.torch import _private as private
from sateen.torch._importer.converters import converter_for
from sateen.torch._importer.converters.quantized import multiply_by_codes
from sateen.torch._optimize import inspection
from sateen.torch._optimize.layers import ATTENTION, is_product, weight_of
from sateen.torch._optimize.log import CallLog, GraphUse
from sateen.torch._optimize.numbers import inline_numbers
from sateen.torch._optimize.partition import Part, Partition
from sateen.torch._optimize.repeats import lower_once
from sateen.torch._optimize.segment import Segment
from sateen.torch._optimize.subclasses import take_torchao_layers

NEEDS_GRADIENTS = "the call needs gradients; call the model under torch.no_grad()"
_DECOMPRESSED = (
    "under torch.compile, a model of compressed-tensors turns its weights into floats; for the "
    "quantised kernels, use sateen.torch.optimize or sateen.torch.load_quantized"
)
# The name of the function in which `optimize` calls a model, before its number.
FIRST_FRAME = "sateen_model"
# PyTorch would write these out in other operators, or choose a vendor's kernel for them.
_KEPT_WHOLE = (
    *("linear", "matmul", ATTENTION, "layer_norm", "rms_norm", "group_norm", "pad"),
    *("adaptive_avg_pool1d", "adaptive_avg_pool2d"),
    *(f"upsample_nearest{axes}d.vec" for axes in (1, 2)),
    *(f"upsample_{mode}.vec" for mode in ("linear1d", "bilinear2d", "bicubic2d")),
)


class OutdatedError(Exception):
    """The call has changed nothing yet, and must be traced again."""


class CompiledGraph:
    def __init__(
        self, module: GraphModule, backend: Backend, settings: tuple[bool, bool], leads: bool
    ) -> None:
        partition = Partition(module)
        self.nodes, self.reasons = list(module.graph.nodes), partition.reasons
        self.segments: list[Segment] = []
        self._backend, self.leads = backend, leads
        self._can_start_again = leads and not any(
            x.op == "call_function" and x.is_impure() for x in self.nodes
        )

        def make(part: Part) -> Callable[..., Any]:
            self.segments.append(
                Segment(part, partition.read_by_pytorch, settings, leads, self._check)
            )
            return self.segments[-1].run

        self._module = partition.rebuilt(make)
        position = {node: at for at, node in enumerate(module.graph.find_nodes(op="placeholder"))}
        self.symbols = {symbol: position[node] for symbol, node in partition.symbols.items()}
        named = (weight_of(x) for x in self.nodes if is_product(x) or "norm" in x.name)
        self.weights = {node: position[node] for node in named if node and node in position}
        """Those after which layers are named."""
        self._exposed = {
            x: at
            for x, at in position.items()
            if x in partition.read_by_pytorch and private.is_static(x)
        }

    def run(self, inputs: Sequence[Any]) -> Any:
        use, pick = GraphUse(), inputs.__getitem__
        if self._exposed:
            self._check([*self._exposed], [*map(pick, self._exposed.values())])
        if (log := self._backend.log) is not None:
            use = log.uses.setdefault((self, tuple(map(id, map(pick, self.weights.values())))), use)
            use.sizes[tuple(map(pick, self.symbols.values()))] += 1
        use.inspector = inspection.current.get()
        if use.inspector:
            return use.inspector.run(use, self._module, inputs)
        return self._module.forward(use, *inputs)

    def _check(self, nodes: Sequence[Node], weights: Sequence[torch.Tensor]) -> str | None:
        """torch.compile's guards do not look at a parameter again, which halves their time."""
        for node, given in zip(nodes, weights, strict=True):
            traced = node.meta["val"]
            kinds = {(x.dtype, x.device, x.ndim) for x in (traced, given)}
            sizes = zip(traced.shape, given.shape, strict=False)
            if len(kinds) > 1 or any(type(a) is int and a != b for a, b in sizes):
                self._backend.is_outdated = True
                if self._can_start_again:
                    raise OutdatedError
                return (
                    f"a weight must have shape {list(traced.shape)} and type {traced.dtype} on "
                    f"{traced.device}, as when it was traced; call torch.compiler.reset()"
                )
        return None


class Backend:
    """Compiles the graphs of one model, and notes what they do in `log`, if there is one.

    torch.compile keeps a back end for good, so this one must not refer to the model.
    """

    def __init__(self) -> None:
        self.log: CallLog | None = None
        self.is_outdated = False
        """Whether a weight has changed its type or shape since a graph was traced."""
        self.on_lowering: Callable[[GraphModule], None] | None = None
        """Is shown each ordinary graph that a call begins with, once it is lowered."""
        self._segments: weakref.WeakSet[Segment] = weakref.WeakSet()
        self._warned: set[str] = set()

    def fall_back(self, reason: str) -> None:
        if self.log is not None:
            self.log.fallback = reason
        self.warn_once(f"Sateen leaves this model to PyTorch while {reason}")

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=3)

    def release(self) -> None:
        """Frees all that was made from the weights."""
        for segment in self._segments:
            segment.release()
        self._warned.clear()
        self.log = self.log and CallLog()

    def __call__(
        self,
        module: GraphModule,
        example_inputs: Sequence[Any],
        options: dict[str, Any] | None = None,
        mode: str | None = None,
    ) -> Callable[..., Any]:
        rest = dict(options or {})
        gemm = is_gemm("the sateen back end", rest.pop("conv_algorithm", "auto"))
        settings = gemm, bool(rest.pop("cuda_graphs", True))
        if rest or mode not in (None, "reduce-overhead"):
            raise ValueError(
                f"the sateen back end got {mode or sorted(rest)!r}; beside 'conv_algorithm' it has "
                "one option, 'cuda_graphs', and no mode but 'reduce-overhead', which is its default"
            )
        if private.records_gradients(module):
            return self._for_gradients(module.forward)
        package, function = private.compiled_function()
        if self.log is None and package.startswith("compressed_tensors"):
            self.warn_once(_DECOMPRESSED)
        leads = function.startswith(FIRST_FRAME)
        show = leads and self.on_lowering and private.is_ordinary(module.graph) and self.on_lowering

        def for_inference(aten: GraphModule) -> Callable[[list[Any]], Any]:
            if show:
                show(aten)
            return self.compile_lowered(aten, settings, leads)

        # A subclass expects the operators that it would get in eager mode.
        whole = _KEPT_WHOLE if take_torchao_layers(module, example_inputs) else ()
        lower = partial(private.lower, whole=whole, decomposed=_lacks)
        return lower_once(module, example_inputs, for_inference, lower)

    def compile_lowered(
        self, aten: GraphModule, settings: tuple[bool, bool], leads: bool
    ) -> Callable[[list[Any]], Any]:
        inline_numbers(aten)
        multiply_by_codes(aten.graph)
        graph = CompiledGraph(aten, self, settings, leads)
        self._segments.update(graph.segments)
        return lambda inputs: graph.run(inputs)

    def _for_gradients(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def run(*inputs: Any) -> Any:
            self.fall_back(NEEDS_GRADIENTS)
            return forward(*inputs)

        return run


def _lacks(schema: Any) -> bool:
    return converter_for(schema) is None
