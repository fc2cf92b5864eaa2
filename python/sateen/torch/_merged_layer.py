"""Linear layers of one input that run as one product, on a stacked copy of their weights.

Whether they can shows only at run time, since a graph outlives pruning. If not, each runs alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

import sateen as st
from sateen.torch._changes import can_watch
from sateen.torch._handover import Reader
from sateen.torch._linear_layer import LinearLayer
from sateen.torch._masks import Sparsity
from sateen.torch._match import Layer
from sateen.torch._packing import WeightCache, compressed, runs_sparse
from sateen.torch._pruning.selection import block_shape
from sateen.torch._queue import run_queued

_Weights = Sequence[torch.Tensor]
_Biases = Sequence[torch.Tensor | None]


class _Stack(NamedTuple):
    weight: st.PackedWeight | st.SparseTensor
    bias: torch.Tensor | None
    rows: list[int]
    sparsities: list[Sparsity | None]


class MergedLayer(Layer):
    _takes_sparse: bool

    def __init__(
        self, cache: WeightCache, parts: Sequence[LinearLayer], whole: LinearLayer
    ) -> None:
        super().__init__()
        self._cache = cache
        self.parts = parts
        self._whole = whole
        self._transposed = parts[0].transposed
        self.remark = "merged"

    def _merge(self, weights: _Weights, biases: _Biases) -> _Stack | None:
        stack = self._stack(weights, biases)
        if stack is None and self.slot:
            run_queued()  # the parts have no slots, and so run at once
        for part in self.parts:
            part.merged_into = None if stack is None else self
        return stack

    def _stack(self, weights: _Weights, biases: _Biases) -> _Stack | None:
        """The current values, stacked; None if the layers must run alone."""
        sparsities = [runs_sparse(each, self._transposed) for each in weights]
        sources = [*weights, *(each for each in biases if each is not None)]
        use = (self._takes_sparse, self._transposed, *(each is None for each in biases))
        stack: _Stack | None = self._cache.current(sources, use)
        if stack is not None and stack.sparsities == sparsities:
            return stack
        self._cache.release(sources, use)

        axis = int(self._transposed)
        rows = [each.shape[axis] for each in weights]
        stored = all(isinstance(each, torch.nn.Parameter) and can_watch(each) for each in sources)
        if not (stored and self._patterns_stack(sparsities, rows)):
            return None
        for each in weights:
            self._cache.release((each,), self._transposed)
        joined, sparsity = torch.cat([each.detach() for each in weights], axis), sparsities[0]
        weight = compressed(joined, sparsity) if sparsity else st.pack(joined.T if axis else joined)
        stack = _Stack(weight, _joined_bias(biases, rows), rows, sparsities)
        return self._cache.keep(sources, use, stack)

    def _patterns_stack(self, sparsities: Sequence[Sparsity | None], rows: Sequence[int]) -> bool:
        patterns = {each.name if each else None for each in sparsities}
        pattern = patterns.pop()
        if patterns or pattern is None:
            return not patterns
        return self._takes_sparse and all(each % block_shape(pattern)[0] == 0 for each in rows)

    def _multiply(self, x: torch.Tensor, stack: _Stack, *rest: Any) -> torch.Tensor:
        whole = self._whole
        whole.slot = self.slot
        result = whole.multiply(x, stack.weight, stack.bias, *rest)
        self.kernel, self.config, self.pattern = whole.kernel, whole.config, whole.pattern
        self.tuned, self.gain = whole.tuned, whole.gain
        return result


class SiblingLayers(MergedLayer):
    """Such as Q, K and V. The results are slices of one tensor."""

    _takes_sparse = True

    def __init__(self, cache: WeightCache, parts: Sequence[LinearLayer]) -> None:
        whole = LinearLayer(cache, transposed=False, epilogue=None, out_dtype=None)
        super().__init__(cache, parts, whole)

    def run(self, x: torch.Tensor, weights: _Weights, biases: _Biases) -> Any:
        stack = self._merge(weights, biases)
        if stack is None:
            layers = zip(self.parts, weights, biases, strict=True)
            return [part.run(x, weight, bias) for part, weight, bias in layers]
        result = self._multiply(x, stack)
        if not self.slot:
            return result.split_with_sizes(stack.rows, -1)
        return self._cache.scratch.view(self, torch.split_with_sizes, result, stack.rows, -1)


class GatedLayer(MergedLayer):
    """A layer whose epilogue reads another's result, such as gate and up."""

    _takes_sparse = False  # `chunk` takes two passes there

    def __init__(
        self, cache: WeightCache, outer: LinearLayer, inner: LinearLayer, place: int
    ) -> None:
        """`place` is the position of the inner result among the outer layer's operands."""

        def epilogue(y: Any, *operands: Any) -> Any:
            first, second = y.chunk(2)
            second = inner.epilogue(second) if inner.epilogue else second
            assert outer.epilogue is not None
            return outer.epilogue(first, *operands[:place], second, *operands[place:])

        whole = LinearLayer(
            cache, transposed=False, epilogue=epilogue, out_dtype=outer.out_dtype, chunks=2
        )
        super().__init__(cache, (outer, inner), whole)
        self._place = place

    def run(
        self,
        x: torch.Tensor,
        weights: _Weights,
        biases: _Biases,
        *operands: Any,
        readers: Sequence[Reader] = (),
    ) -> torch.Tensor:
        """`operands` are the outer layer's others."""
        stack = self._merge(weights, biases)
        if stack is not None:
            return self._multiply(x, stack, operands, readers)
        outer, inner = self.parts
        second, place = inner.run(x, weights[1], biases[1]), self._place
        operands = (*operands[:place], second, *operands[place:])
        return outer.run(x, weights[0], biases[0], *operands, readers=readers)


def _joined_bias(biases: _Biases, rows: Sequence[int]) -> torch.Tensor | None:
    given = next((each for each in biases if each is not None), None)
    if given is None:
        return None
    pairs = zip(biases, rows, strict=True)
    parts = [given.new_zeros(n) if each is None else each.detach() for each, n in pairs]
    # As a parameter, it can be part of a call that is repeated.
    return torch.nn.Parameter(torch.cat(parts), requires_grad=False)
