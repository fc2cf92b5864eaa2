"""LayerNorm and RMSNorm: how they run."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from sateen._call import Call
from sateen._norm import bind_layer_norm, bind_rms_norm
from sateen.torch._match import layer_of
from sateen.torch._packing import WeightCache
from sateen.torch._step import Step


class NormLayer(Step):
    """Takes x, the weight and the bias."""

    def __init__(self, weights: WeightCache, axes: int, eps: float, *, centred: bool) -> None:
        super().__init__(weights, "layer_norm" if centred else "rms_norm", tuple(range(axes)))
        self._eps = eps
        self._centred = centred

    def _result_shape(self, x: torch.Tensor, *_: Any) -> tuple[int, ...]:
        return x.shape

    def _bind(
        self,
        out: torch.Tensor,
        x: torch.Tensor,
        weight: torch.Tensor | None,
        bias: torch.Tensor | None,
    ) -> Call:
        if self._centred:
            return bind_layer_norm(x, weight, bias, self._eps, None, out, None, None)
        return bind_rms_norm(x, weight, self._eps, None, out, None, None)


def is_norm(node: Node) -> bool:
    return isinstance(layer_of(node), NormLayer)
