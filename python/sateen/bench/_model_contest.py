"""One model, run by Sateen and by its peer: compiled, then checked and timed."""

from __future__ import annotations

import copy
from collections.abc import Mapping

import torch
from torch.utils.flop_counter import FlopCounterMode

import sateen as st
from sateen.bench._contest import Expected, Run, model_tolerance
from sateen.bench._model_architectures import PRUNED, build, random_input
from sateen.bench._model_peers import Alone, frozen_inductor, onnx_runtime
from sateen.bench._model_suites import Model, Venue
from sateen.bench._results import Measurement, WrongResultError
from sateen.bench._timing import CpuTimer, GpuTimer, interleave
from sateen.torch import optimize, report, sparsify

_SATEEN = "Sateen"
_DENSE = "Sateen dense"


class ModelContest:
    """Making one does the slow work, which may overlap with others'. Needs `torch.no_grad()`."""

    def __init__(
        self, model: Model, venue: Venue, alone: Alone, *, tune: bool, autotune_peers: bool
    ) -> None:
        self._model, self._venue = model, venue
        device, dtype = venue.device, getattr(torch, venue.dtype)
        torch.manual_seed(0)
        x, ours = random_input(model, device, dtype), build(model, device, dtype)
        plain = copy.deepcopy(ours)
        if model.pattern is not None:
            sparsify(ours, {PRUNED: model.pattern})
            plain.load_state_dict(ours.state_dict(), strict=False)  # the zeros, without the masks
        # cuDNN would use tf32, and would keep its untimed choices of kernels for the peer.
        with torch.backends.cudnn.flags(enabled=False):
            self._expected, self._flops = _reference(plain, x)

        # The timer captures every contender in a graph of its own.
        self._fast = fast = optimize(ours, (x,), cuda_graphs=False)
        self.runs: dict[str, Run] = {_SATEEN: lambda _: fast(x)}
        if model.pattern is not None:
            dense = optimize(copy.deepcopy(plain), (x,), cuda_graphs=False)
            self.runs[_DENSE] = lambda _: dense(x)
        if tune:
            with alone(), st.tuning():
                for run in self.runs.values():
                    run(0)
        if venue.peer == "torch.compile":
            self.runs[venue.peer] = frozen_inductor(plain, x, alone, autotune=autotune_peers)
        else:
            self.runs[venue.peer] = onnx_runtime(plain, x)
        torch.cuda.empty_cache()  # all contests share the GPU's memory

    def measure(self) -> Measurement:
        """Raises WrongResultError if a contender's result is wrong."""
        timer = CpuTimer if self._venue.device == "cpu" else GpuTimer
        timers = {name: timer(run, 1) for name, run in self.runs.items()}
        self._check({name: each.results[0] for name, each in timers.items()})
        times = interleave(timers, timer.ROUNDS)
        layers = report(self._fast).layers
        taken = [layer for layer in layers if layer.kernel]
        return Measurement(
            shape=str(self._model),
            neighbour=False,
            flops=self._flops,
            config=f"{len(taken)} of {len(layers)} layers",
            tuned=all(layer.tuned for layer in taken),
            sateen_us=times.pop(_SATEEN),
            peers_us={self._venue.peer: times.pop(self._venue.peer)},
            untuned=None,
            pattern=self._model.pattern,
            others_us=times,
        )

    def _check(self, results: Mapping[str, torch.Tensor]) -> None:
        for name, result in results.items():
            try:
                self._expected.check(result)
            except WrongResultError as error:
                raise WrongResultError(f"{name} is wrong: {error}") from None


def _reference(model: torch.nn.Module, x: torch.Tensor) -> tuple[Expected, int]:
    """Eager PyTorch's result in float32, and its count of operations."""
    counter = FlopCounterMode(display=False)
    with counter:
        value = copy.deepcopy(model).float()(x.float() if x.is_floating_point() else x)
    bound = model_tolerance(value, next(model.parameters()).dtype, lambda: model(x))
    return Expected(value, torch.full_like(value, bound)), counter.get_total_flops()
