"""Chooses a pattern, or none, for each layer: the least damage for the speedup that is asked."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from sateen.torch._pruning.batches import Batch, evaluating
from sateen.torch._pruning.damage import damages
from sateen.torch._pruning.selection import AUTO, weight_of
from sateen.torch._pruning.survey import Survey
from sateen.torch._pruning.trial import Trial
from sateen.torch._report import without_indices

# A GPU needs a large V. The CPU's loop for many tokens is as fast with the smallest.
_ON_A_GPU = "2:4", "128:2:5", "128:2:6", "64:2:8", "128:2:8", "128:2:12"
_ON_THE_CPU = "2:4", "16:2:5", "16:2:6", "16:2:8", "16:2:12"
# A pattern must save this share of a layer's time, which is more than the noise of measuring it.
_LEAST_SAVING = 0.05
_BATCHES = 4
_ATTEMPTS = 5

Unit = tuple[str, ...]
"""Layers that read one tensor. They run as one product only if they have one pattern."""


@dataclass(frozen=True)
class Option:
    pattern: str | None
    saving: float
    damage: float


@dataclass(frozen=True)
class Choice:
    patterns: dict[str, str]
    reasons: dict[str, str]
    speedup: float
    """Of the whole model, by the wall clock."""


def choose_patterns(
    model: nn.Module,
    wanted: Mapping[str, str],
    batches: Sequence[Batch],
    speedup: float,
    damping: float,
) -> Choice:
    """Replaces each AUTO in `wanted`. Speed is that on the first batch. It changes no weight."""
    fixed = {name: pattern for name, pattern in wanted.items() if pattern != AUTO}
    free = [name for name in wanted if name not in fixed]
    with torch.inference_mode(False), torch.no_grad(), evaluating(model):
        trial = Trial(model, batches[0])
        savings = _savings(model, trial, _units(model, free, batches[0]))
        tried = {name: list(found) for unit, found in savings.items() for name in unit}
        damage = damages(model, tried, batches[:_BATCHES], damping) if tried else {}
        options = {
            unit: [Option(p, s, sum(damage[name, p] for name in unit)) for p, s in found.items()]
            for unit, found in savings.items()
        }
        chosen, reached = _fit(trial, fixed, ladder(options), speedup)
    reasons = {
        name: "not needed for the speedup" if name in tried else "no pattern is faster here"
        for name in free
        if name not in chosen
    }
    return Choice({name: chosen[name] for name in wanted if name in chosen}, reasons, reached)


def _units(model: nn.Module, names: list[str], batch: Batch) -> list[Unit]:
    layers = {model.get_submodule(name): name for name in names}
    units: dict[nn.Module, list[str]] = defaultdict(list)
    for layer, first in Survey(model, layers, [batch]).first_readers.items():
        units[first].append(layers[layer])
    return [tuple(each) for each in units.values()]


def _savings(model: nn.Module, trial: Trial, units: list[Unit]) -> dict[Unit, dict[str, float]]:
    """The microseconds that each pattern saves, for those that save enough."""

    def kind(unit: Unit) -> object:
        return tuple((without_indices(x), weight_of(model.get_submodule(x)).shape) for x in unit)

    def by_unit(layers: dict[str, float]) -> dict[Unit, float]:
        """Each unit's time is the median of those that repeat it."""
        timed = [unit for unit in units if all(name in layers for name in unit)]
        alike = defaultdict(list)
        for unit in timed:
            alike[kind(unit)].append(sum(layers[name] for name in unit))
        return {unit: statistics.median(alike[kind(unit)]) for unit in timed}

    savings: dict[Unit, dict[str, float]] = defaultdict(dict)
    usual: dict[Unit, float] = {}
    for pattern in _ON_A_GPU if any(x.is_cuda for x in model.parameters()) else _ON_THE_CPU:
        trial.use({name: pattern for unit in units for name in unit})
        dense, pruned = map(by_unit, trial.layer_times())
        for unit in (each for each in pruned if each in dense):
            # By shares, since the machine's speed may drift from one pattern to the next.
            if (share := 1 - pruned[unit] / dense[unit]) > _LEAST_SAVING:
                savings[unit][pattern] = share * usual.setdefault(unit, dense[unit])
    return savings


def ladder(options: Mapping[Unit, Sequence[Option]]) -> list[tuple[Unit, str, float]]:
    """Steps to a harsher pattern with the time that each saves, the least damage for it first."""
    steps = []
    for unit, own in options.items():
        now = Option(None, 0, 0)
        while faster := [x for x in own if x.saving > now.saving]:
            prices = [(x.damage - now.damage) / (x.saving - now.saving) for x in faster]
            best = faster[prices.index(min(prices))]
            steps.append((min(prices), unit, str(best.pattern), best.saving - now.saving))
            now = best
    return [step[1:] for step in sorted(steps, key=lambda step: step[0])]


def _fit(
    trial: Trial, fixed: dict[str, str], steps: list[tuple[Unit, str, float]], speedup: float
) -> tuple[dict[str, str], float]:
    """Takes more steps until the whole model is measured to be fast enough."""
    saved = [0.0, *itertools.accumulate(saving for *_, saving in steps)]
    taken, results = 0, []
    for attempt in range(_ATTEMPTS + 1):
        patterns = fixed | {name: pattern for unit, pattern, _ in steps[:taken] for name in unit}
        trial.use(patterns)
        dense, pruned = trial.model_times()
        results.append((patterns, dense / pruned if patterns else 1.0))
        if results[-1][1] >= speedup:
            return results[-1]
        if taken == len(steps):
            break
        # Layers that are timed alone save more than they do in the model, so each try adds more.
        needed = saved[taken] + (pruned - dense / speedup) * (1 + attempt / 2)
        enough = next((i for i, each in enumerate(saved) if each >= needed), len(steps))
        taken = len(steps) if attempt == _ATTEMPTS - 1 else max(enough, taken + 1)
    return max(results, key=lambda each: each[1])
