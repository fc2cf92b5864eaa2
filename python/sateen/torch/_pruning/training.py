"""The steps of `recover`, on a float32 copy of the model."""

from __future__ import annotations

import contextlib
import copy
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn

from sateen.torch._masks import sparsity_of
from sateen.torch._pruning.batches import Batch, fitted
from sateen.torch._pruning.distillation import Distillation, comparable
from sateen.torch._pruning.saving import held_patterns
from sateen.torch._pruning.selection import as_matrix, is_transposed, weight_of
from sateen.torch._pruning.survey import Hidden, survey_of_mlps

_WARM_UP = 0.05
# A cosine. Pruning leaves about 0.9, and matching the channels of unrelated layers up to 0.3.
_LEAST_LIKENESS = 0.4
Twins = dict[nn.Module, nn.Module]
"""The teacher's layer for each pruned one."""


@dataclass(frozen=True)
class Phase:
    """The settings of one step."""

    apart: bool
    """Whether no gradient passes from one block to another."""
    rate: float
    """As a share of the highest."""
    dense: float = 0
    """How much of the way back to the teacher's weights the pruned ones are."""

    @classmethod
    def at(cls, done: float, *, gradual: bool) -> Phase:
        """`done` is the share of the budget that is spent."""
        if gradual:
            return cls(done < 0.1, _ramp(done) / 2, max(1 - done / 0.5, 0) ** 2)
        # In few steps, blocks alone gain most.
        if done < 0.6:
            return cls(True, _ramp(done / 0.6))
        return cls(False, _ramp((done - 0.6) / 0.4) / 10)


def _ramp(at: float) -> float:
    return min(at / _WARM_UP, (1 - at) / (1 - _WARM_UP))


class Training:
    def __init__(
        self, model: nn.Module, teacher: nn.Module, blocks: list[str], rate: float, example: Batch
    ) -> None:
        self.steps = 0
        self._student = student = copy.deepcopy(model).float().eval().requires_grad_(False)
        self._twins = {
            student.get_submodule(x): teacher.get_submodule(x) for x in held_patterns(model)
        }
        survey = survey_of_mlps(student, self._twins, [fitted(student, example)])
        self._mlps = survey.mlps() if survey else []
        self._distillation = Distillation(student, teacher, comparable(student, blocks, self._mlps))
        _check_likeness(self._twins, self._mlps)
        self._gaps: dict[torch.Tensor, torch.Tensor] = {}
        self._originals: dict[torch.Tensor, torch.Tensor] = {}
        # A group costs a launch, so rates are rounded to a quarter of an octave.
        by_rate: dict[float, list[torch.Tensor]] = defaultdict(list)
        for block in blocks:
            own = dict(student.get_submodule(block).named_parameters())
            # Biases and norms may start at 0 or 1, which says nothing of their scale.
            usual = min(_size(x) for x in own.values() if sparsity_of(x))
            for name, x in own.items():
                if x.is_floating_point() and x not in self._originals:
                    self._originals[x] = model.get_submodule(block).get_parameter(name)
                    size = max(_size(x) if sparsity_of(x) else usual, sys.float_info.min)
                    by_rate[rate * 2 ** (round(4 * math.log2(size)) / 4)].append(x.requires_grad_())
        groups = [{"params": weights, "peak": peak} for peak, weights in by_rate.items()]
        self._optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)

    def step(self, batch: Batch, phase: Phase, blocks_weight: float) -> float:
        """Returns the outputs' loss."""
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak"] * phase.rate
        with self._toward_teacher(phase.dense), torch.enable_grad():
            inside, outside = self._distillation.losses(batch, apart=phase.apart)
            loss = blocks_weight * inside + outside
            if loss.requires_grad:
                loss.backward()  # type: ignore[no-untyped-call]
        norm = nn.utils.clip_grad_norm_(list(self._originals), 1.0)
        if not (loss + norm).isfinite():
            raise ValueError(
                f"recover: the loss or its gradient is not finite at step {self.steps + 1}, so the "
                "model is left as it was; check that batch, or lower learning_rate"
            )
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.steps += 1
        return float(outside.detach())

    @contextlib.contextmanager
    def _toward_teacher(self, share: float) -> Iterator[None]:
        """Only the steps' gradients see the removed weights, so it can stop after any step."""
        self._gaps = (self._gaps or _gaps(self._twins, self._mlps)) if share else {}
        with contextlib.ExitStack() as undo:
            for weight, gap in self._gaps.items():
                weight.detach().add_(gap, alpha=share)
                undo.callback(weight.detach().sub_, gap, alpha=share)
            yield

    @torch.no_grad()
    def score(self, batch: Batch) -> float:
        return float(self._distillation.losses(batch)[1])

    @torch.no_grad()
    def round_as_model(self) -> None:
        for x, original in self._originals.items():
            x.copy_(x.to(original.dtype))
            if sparsity := sparsity_of(x):  # a step may have been cut short
                x.masked_fill_(~sparsity.mask, 0)

    def write_to_model(self) -> None:
        for x, original in self._originals.items():
            with torch.inference_mode(original.is_inference()):
                original.detach().copy_(x.detach())


def _dense_weights(twins: Twins, mlps: list[Hidden]) -> dict[nn.Module, torch.Tensor]:
    """The teacher's for each pruned layer, in the student's order of channels."""
    dense = {ours: weight_of(theirs).to(weight_of(ours)) for ours, theirs in twins.items()}
    for mlp in mlps:
        # A channel's rows, although pruned, still point most nearly the way that they did.
        rows = (torch.cat([of(x) for x in mlp.writers], 1) for of in (weight_of, dense.__getitem__))
        order = (next(rows) @ nn.functional.normalize(next(rows)).T).argmax(1)
        dense |= {x: dense[x][order] for x in mlp.writers}
        dense |= {x: dense[x][:, order] for x in mlp.readers}
    return dense


def _check_likeness(twins: Twins, mlps: list[Hidden]) -> None:
    def likeness(ours: torch.Tensor, theirs: torch.Tensor) -> float:
        return float(torch.cosine_similarity(ours.flatten(), (theirs * (ours != 0)).flatten(), 0))

    found = [likeness(weight_of(x), dense) for x, dense in _dense_weights(twins, mlps).items()]
    if statistics.fmean(found) < _LEAST_LIKENESS:
        raise ValueError(
            "recover: the teacher's weights are unrelated to those that the model has kept; pass a "
            "copy.deepcopy of the model from before sparsify"
        )


def _gaps(twins: Twins, mlps: list[Hidden]) -> dict[torch.Tensor, torch.Tensor]:
    """From each pruned weight to its teacher's."""
    gaps = {}
    for layer, wanted in _dense_weights(twins, mlps).items():
        weight = layer.get_parameter("weight")
        gaps[weight] = -weight.detach()
        as_matrix(gaps[weight], is_transposed(layer)).add_(wanted)
    return gaps  # type: ignore[return-value]


def _size(weight: torch.Tensor) -> float:
    """The root mean square of the weights that are kept."""
    return float(weight.detach().norm() / weight.count_nonzero().clamp(min=1).sqrt())
