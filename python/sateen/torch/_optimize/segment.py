"""What a rebuilt graph calls in the place of a part."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node

from sateen.torch._importer.operands import UnsupportedError
from sateen.torch._optimize import head_start
from sateen.torch._optimize.binding import Binding, Prepared, Tensors
from sateen.torch._optimize.layers import is_product, quantized_parts
from sateen.torch._optimize.partition import Part
from sateen.torch._optimize.translation import Translation
from sateen.torch._optimize.weights import Weights

if TYPE_CHECKING:
    from sateen.torch._optimize.log import GraphUse

# Preparing for new weights, or on a GPU new shapes, takes as long as several of PyTorch's calls.
# So after a first allowance only one call in so many may, and the others run in PyTorch.
_ALLOWANCE = 64
_CALLS_PER_PREPARATION = 16
_WEIGHTS_IN_A_KEY = 16
_MOST_BINDINGS = 4096  # one graph may serve every expert of a model


# Says what is wrong with the tensors that are given for some nodes, if anything is.
Check = Callable[[Sequence[Node], Tensors], str | None]


class _ChangedError(UnsupportedError):
    """A weight has another type or shape than when it was traced."""


class Segment:
    def __init__(
        self, part: Part, exposed: set[Node], settings: tuple[bool, bool], leads: bool, check: Check
    ) -> None:
        """`leads` is whether the graph is the first thing that the model's call runs."""
        self.part, self.translation = part, Translation(part)
        self._settings, self._check = settings, check
        self._exposed = {at for at, node in enumerate(part.weights) if node in exposed}
        parts = quantized_parts(part.nodes)
        self._constant = {at for at, node in enumerate(part.weights) if node in parts}
        self._on_gpu = part.device.type == "cuda"
        types = {x.meta["val"].dtype for x in part.nodes if is_product(x)}
        self._may_use_tf32 = self._on_gpu and torch.float32 in types
        self._leads = leads and part.is_first and not self.translation.written
        self._bindings: dict[Hashable, Binding] = {}
        self._captured: set[Binding] = set()  # a caller's CUDA graph reads their memory
        self._credit = float(_ALLOWANCE)

    def release(self) -> None:
        self._bindings.clear()
        self._captured.clear()

    def run(self, use: GraphUse, inputs: Tensors, weights: Tensors, sizes: Sequence[int]) -> Any:
        capturing = self._on_gpu and torch.cuda.is_current_stream_capturing()
        self._credit = min(self._credit + 1 / _CALLS_PER_PREPARATION, _ALLOWANCE)
        try:
            binding, prepared = self._prepared(inputs, weights, sizes, capturing)
        except UnsupportedError as error:
            return self._in_pytorch(use, error, inputs, weights, sizes)
        for at, copy in binding.weights.copies:
            copy.copy_(weights[at])
        if self.translation.written:
            binding.weights.announce_writes(weights)
        try:
            if use.inspector:
                use.inspector.visit(use, self, binding, binding.views(inputs) + prepared.sizes)
            early = (
                head_start.claim(binding, prepared, inputs)
                if self._leads and not capturing
                else None
            )
            results, ran = early or binding.run(prepared, inputs, capturing)
        except ValueError as error:
            # An index was outside its axis, for which PyTorch has its own error.
            if not self._on_gpu:
                self._in_pytorch(use, error, inputs, weights, sizes)
            raise
        if ran is None:
            return self._in_pytorch(use, "it was captured before a call", inputs, weights, sizes)
        if capturing:
            self._captured.add(binding)
        use.note(self, binding, *ran)
        return results

    def _prepared(
        self, inputs: Tensors, weights: Tensors, sizes: Sequence[int], capturing: bool
    ) -> tuple[Binding, Prepared]:
        tf32 = _tf32() if self._may_use_tf32 else (False, False)
        # A few of the weights tell the blocks of a model apart.
        key = tf32, *map(id, weights[:: -(len(weights) // _WEIGHTS_IN_A_KEY + 1)])
        shapes = (*[x.shape for x in inputs], *sizes)
        binding = old = self._bindings.get(key)
        if binding is not None and not binding.weights.are_current(weights, capturing):
            binding = None
        prepared = binding.shapes.get(shapes) if binding else None
        if binding is None or prepared is None:
            if capturing:
                raise UnsupportedError("it was captured before a call")
            cost = self._on_gpu or binding is None
            if self._credit < cost:
                raise UnsupportedError("its shapes or weights change too often to prepare for them")
            self._credit -= cost
            if binding is None:
                if fault := self._check(self.part.weights, weights):
                    raise _ChangedError(fault)
                forget = partial(_forget, weakref.ref(self), key)
                written = self.translation.written
                lent = Weights(weights, written, self._exposed, self._constant, forget)
                binding = Binding(self.part, self.translation, lent, (*self._settings, *tf32))
            # Until this is done, the old binding holds the copies of the unchanged weights.
            prepared = binding.prepare(shapes, inputs, sizes)
            if binding is not old:
                self._bindings[key] = binding
            if len(self._bindings) > _MOST_BINDINGS:
                self._bindings.clear()
        if isinstance(prepared, str):
            raise UnsupportedError(prepared)
        return binding, prepared

    def _in_pytorch(self, use: GraphUse, reason: str | Exception, *arguments: Sequence[Any]) -> Any:
        use.outcomes[self] = str(reason)
        try:
            return self.translation.in_pytorch.forward(*(x for each in arguments for x in each))
        except RuntimeError as error:
            if isinstance(reason, _ChangedError):
                raise ValueError(f"sateen: {reason}") from error
            raise


def _forget(segment: weakref.ref[Segment], key: Hashable, _: object) -> None:
    if (alive := segment()) is not None:
        alive._bindings.pop(key, None)


def _tf32() -> tuple[bool, bool]:
    """Whether PyTorch would now allow it in products, and in convolutions."""
    backends: Any = torch.backends
    convolutions = backends.cudnn.enabled and backends.cudnn.conv.fp32_precision == "tf32"
    return backends.cuda.matmul.fp32_precision == "tf32", convolutions
