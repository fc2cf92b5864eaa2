"""How far a pruned model is from its teacher, on one batch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from sateen.torch import _private as private
from sateen.torch._pruning.batches import Batch, call, fitted, tensors_in, tokens_of
from sateen.torch._pruning.survey import Hidden

# Of a bare matrix's error beside its divergence. If it is logits, more would cost quality.
_FEATURES_WEIGHT = 0.1
_CONTAINERS = (nn.ModuleList, nn.Sequential, nn.ModuleDict)


def blocks_of(model: nn.Module, pruned: Iterable[str]) -> list[str]:
    """For each pruned layer, the outermost module around it that is an item of a container.

    That is a transformer's block or a stage. A layer in no container is its own block.
    """

    def block(layer: str) -> str:
        parts = layer.split(".")
        for end in range(1, len(parts)):
            parent, item = (model.get_submodule(".".join(parts[:n])) for n in (end - 1, end))
            if isinstance(parent, _CONTAINERS) and not isinstance(item, _CONTAINERS):
                return ".".join(parts[:end])
        return layer

    return list(dict.fromkeys(map(block, pruned)))


def comparable(model: nn.Module, blocks: list[str], mlps: list[Hidden]) -> list[str]:
    """Without the blocks that end inside an MLP, whose channels `sparsify` may have reordered."""

    def splits_an_mlp(block: str) -> bool:
        own = set(model.get_submodule(block).modules())
        return any(own.intersection(x.writers) and not own.issuperset(x.readers) for x in mlps)

    return [each for each in blocks if not splits_an_mlp(each)]


class Distillation:
    def __init__(self, student: nn.Module, teacher: nn.Module, blocks: Sequence[str]) -> None:
        self._student, self._teacher, self._blocks = student, teacher, blocks

    def losses(self, batch: Batch, *, apart: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean of the blocks' and that of the model's outputs.

        With `apart`, no gradient passes from one block to another.
        """
        with torch.no_grad():
            wanted, wanted_inside = self._run(self._teacher, batch, False)
        found, found_inside = self._run(self._student, batch, apart)
        # A block that the two route differently, such as an expert, has nothing to compare.
        inside = [
            _relative_error(*(tokens_of(_as_tokens(x), batch) for x in (a, b)))
            for key, a in found_inside.items()
            if (b := wanted_inside.get(key)) is not None and a.shape == b.shape and a.numel()
        ]
        with torch.set_grad_enabled(torch.is_grad_enabled() and not apart):
            outside = output_loss(found, wanted, batch)
        return torch.stack(inside).mean() if inside else torch.zeros_like(outside), outside

    def _run(self, model: nn.Module, batch: Batch, apart: bool) -> tuple[Any, dict[Any, Any]]:
        """The output, and each block's first result in its first call."""
        inside: dict[str, torch.Tensor] = {}

        def keep(name: str) -> Any:
            def hook(_module: nn.Module, _inputs: Any, output: Any) -> Any:
                for tensor in floats_in(output)[:1]:
                    inside.setdefault(name, tensor.clone())  # the model may go on in place
                return _detached(output) if apart else None

            return hook

        with contextlib.ExitStack() as hooks, mixed_precision(model):
            for name in self._blocks:
                hooks.enter_context(model.get_submodule(name).register_forward_hook(keep(name)))
            return call(model, fitted(model, batch)), inside


def floats_in(output: Any) -> list[torch.Tensor]:
    return [x for x in tensors_in(output) if x.is_floating_point()]


def _as_tokens(x: torch.Tensor) -> torch.Tensor:
    """A convolution's map has its channels before its two equal sides."""
    return x.movedim(1, -1) if x.ndim == 4 and x.shape[2] == x.shape[3] else x


def _detached(output: Any) -> Any:
    """Copies, since the backward pass may need what the model goes on to overwrite."""
    return private.map_tensors(lambda x: x.detach().clone() if x.requires_grad else x, output)


@contextlib.contextmanager
def mixed_precision(model: nn.Module) -> Iterator[None]:
    """bfloat16 needs no scaling of the loss. Few CPUs are faster in it."""
    device = next(model.parameters()).device
    wanted = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    with torch.autocast(device.type, torch.bfloat16, enabled=wanted):
        yield


def output_loss(found: Any, wanted: Any, batch: Batch) -> torch.Tensor:
    """Named logits count by their divergence; a bare matrix may be logits or features."""
    named = getattr(found, "logits", None) is not None
    ours, theirs = (floats_in(each.logits if named else each) for each in (found, wanted))
    if not ours or [x.shape for x in ours] != [x.shape for x in theirs]:
        raise ValueError(
            f"the model's floating-point outputs have shapes "
            f"{[list(x.shape) for x in ours]} and the teacher's {[list(x.shape) for x in theirs]}; "
            "there must be some, and the same in both"
        )
    terms = []
    for a, b in zip(ours, theirs, strict=True):
        rows = tokens_of(a, batch), tokens_of(b, batch).to(a.device)
        has_classes = rows[0].shape[1] > 1 and (named or a.ndim == 2)
        terms += [_divergence(*rows)] if has_classes else []
        if not (has_classes and named):
            terms.append(_relative_error(*rows) * (_FEATURES_WEIGHT if has_classes else 1))
    return torch.stack(terms).sum()


def _divergence(found: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    return nn.functional.kl_div(
        found.float().log_softmax(1), wanted.float().softmax(1), reduction="batchmean"
    )


def _relative_error(found: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """By token, or the few with huge activations would be all that counts."""
    wanted = wanted.to(found.device, torch.float32)
    sizes = wanted.square().sum(1)
    floor = sizes.median() + torch.finfo(torch.float32).eps
    return ((found.float() - wanted).square().sum(1) / sizes.maximum(floor)).mean()
