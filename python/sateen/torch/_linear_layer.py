"""Linear layers: how they run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

import sateen as st
from sateen import _core
from sateen._linear import bind_linear
from sateen.torch._borrowing import borrowed
from sateen.torch._handover import Reader, empty_feature_major, prefer_feature_major
from sateen.torch._match import Layer, layer_of
from sateen.torch._packing import WeightCache, aligned
from sateen.torch._strides import dense_strides

# Each token count is a situation, and forgetting one costs only two estimates.
_MAX_SITUATIONS = 1024


class LinearLayer(Layer):
    def __init__(
        self,
        weights: WeightCache,
        *,
        transposed: bool,
        epilogue: Callable[..., Any] | None,
        out_dtype: torch.dtype | None,
        chunks: int = 1,
    ) -> None:
        """The epilogue's result is as wide as one of the product's `chunks`."""
        super().__init__()
        self._weights = weights
        self.transposed = transposed
        self.epilogue = epilogue
        self.out_dtype = out_dtype
        self._chunks = chunks
        # Whether the kernel may read a parameter before the kernel ahead of it has ended.
        self.reads_early = False
        self._dense_wins: dict[object, bool] = {}

    def run(
        self,
        x: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        *operands: Any,
        readers: Sequence[Reader] = (),
    ) -> torch.Tensor:
        """`readers` are the layers that the result goes to, if nothing else reads it."""
        in_place = borrowed(weight) if self.reads_early else None
        prepared = self._weights.prepare(weight, self.transposed)
        if isinstance(prepared, st.SparseTensor):
            # The cost model does not know that a dense kernel reads other layouts slowly.
            rival = in_place if in_place and all(map(_is_token_major, (x, *operands))) else None
            return self.multiply(x, prepared, bias, operands, readers, rival)
        return self.multiply(x, in_place or prepared, bias, operands, readers)

    def multiply(
        self,
        x: torch.Tensor,
        weight: torch.Tensor | st.PackedWeight | st.SparseTensor,
        bias: torch.Tensor | None,
        operands: Sequence[Any] = (),
        readers: Sequence[Reader] = (),
        rival: st.PackedWeight | None = None,
    ) -> torch.Tensor:
        """`rival` is the dense form of a sparse weight. It runs if its estimate is lower."""
        slot, scratch, arguments = self.slot, self._weights.scratch, (x, weight, bias, *operands)
        result: torch.Tensor | None = scratch.repeat(self, arguments) if slot else None
        if result is not None:
            return result

        if x.is_cpu:
            x, bias, operands = aligned(x), aligned(bias), tuple(map(aligned, operands))
        function, dtype = self.epilogue, self.out_dtype
        epilogue = (lambda y: function(y, *operands)) if function and operands else function
        out: torch.Tensor | None = None
        if slot:
            shape = self._result_shape(x, weight.shape)
            strides = dense_strides(shape, range(x.ndim))
            out = scratch.buffer(slot, shape, strides, dtype or x.dtype)
        elif readers and prefer_feature_major(readers):
            shape = self._result_shape(x, weight.shape)
            out = empty_feature_major(shape, dtype or x.dtype, x.device)

        def plan(w: object, out: torch.Tensor | None) -> st.Explanation:
            return st.explain(st.linear, x, w, bias, epilogue=epilogue, out=out, out_dtype=dtype)

        self.pattern = weight.pattern if isinstance(weight, st.SparseTensor) else None
        self.remark = None
        situation = (x.numel(), x.stride(), weight.shape, self.pattern, out is None)
        if rival is not None:
            dense_wins = self._dense_wins.get(situation)
            if dense_wins is None:
                if len(self._dense_wins) >= _MAX_SITUATIONS:
                    self._dense_wins.clear()
                dense, sparse = plan(rival, out), plan(weight, out)
                dense_wins = self._dense_wins[situation] = dense.microseconds < sparse.microseconds
            if dense_wins:
                weight, self.pattern, self.remark = rival, None, f"faster than {self.pattern}"

        if slot:
            call = bind_linear(x, weight, bias, epilogue, out, dtype, None)
            result = call.run(_core.linear)
            scratch.remember(self, arguments, call.repeater(_core.linear), result)
        else:
            result = st.linear(x, weight, bias, epilogue=epilogue, out=out, out_dtype=dtype)
        if self._is_new((situation, self.remark)):
            self._note(plan(weight, result))
        return result

    def _result_shape(self, x: torch.Tensor, weight: Sequence[int]) -> tuple[int, ...]:
        return *x.shape[:-1], weight[0] // self._chunks


def linear_layer_of(node: Node) -> LinearLayer | None:
    layer = layer_of(node)
    return layer if isinstance(layer, LinearLayer) else None


def _is_token_major(operand: Any) -> bool:
    return getattr(operand, "ndim", 0) < 2 or operand.shape[-1] == 1 or operand.stride(-1) == 1
