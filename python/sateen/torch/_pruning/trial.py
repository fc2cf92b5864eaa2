"""Times a model in the engine with trial patterns."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import torch
from torch import nn

import sateen as st
from sateen._timing import CallTimer, interleave
from sateen.torch._masks import hold, mask_of
from sateen.torch._optimize import optimize, report
from sateen.torch._pruning.batches import Batch, call, explained, mapped
from sateen.torch._pruning.selection import is_transposed, weight_of

_ROUNDS, _TURNS = 6, 2
_WARM_UP_CALLS = 3


class Trial:
    """It prunes a copy by magnitude, since the time depends only on the pattern.

    Needs a model in evaluation mode, and no gradients.
    """

    def __init__(self, model: nn.Module, batch: Batch) -> None:
        self._model, self._copy = model, copy.deepcopy(model)
        given = mapped(torch.clone, (batch,) if isinstance(batch, torch.Tensor) else batch)
        self._inputs = given if isinstance(given, Mapping) else tuple(given)
        with explained():
            self._dense, self._pruned = (optimize(x, self._inputs) for x in (model, self._copy))
        self._patterns: dict[str, str] = {}

    def use(self, patterns: Mapping[str, str]) -> None:
        for name in self._patterns.keys() | patterns.keys():
            if (pattern := patterns.get(name)) == self._patterns.get(name):
                continue
            layer, dense = (
                self._copy.get_submodule(name),
                weight_of(self._model.get_submodule(name)),
            )
            if pattern is None:
                weight_of(layer).copy_(dense)
                del layer.sparsity
                continue
            weight_of(layer).copy_(st.sparse.prune(dense.clone(), pattern).to_dense())
            mask = mask_of(layer.get_parameter("weight"), is_transposed(layer), pattern)
            hold(layer, pattern, mask)
        self._patterns = dict(patterns)

    def layer_times(self) -> tuple[dict[str, float], dict[str, float]]:
        """In microseconds: of the layers as they are, and of those that run as their patterns say.

        Each is the least of a few turns, since other work on the machine only ever adds time.
        """
        turns = [[self._times_in(x) for x in (self._dense, self._pruned)] for _ in range(_TURNS)]
        dense, pruned = (
            {name: min(each[side][name] for each in turns) for name in turns[0][side]}
            for side in range(2)
        )
        return dense, pruned

    def _times_in(self, model: nn.Module) -> dict[str, float]:
        times: dict[str, float] = defaultdict(float)
        for layer in report(model, timed_on=self._inputs).layers:
            name = "" if layer.name == "weight" else layer.name
            if layer.kernel and layer.microseconds and (layer.pattern or model is self._dense):
                times[name] += layer.microseconds
        return times

    def model_times(self) -> tuple[float, float]:
        """In microseconds by the wall clock: of the model as it is, and with the patterns."""
        is_on_gpu = any(x.is_cuda for x in self._model.parameters())
        timers = {
            name: CallTimer(
                partial(call, x, self._inputs), torch.cuda.synchronize if is_on_gpu else None
            )
            for name, x in (("dense", self._dense), ("pruned", self._pruned))
        }
        for each in (self._dense, self._pruned) * _WARM_UP_CALLS:
            call(each, self._inputs)
        times = interleave(timers, _ROUNDS)
        return times["dense"], times["pruned"]
