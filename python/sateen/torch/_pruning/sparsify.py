"""Prunes a model."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Mapping

import torch

import sateen as st
from sateen.torch._masks import hold, mask_of
from sateen.torch._optimize.model import plain_model
from sateen.torch._pruning.auto import Choice, choose_patterns
from sateen.torch._pruning.batches import Batch
from sateen.torch._pruning.calibration import calibrate
from sateen.torch._pruning.checks import (
    PRUNING,
    calibration_batches,
    check_settings,
    require_finite,
)
from sateen.torch._pruning.permutation import hidden_orders, reorder
from sateen.torch._pruning.report import PrunedLayer, PruningReport
from sateen.torch._pruning.saliency import prune_by_saliency
from sateen.torch._pruning.saving import record_patterns
from sateen.torch._pruning.selection import (
    AUTO,
    block_shape,
    is_transposed,
    select_patterns,
    weight_of,
)
from sateen.torch._pruning.survey import Hidden
from sateen.torch._pruning.sweep import relative_error

DAMPING = 0.2
USUAL_SPEEDUP = 1.3
Progress = Callable[[PrunedLayer, int, int], object]


def sparsify(
    model: torch.nn.Module,
    pattern: str | Mapping[str, str | None],
    *,
    calibration: Iterable[Batch] | None = None,
    speedup: float | None = None,
    damping: float = DAMPING,
    progress: Progress | None = None,
    permute: bool = True,
) -> PruningReport:
    """Prunes the linear layers of `model` in place, and returns the error of each.

    The model stays an ordinary one, whose masks hold while it is trained. `optimize` runs it on the
    sparse kernels. After an error or an interrupt it is as it was before the call.

    Args:
        model: A module with `nn.Linear` layers, Hugging Face's `Conv1D` or 1x1 `nn.Conv2d`.
        pattern: Such as "2:4" or "64:2:8", for all layers but tied ones and the output head. Or a
            mapping from layer names or globs to a pattern, or to None to leave them alone; the
            last entry that matches decides. "auto" stands for the pattern, or none, that costs
            least quality for `speedup`; it needs `calibration`.
        calibration: Typical inputs, on the model's device. Each batch is a tensor, a tuple of
            arguments or a dict of keywords. With them, weights are chosen by second-order saliency
            and the survivors are updated. Without them, weights are chosen by magnitude.
        speedup: For "auto": how many times faster the model should be, on its device and in its
            type, for inputs like the first batch; 1.3 by default. A warning says if that is out of
            reach, and the model then gets the fastest patterns.
        damping: The fraction of its mean that is added to the diagonal of each layer's Hessian.
            More keeps the survivors nearer their old values, which suits scant or narrow data.
        progress: Called after each layer with its result, the number done and the number in all.
        permute: Whether calibration may reorder the hidden channels of an MLP that is pruned on
            both sides, so that the patterns keep more.
    """
    model = plain_model(model, "sparsify: model")
    if not isinstance(pattern, str | Mapping):
        raise TypeError(
            f"sparsify: pattern is a {type(pattern).__name__}; pass a string such as '2:4', or a "
            "mapping from layer names to such strings"
        )
    check_settings(PRUNING, damping, progress)
    patterns, reasons = select_patterns(model, pattern)
    batches = calibration_batches(PRUNING, calibration)
    reached = None
    if AUTO in patterns.values():
        choice = _choice(
            model, patterns, batches, USUAL_SPEEDUP if speedup is None else speedup, damping
        )
        patterns, reasons, reached = choice.patterns, choice.reasons | reasons, choice.speedup
    elif speedup is not None:
        raise ValueError("sparsify: speedup is for the pattern 'auto'; give that, or leave it out")

    pruning = _Pruning(model, patterns, damping, progress)
    try:
        # Autocast would round the Hessians to 16 bits.
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            if batches is not None and permute:
                pruning.permute(model, batches)
            calibrate(PRUNING, model, pruning.names, batches, pruning.prune)
    except BaseException:
        pruning.undo()
        raise
    pruning.hold_masks()
    record_patterns(model)
    others = (PrunedLayer(name, reason=reason) for name, reason in reasons.items())
    return PruningReport((*pruning.results, *others), reached)


def _choice(
    model: torch.nn.Module,
    patterns: dict[str, str],
    batches: list[Batch] | None,
    speedup: float,
    damping: float,
) -> Choice:
    if batches is None:
        raise ValueError("sparsify: 'auto' measures speed and damage on calibration; pass some")
    if not 1 < speedup < math.inf:
        raise ValueError(f"sparsify: speedup is {speedup}; it must be above 1 and finite")
    choice = choose_patterns(model, patterns, batches, speedup, damping)
    if choice.speedup < speedup:
        warnings.warn(
            f"sparsify: a speedup of {speedup:g} is out of reach for this model, device and batch; "
            f"it gets the fastest patterns, which reach {choice.speedup:.2f} "
            "(other work on the machine can spoil this measurement)",
            stacklevel=3,
        )
    return choice


class _Pruning:
    """Changes weights one at a time, and keeps the old ones until all are done."""

    def __init__(
        self,
        model: torch.nn.Module,
        patterns: dict[str, str],
        damping: float,
        progress: Progress | None,
    ) -> None:
        self.names = {model.get_submodule(name): name for name in patterns}
        self.results: list[PrunedLayer] = []
        self._patterns = patterns
        self._damping = damping
        self._progress = progress
        self._originals: dict[torch.nn.Module, torch.Tensor] = {}
        self._orders: dict[Hidden, torch.Tensor] = {}
        self._masks: list[tuple[torch.nn.Module, str, torch.Tensor]] = []

    def permute(self, model: torch.nn.Module, batches: list[Batch]) -> None:
        patterns = {layer: self._patterns[name] for layer, name in self.names.items()}
        for hidden, order in hidden_orders(model, patterns, batches).items():
            self._orders[hidden] = order
            reorder(hidden, order)

    def prune(self, layer: torch.nn.Module, hessian: torch.Tensor | None) -> None:
        name = self.names[layer]
        pattern, weight = self._patterns[name], weight_of(layer)
        dense = self._originals[layer] = weight.to("cpu", copy=True)
        require_finite(PRUNING, dense, f"the weight of '{name}'", "mend the model first")
        if hessian is None:
            pruned = st.sparse.prune(dense, pattern).to_dense().to(weight.device)
        else:
            pruned = prune_by_saliency(weight, hessian, *block_shape(pattern), self._damping)
            pruned = pruned.to(weight.dtype)
            require_finite(PRUNING, pruned, f"the updated weight of '{name}'")
        error = relative_error(weight, pruned, hessian)
        _write(layer, pruned)
        mask = mask_of(layer.get_parameter("weight"), is_transposed(layer), pattern)
        self._masks.append((layer, pattern, mask))
        self.results.append(PrunedLayer(name, pattern, error, calibrated=hessian is not None))
        if self._progress is not None:
            self._progress(self.results[-1], len(self.results), len(self._patterns))

    def undo(self) -> None:
        for layer, original in self._originals.items():
            _write(layer, original)
        for hidden, order in self._orders.items():
            reorder(hidden, order.argsort())

    def hold_masks(self) -> None:
        for layer, pattern, mask in self._masks:
            hold(layer, pattern, mask)


def _write(layer: torch.nn.Module, values: torch.Tensor) -> None:
    with torch.inference_mode(layer.get_parameter("weight").is_inference()):
        weight_of(layer).copy_(values)
