"""Prunes one weight by second-order saliency: SparseGPT (Frantar and Alistarh, 2023) for V:N:M."""

from __future__ import annotations

import torch

# Updates to the columns beyond a batch of this many wait, and then run as one matrix product.
_BATCH_COLUMNS = 128
# An input that was always zero counts as this fraction of the largest, so its weights go first.
_DEAD_SCALE = 1e-8


def prune_by_saliency(
    weight: torch.Tensor, hessian: torch.Tensor, v: int, m: int, damping: float
) -> torch.Tensor:
    """The pruned `weight` [N, K], in float32, for inputs X whose XᵀX is `hessian`.

    Sweeps the columns from left to right. What a removed weight gave to the output is made up for,
    by least squares, by the weights to its right. So a block's mask is chosen only when the sweep
    has reached it.
    """
    # With inputs scaled to unit norm, a few huge ones do not decide the damping of all others.
    scale = hessian.diagonal().sqrt()
    scale = scale.clamp_min(_DEAD_SCALE * (float(scale.max()) or 1.0))[:, None]
    factor = _inverse_factor(hessian / scale / scale.T, damping)
    columns = (weight.T.float() * scale).contiguous()

    step = max(_BATCH_COLUMNS // m, 1) * m
    for start in range(0, len(columns), step):
        batch, rest = slice(start, start + step), slice(start + step, None)
        errors = _sweep(columns[batch], factor[batch, batch], v, m)
        columns[rest].addmm_(factor[batch, rest].T, errors, alpha=-1)
    return (columns / scale).T


def relative_error(
    dense: torch.Tensor, pruned: torch.Tensor, hessian: torch.Tensor | None
) -> float:
    """‖X (pruned - dense)ᵀ‖ / ‖X denseᵀ‖; without a `hessian`, for uncorrelated inputs X."""

    def squared_norm(weight: torch.Tensor) -> float:
        return max(float((weight * (weight if hessian is None else weight @ hessian)).sum()), 0.0)

    whole = squared_norm(dense.float())
    return float((squared_norm(pruned.float() - dense) / whole) ** 0.5) if whole else 0.0


def _inverse_factor(correlation: torch.Tensor, damping: float) -> torch.Tensor:
    """The upper triangular U for which UᵀU is the inverse of the damped `correlation`."""
    # Factoring in reverse order gives U's inverse, without inverting the matrix first.
    reverse = correlation.flip(0, 1)
    while True:
        reverse.diagonal().fill_(1 + damping)
        lower, failed = torch.linalg.cholesky_ex(reverse)
        if not failed:
            break
        # Rounding made it indefinite. No entry exceeds 1, so a damping of K is sure to succeed.
        damping *= 10
    identity = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)
    factor: torch.Tensor = torch.linalg.solve_triangular(lower, identity, upper=False)
    return factor.flip(0, 1).contiguous()


def _sweep(columns: torch.Tensor, factor: torch.Tensor, v: int, m: int) -> torch.Tensor:
    """Prunes a batch of columns in place, and returns what later ones have to make up for."""
    errors = torch.empty_like(columns)
    pivots = factor.diagonal()[:, None]
    for start in range(0, len(columns), m):
        end = min(start + m, len(columns))
        group = slice(start, end)
        removed = ~_choose((columns[group] / pivots[group]).square(), v)
        shares = removed / pivots[group]
        for j, share in enumerate(shares, start):
            torch.mul(columns[j], share, out=errors[j])
            columns[j + 1 : end].addr_(factor[j, j + 1 : end], errors[j], alpha=-1)
        columns[group].masked_fill_(removed, 0)
        columns[end:].addmm_(factor[group, end:].T, errors[group], alpha=-1)
    return errors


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
