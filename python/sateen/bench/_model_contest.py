"""One model, run by Sateen and by its peer: compiled, then checked and timed."""

from __future__ import annotations

import copy
from collections.abc import Mapping

import torch
from torch.utils.flop_counter import FlopCounterMode

import sateen as st
from sateen.bench._contest import Expected, Run, model_tolerance
from sateen.bench._model_architectures import PRUNED, build, random_inputs
from sateen.bench._model_peers import Alone, cpu_runtimes, frozen_inductor, inductor_replayed
from sateen.bench._model_profile import top_kernels
from sateen.bench._model_suites import DENSE, DYNAMIC_INT8, Model, Venue
from sateen.bench._results import Measurement, WrongResultError
from sateen.bench._timing import CpuTimer, GpuWallTimer, interleave
from sateen.torch import build as build_engine
from sateen.torch import optimize, quantize, report, sparsify

_SATEEN = "Sateen"
_INDUCTOR = "torch.compile"
_EAGER = "eager PyTorch"
# Both record their CUDA graph at the second call, and `optimize` starts early from the third.
_WARM_UP_CALLS = 4


class ModelContest:
    """Making one does the slow work, which may overlap with others'. Needs `torch.no_grad()`."""

    def __init__(
        self, model: Model, venue: Venue, alone: Alone, *, tune: bool, autotune_peers: bool
    ) -> None:
        self._model, self._venue = model, venue
        device, dtype = venue.device, getattr(torch, venue.dtype)
        torch.manual_seed(0)
        inputs, ours = random_inputs(model, device, dtype), build(model, device, dtype)
        plain = copy.deepcopy(ours)
        self._expected: dict[str, Expected] = {}
        beside_dense = model.pattern is not None or DENSE in venue.peers
        if beside_dense:
            # With the zeros, Sateen would find the pattern.
            unpruned = copy.deepcopy(ours)
            self._expected[DENSE], _ = _reference(unpruned, inputs)
        if model.pattern is not None:
            sparsify(ours, {PRUNED: model.pattern})
            plain.load_state_dict(ours.state_dict(), strict=False)  # the zeros, without the masks
        # cuDNN would use tf32, and would keep its untimed choices of kernels for the peer.
        with torch.backends.cudnn.flags(enabled=False):
            self._expected[_SATEEN], self._flops = _reference(plain, inputs)
        if model.format is not None:
            # Each library rounds in its own way, so the noise of eager PyTorch's sets the bound.
            quantize(ours, model.format, activations=model.rounds_tokens)
            value = self._expected[_SATEEN].value
            noise = float((ours(*inputs) - value).abs().max())
            for name, slack in ((_SATEEN, 2), (DYNAMIC_INT8, 8)):
                self._expected[name] = Expected(value, torch.full_like(value, slack * noise))

        # The peer is first for the same reason: Sateen may leave a convolution to cuDNN.
        if venue.peers == (_INDUCTOR,):
            frozen = frozen_inductor(copy.deepcopy(plain), inputs, alone, autotune=autotune_peers)
            peers = {_INDUCTOR: frozen}
        elif venue.peers == (_EAGER,):
            peers = {_EAGER: lambda _: plain(*inputs)}
        elif venue.peers == (DENSE,):
            peers = {}
        else:
            peers = cpu_runtimes(venue.peers, plain, inputs)
        self._inputs = inputs
        prepare = build_engine if venue.engine else optimize
        self._fast = fast = prepare(ours, inputs)
        self.runs: dict[str, Run] = {_SATEEN: lambda _: fast(*inputs)}
        if beside_dense:
            dense = prepare(unpruned, inputs)
            self.runs[DENSE] = lambda _: dense(*inputs)
        if tune:
            with alone(), st.tuning():
                for run in self.runs.values():
                    run(0)
        self.runs |= peers
        if device == "cuda":
            # The peer is first again: its recording frees cuBLAS's workspaces, which a graph that
            # was recorded earlier would go on using.
            for run in reversed(self.runs.values()):
                for _ in range(_WARM_UP_CALLS):
                    run(0)
            torch.cuda.synchronize()
            torch.cuda.empty_cache()  # all contests share the GPU's memory

    def measure(self) -> Measurement:
        """Raises WrongResultError if a contender's result is wrong."""
        timer = CpuTimer if self._venue.device == "cpu" else GpuWallTimer
        timers = {name: timer(run, 1) for name, run in self.runs.items()}
        self._check({name: each.results[0] for name, each in timers.items()})
        times = interleave(timers, timer.ROUNDS)
        notes, tuned = self._describe()
        if _INDUCTOR in self._venue.peers and not inductor_replayed():
            notes.append(f"{_INDUCTOR} without a CUDA graph")
        return Measurement(
            shape=str(self._model),
            neighbour=False,
            flops=self._flops,
            config=", ".join(notes),
            tuned=tuned,
            sateen_us=times.pop(_SATEEN),
            peers_us={name: times.pop(name) for name in self._venue.peers},
            untuned=None,
            pattern=self._model.pattern,
            others_us=times,
        )

    def _describe(self) -> tuple[list[str], bool]:
        """Notes on how Sateen ran, and whether it was tuned."""
        if isinstance(self._fast, st.Engine):
            ran = self._fast.report(*self._inputs)
            arena = f"arena {ran.arena_bytes / ran.live_bytes:.2f} of the live set"
            return [f"{len(ran.steps)} steps", arena], any(step.tuned for step in ran.steps)
        found = report(self._fast)
        taken = [layer for layer in found.layers if layer.kernel]
        notes = [f"{len(taken)} of {len(found.layers)} layers"]
        if self._venue.device == "cuda" and not found.replays:
            notes.append(f"{_SATEEN} without a CUDA graph")
        return notes, all(layer.tuned for layer in taken)

    def profile(self) -> list[str]:
        """Where each contender's time goes."""
        engine = self._fast if isinstance(self._fast, st.Engine) else None
        return [
            str(engine.report(*self._inputs))
            if engine and name == _SATEEN
            else top_kernels(name, run, self._venue.device)
            for name, run in self.runs.items()
        ]

    def _check(self, results: Mapping[str, torch.Tensor]) -> None:
        for name, result in results.items():
            try:
                self._expected.get(name, self._expected[_SATEEN]).check(result)
            except WrongResultError as error:
                raise WrongResultError(f"{name} is wrong: {error}") from None


def _reference(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[Expected, int]:
    """Eager PyTorch's result in float32, and its count of operations."""
    counter = FlopCounterMode(display=False)
    widened = [x.float() if x.is_floating_point() else x for x in inputs]
    with counter:
        value = copy.deepcopy(model).float()(*widened)
    dtype = next(model.parameters()).dtype
    if dtype == torch.float32 and value.is_cuda:  # convolutions round to tf32, which is as coarse
        halves = [x.half() if x.is_floating_point() else x for x in inputs]
        model, inputs, dtype = copy.deepcopy(model).half(), tuple(halves), torch.float16
    bound = model_tolerance(value, dtype, lambda: model(*inputs))
    return Expected(value, torch.full_like(value, bound)), counter.get_total_flops()
