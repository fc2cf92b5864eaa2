"""Chooses a weight's codes for the inputs that it will see: GPTQ (Frantar and others, 2022)."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sateen.torch._operators.quantized import nearest_codes
from sateen.torch._pruning.sweep import inverse_factor, sweep

# A narrower grid clips a group's few largest weights, and is finer for the rest.
_SHRINKS = 0.95, 0.9, 0.85, 0.8, 0.75
_REFITS = 3
# Within a block, each column updates the later ones by itself.
_BLOCK_COLUMNS = 16


class Grid(NamedTuple):
    """Its tensors broadcast to the values that are rounded."""

    format: str
    scales: Tensor
    zero_points: Tensor | None

    def codes(self, values: Tensor) -> Tensor:
        steps = values / self.scales.where(self.scales != 0, 1)  # a group of zeros has the scale 0
        return nearest_codes(
            steps if self.zero_points is None else steps.add_(self.zero_points), self.format
        )

    def values(self, codes: Tensor) -> Tensor:
        return (codes if self.zero_points is None else codes - self.zero_points) * self.scales

    def part(self, *index: int | slice | None) -> Grid:
        zero_points = None if self.zero_points is None else self.zero_points[index]
        return Grid(self.format, self.scales[index], zero_points)


def fit(
    weight: Tensor,
    hessian: Tensor,
    plain: Grid,
    group_size: int,
    kept: Tensor | None,
    damping: float,
) -> tuple[Tensor, Grid]:
    """The codes [N, K] as floats, and their grid [N, groups].

    `plain` is the grid of plain rounding. Codes outside `kept` are zero.
    """
    # The columns with the largest inputs go first, while many others can still make up for them.
    # Each keeps the group of its own place, so the kernels need not know of this order.
    order = hessian.diagonal().argsort(descending=True, stable=True)
    places = order.argsort()
    factor = inverse_factor(hessian[order][:, order], damping)
    costs = factor.diagonal()[places] ** -2
    grid = _best_grid(weight.float(), costs, plain, group_size)

    groups = [grid.part(slice(None), group) for group in range(grid.scales.shape[1])]
    columns: list[int] = order.tolist()
    codes = weight.new_empty(weight.shape[::-1], dtype=torch.float32)

    def settle(j: int, values: Tensor) -> Tensor:
        column = columns[j]
        own = groups[column // group_size]
        codes[column] = own.codes(values if kept is None else values.where(kept[:, column], 0))
        return own.values(codes[column])

    sweep(weight[:, order], factor, _BLOCK_COLUMNS, lambda *_: settle)
    return codes.T, grid


def _best_grid(weight: Tensor, costs: Tensor, plain: Grid, group_size: int) -> Grid:
    """Lowers each group's squared rounding errors, weighted by their columns' `costs`."""
    values, costs = (
        torch.unflatten(pad(x, (0, -x.shape[-1] % group_size)), -1, (-1, group_size))
        for x in (weight, costs)
    )

    def error_of(grid: Grid) -> Tensor:
        errors = grid.values(grid.codes(values)).sub_(values)
        return errors.square_().mul_(costs).sum(2, keepdim=True)

    best = plain = plain.part(slice(None), slice(None), None)
    least = error_of(best)
    for shrink in (*_SHRINKS, *[None] * _REFITS):
        if shrink is None:
            grid = _refitted(best, values, costs)
        else:
            grid = plain._replace(scales=plain.scales * shrink)
        error = error_of(grid)
        better = error < least  # false for NaN
        zero_points = best.zero_points
        if zero_points is not None and grid.zero_points is not None:
            zero_points = grid.zero_points.where(better, zero_points)
        best = Grid(best.format, grid.scales.where(better, best.scales), zero_points)
        least = error.where(better, least)
    return best.part(slice(None), slice(None), 0)


def _refitted(grid: Grid, values: Tensor, costs: Tensor) -> Grid:
    """The line through each group's present codes and its values, by weighted least squares."""

    def mean(x: Tensor) -> Tensor:
        return (x * costs).sum(2, keepdim=True) / costs.sum(1, keepdim=True)

    codes = grid.codes(values)
    if grid.zero_points is None:
        return grid._replace(scales=mean(codes * values) / mean(codes * codes))
    middle = mean(codes)
    centred = codes - middle
    # Codes that are all alike say nothing of the slope.
    varied = codes.amax(2, keepdim=True) > codes.amin(2, keepdim=True)
    scales = (mean(centred * values) / mean(centred * centred)).where(varied, grid.scales)
    return Grid(grid.format, scales, middle - mean(values) / scales)
