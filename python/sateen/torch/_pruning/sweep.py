"""The second-order sweep of GPTQ and SparseGPT (Frantar and others, 2022 and 2023).

It fixes a weight's columns from left to right. What that takes from the output is made up for, by
least squares, by the columns to the right.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

# Gives the final value of the column with this number, from its present one.
Settle = Callable[[int, Tensor], Tensor]
# Is shown a block [width, N] when the sweep reaches it: its first column's number, and its values.
Rule = Callable[[int, Tensor], Settle]

# Updates to the columns beyond a batch of this many wait, and then run as one matrix product.
_BATCH_COLUMNS = 128


def sweep(weight: Tensor, factor: Tensor, width: int, rule: Rule) -> Tensor:
    """`weight` [N, K] in float32, with its columns settled in blocks of `width`.

    `factor` is from `inverse_factor`. A change d in column j costs (d / factor[j, j])².
    """
    columns = weight.T.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    step = max(_BATCH_COLUMNS // width, 1) * width
    for start in range(0, len(columns), step):
        batch, rest = slice(start, start + step), slice(start + step, None)
        errors = _sweep_batch(columns[batch], factor[batch, batch], start, width, rule)
        columns[rest].addmm_(factor[batch, rest].T, errors, alpha=-1)
    return columns.T


def _sweep_batch(columns: Tensor, factor: Tensor, first: int, width: int, rule: Rule) -> Tensor:
    """Works in place, and returns what later columns have to make up for."""
    errors, pivots = torch.empty_like(columns), factor.diagonal()
    for start in range(0, len(columns), width):
        end = min(start + width, len(columns))
        block = slice(start, end)
        settle = rule(first + start, columns[block])
        for j, column in enumerate(columns[block], start):
            final = settle(first + j, column)
            error = torch.div(column - final, pivots[j], out=errors[j])
            column.copy_(final)
            columns[j + 1 : end].addr_(factor[j, j + 1 : end], error, alpha=-1)
        columns[end:].addmm_(factor[block, end:].T, errors[block], alpha=-1)
    return errors


def inverse_factor(hessian: Tensor, damping: float) -> Tensor:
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
    factor: Tensor = torch.linalg.solve_triangular(lower, identity, upper=False)
    return factor.flip(0, 1).contiguous()


def relative_error(dense: Tensor, changed: Tensor, hessian: Tensor | None) -> float:
    """‖X (changed - dense)ᵀ‖ / ‖X denseᵀ‖; without a `hessian`, for uncorrelated inputs X."""

    def squared_norm(weight: Tensor) -> float:
        return max(float((weight * (weight if hessian is None else weight @ hessian)).sum()), 0.0)

    whole = squared_norm(dense.float())
    return float((squared_norm(changed.float() - dense) / whole) ** 0.5) if whole else 0.0
