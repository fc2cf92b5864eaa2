"""Attention: how it runs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from sateen import _core
from sateen._attention import bind_attention
from sateen._call import Call
from sateen.torch._packing import WeightCache
from sateen.torch._step import Step


class AttentionLayer(Step):
    """Takes q, k, v and the mask. A causal one has no mask."""

    def __init__(
        self, weights: WeightCache, axis_order: tuple[int, ...], causal: bool, scale: float | None
    ) -> None:
        super().__init__(weights, "attention", axis_order)
        self._causal = causal
        self._scale = scale

    def _result_shape(self, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[int, ...]:
        return _core.attention_shape(q.shape, k.shape, v.shape)

    def _bind(self, out: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Call:
        causal, queries, keys = self._causal, q.shape[-2], k.shape[-2]
        # PyTorch's first query sees the first key, and our last query the last key.
        if causal and queries < keys:
            k, v = k[..., :queries, :], v[..., :queries, :]
        elif causal and queries > keys:
            causal, mask = False, q.new_ones((queries, keys), dtype=torch.bool).tril()
        return bind_attention(q, k, v, mask, causal, None, self._scale, None, out, None, None)
