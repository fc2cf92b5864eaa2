"""Prunes one weight by second-order saliency: SparseGPT (Frantar and Alistarh, 2023) for V:N:M."""

from __future__ import annotations

import torch

from sateen.torch._pruning.sweep import Settle, inverse_factor, sweep


def prune_by_saliency(
    weight: torch.Tensor, hessian: torch.Tensor, v: int, m: int, damping: float
) -> torch.Tensor:
    """The pruned `weight` [N, K], in float32, for inputs X whose XᵀX is `hessian`.

    A block's mask is chosen only when the sweep has reached it.
    """
    factor = inverse_factor(hessian, damping)
    pivots = factor.diagonal()[:, None]

    def rule(first: int, block: torch.Tensor) -> Settle:
        kept = _choose((block / pivots[first : first + m]).square(), v)
        return lambda j, column: column.where(kept[j - first], 0)

    return sweep(weight, factor, m, rule)


def _choose(saliency: torch.Tensor, v: int) -> torch.Tensor:
    """What to keep of one group of columns [M, N]: four for each block, and two for each row."""
    width, rows = saliency.shape
    if width > 4:
        sums = torch.nn.functional.pad(saliency, (0, -rows % v)).view(width, -1, v).sum(2)
        saliency = saliency.where(_largest(sums, 4).repeat_interleave(v, 1)[:, :rows], -1)
    return _largest(saliency, min(width, 2))


def _largest(scores: torch.Tensor, count: int) -> torch.Tensor:
    best = scores.topk(count, dim=0, sorted=False).indices
    return torch.zeros_like(scores, dtype=torch.bool).scatter_(0, best, True)
