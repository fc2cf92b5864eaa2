"""Prunes one weight by second-order saliency: SparseGPT (Frantar and Alistarh, 2023) for V:N:M."""

from __future__ import annotations

import torch

# Updates to the columns beyond a batch of this many wait, and then run as one matrix product.
_BATCH_COLUMNS = 128


def prune_by_saliency(
    weight: torch.Tensor, hessian: torch.Tensor, v: int, m: int, damping: float
) -> torch.Tensor:
    """The pruned `weight` [N, K], in float32, for inputs X whose XᵀX is `hessian`.

    Sweeps the columns from left to right. What a removed weight gave to the output is made up for,
    by least squares, by the weights to its right. So a block's mask is chosen only when the sweep
    has reached it.
    """
    factor = _inverse_factor(hessian, damping)
    columns = weight.T.to(torch.float32, memory_format=torch.contiguous_format, copy=True)

    step = max(_BATCH_COLUMNS // m, 1) * m
    for start in range(0, len(columns), step):
        batch, rest = slice(start, start + step), slice(start + step, None)
        errors = _sweep(columns[batch], factor[batch, batch], v, m)
        columns[rest].addmm_(factor[batch, rest].T, errors, alpha=-1)
    return columns.T


def relative_error(
    dense: torch.Tensor, pruned: torch.Tensor, hessian: torch.Tensor | None
) -> float:
    """‖X (pruned - dense)ᵀ‖ / ‖X denseᵀ‖; without a `hessian`, for uncorrelated inputs X."""

    def squared_norm(weight: torch.Tensor) -> float:
        return max(float((weight * (weight if hessian is None else weight @ hessian)).sum()), 0.0)

    whole = squared_norm(dense.float())
    return float((squared_norm(pruned.float() - dense) / whole) ** 0.5) if whole else 0.0


def _inverse_factor(hessian: torch.Tensor, damping: float) -> torch.Tensor:
    """The upper triangular U for which UᵀU is the inverse of the normalised, damped `hessian`."""
    # Factoring in reverse order gives U's inverse, without inverting the matrix first.
    reverse = hessian.flip(0, 1) / (float(hessian.diagonal().mean()) or 1.0)
    while True:
        # All inputs get the same damping: one that was dead or faint in the calibration data may
        # be large on other data, so its weights must not be free to take any value.
        reverse.diagonal().add_(damping)
        lower, failed = torch.linalg.cholesky_ex(reverse)
        if not failed:
            break
        damping *= 10  # rounding has made it indefinite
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
