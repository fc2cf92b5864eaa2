"""Constants under which the estimates order the candidates as their times do."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

# A constant that is wrong by a factor of e counts as much as an estimate that is wrong by this.
_INERTIA = 0.15
# How far a shape's estimates may all be off together matters less than their order. It still
# counts, since an engine weighs one launch against two.
_LEVEL_WEIGHT = 0.2
# Errors beyond this share count linearly: some are noise, or effects that no formula has.
_OUTLIER = 0.05
_MOST_FACTOR = 8
_MOST_STEPS = 12


class Timed(Protocol):
    microseconds: dict[str, float]

    def estimates(self, constants: Iterable[float]) -> dict[str, float]:
        """By config, the favourite first."""

    def favourite(self, constants: Iterable[float]) -> str: ...


def fit(samples: Sequence[Timed], start: Sequence[float]) -> list[float]:
    """Least squares on logarithms. A constant on which no sample depends stays as it is."""

    def residuals(change: NDArray[np.float64]) -> NDArray[np.float64]:
        constants = np.exp(change) * start
        errors, levels = zip(*(_errors(each, constants) for each in samples), strict=True)
        return np.concatenate([*errors, _LEVEL_WEIGHT * np.array(levels), _INERTIA * change])

    reach = np.log(_MOST_FACTOR)
    found = least_squares(
        residuals,
        np.zeros(len(start)),
        bounds=(-reach, reach),
        loss="soft_l1",
        f_scale=_OUTLIER,
        max_nfev=_MOST_STEPS,
    )
    return [float(f"{value:.4g}") for value in np.exp(found.x) * start]


def _errors(sample: Timed, constants: Iterable[float]) -> tuple[NDArray[np.float64], float]:
    """Each candidate's error beyond the one that they share, and that one."""
    estimates = sample.estimates(constants)
    times = np.array(list(sample.microseconds.values()))
    errors = np.log([estimates[config] for config in sample.microseconds]) - np.log(times)
    # Only the candidates that might win have to be told apart.
    weights = (times.min() / times) ** 2
    level = float(np.average(errors, weights=weights))
    return np.sqrt(weights) * (errors - level), level


def slowdowns(samples: Sequence[Timed], constants: Sequence[float]) -> list[float]:
    """For each sample, the time of the cost model's choice over the best that was timed."""
    return [
        each.microseconds[each.favourite(constants)] / min(each.microseconds.values())
        for each in samples
    ]


def mean_slowdown(samples: Sequence[Timed], constants: Sequence[float]) -> float:
    return statistics.geometric_mean(slowdowns(samples, constants))
