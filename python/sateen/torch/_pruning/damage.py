"""How much each pattern of each layer would change a model's outputs."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from sateen.torch import _private as private
from sateen.torch._pruning.batches import Batch, call, explained, fitted, tokens_of
from sateen.torch._pruning.calibration import visit_layers
from sateen.torch._pruning.distillation import output_loss
from sateen.torch._pruning.saliency import prune_by_saliency
from sateen.torch._pruning.selection import block_shape, channels_last, weight_of

# The outputs are disturbed by this share of their size, to see which layers' errors would matter.
_NOISE = 0.1


def damages(
    model: nn.Module,
    patterns: Mapping[str, Sequence[str]],
    batches: Sequence[Batch],
    damping: float,
) -> dict[tuple[str, str], float]:
    """By layer and pattern: each row's error after calibrated pruning, times that row's weight in
    the outputs' loss.
    """
    with torch.inference_mode(False):
        model = copy.deepcopy(model).float().eval().requires_grad_(False)
        batches = [fitted(model, each) for each in batches]
        names = {model.get_submodule(name): name for name in patterns}
        weights = _row_weights(model, list(names), batches[0])
    found = {}

    def measure(layer: nn.Module, hessian: torch.Tensor, _tokens: int) -> None:
        dense, name = weight_of(layer), names[layer]
        if not (hessian.isfinite().all() and dense.isfinite().all()):
            raise ValueError(
                f"sparsify: the weight or the input of '{name}' is not finite; check the model and "
                "the calibration data"
            )
        for pattern in patterns[name]:
            change = prune_by_saliency(dense, hessian, *block_shape(pattern), damping) - dense
            found[name, pattern] = float((change @ hessian * change).sum(1) @ weights[layer])

    visit_layers(model, names, batches, measure)
    return found


def _row_weights(
    model: nn.Module, layers: list[nn.Module], batch: Batch
) -> dict[nn.Module, torch.Tensor]:
    """The squared gradients of each layer's outputs, by channel, from one backward pass."""
    weights = {x: weight_of(x).new_zeros(len(weight_of(x))) for x in layers}
    random = torch.Generator().manual_seed(0)

    def watch(layer: nn.Module, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
        def add(gradient: torch.Tensor) -> None:
            weights[layer] += tokens_of(channels_last(layer, gradient), batch).square().sum(0)

        watched = output if output.requires_grad else output.detach().requires_grad_()
        watched.register_hook(add)  # type: ignore[no-untyped-call]
        return watched.clone()  # the model may go on in place

    def disturbed(x: torch.Tensor) -> torch.Tensor:
        if not x.requires_grad:
            return x
        noise = torch.randn(x.shape, generator=random).to(x)
        return (x + _NOISE * x.square().mean().sqrt() * noise).detach()

    with contextlib.ExitStack() as hooks, torch.enable_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(watch))
        with explained():
            found = call(model, batch)
        loss = output_loss(found, private.map_tensors(disturbed, found), batch)
        if loss.requires_grad:
            loss.backward()  # type: ignore[no-untyped-call]
    return weights
