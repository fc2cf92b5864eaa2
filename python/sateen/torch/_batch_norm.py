"""Batch normalisation in inference, as a scale and a shift for each channel."""

from __future__ import annotations

import operator
from dataclasses import dataclass

import torch
from torch.fx import Node

from sateen.torch._nodes import arguments_of, aten

# Which one is traced depends on the device and on the gradient mode.
BATCH_NORMS = (
    aten._native_batch_norm_legit_no_training.default,
    aten._batch_norm_no_update.default,
    aten.native_batch_norm.default,
    aten.cudnn_batch_norm.default,
)


@dataclass(frozen=True)
class BatchNorm:
    result: Node
    tensors: tuple[Node | None, ...]  # as `scale_and_shift` takes them
    epsilon: float


def batch_norm_after(product: Node) -> BatchNorm | None:
    """None unless a normalisation by fixed statistics is the only use of `product`."""
    node = _only_user(product)
    if node is None or node.target not in BATCH_NORMS:
        return None
    given, result = arguments_of(node), _only_user(node)
    if result is None or result.target is not operator.getitem or result.args[1] != 0:
        return None
    epsilon = given.get("eps", given.get("epsilon"))
    if given.get("training") or not isinstance(epsilon, float):
        return None
    names = ("running_mean", "running_var", "weight", "bias")
    return BatchNorm(result, tuple(given[name] for name in names), epsilon)


def scale_and_shift(
    epsilon: float,
    bias: torch.Tensor | None,
    mean: torch.Tensor,
    variance: torch.Tensor,
    gain: torch.Tensor | None,
    offset: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Float32 vectors such that normalising `y + bias` gives `y * scale + shift`."""
    scale = (variance.float() + epsilon).rsqrt()
    if gain is not None:
        scale = scale * gain
    shift = (-mean.float() if bias is None else bias.float() - mean) * scale
    return scale, shift if offset is None else shift + offset


def _only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None
