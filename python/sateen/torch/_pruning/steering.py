"""Nudges pictures toward the classes that the data lacks, which a student would else forget."""

from __future__ import annotations

import torch
from torch import nn

from sateen.torch._pruning.augment import pictures_in
from sateen.torch._pruning.batches import Batch, call, fitted, mapped
from sateen.torch._pruning.distillation import mixed_precision

# Of a batch's pictures: the share that is nudged, how often, and how far, for pixels of size 1.
_SHARE, _NUDGES, _DISTANCE = 0.5, 2, 0.12
# A class is rare below this share of the mean count. With as few rare ones, the data lacks none.
_RARE = 0.1


class Steering:
    def __init__(self, teacher: nn.Module) -> None:
        self._teacher, self._counts = teacher, torch.zeros(())
        self._random = torch.Generator().manual_seed(0)
        self._is_needed = not any(x.is_inference() for x in teacher.parameters())

    def __call__(self, batch: Batch) -> Batch:
        if not self._is_needed or pictures_in(batch) is None:
            return batch
        return mapped(lambda x: self._steered(x, batch), fitted(self._teacher, batch))

    @torch.enable_grad()
    def _steered(self, pictures: torch.Tensor, batch: Batch) -> torch.Tensor:
        x, targets = pictures[: max(round(_SHARE * len(pictures)), 1)].detach(), None
        distance = _DISTANCE * pictures.std()
        for _ in range(_NUDGES):
            logits = self._logits(x.requires_grad_(), batch)
            if logits is None:
                self._is_needed = False
                return pictures
            targets = self._targets(logits.detach()) if targets is None else targets
            (slope,) = torch.autograd.grad(nn.functional.cross_entropy(logits, targets), x)
            size = slope.float().square().mean((1, 2, 3), keepdim=True).sqrt()
            x = (x - distance * (slope / size).nan_to_num(0, 0, 0)).to(x.dtype).detach()
        return torch.cat([x, pictures[len(x) :]])

    def _logits(self, x: torch.Tensor, batch: Batch) -> torch.Tensor | None:
        with mixed_precision(self._teacher):
            output = call(self._teacher, mapped(lambda _: x, batch))
        logits = getattr(output, "logits", output)
        is_matrix = isinstance(logits, torch.Tensor) and logits.ndim == 2 and len(logits) == len(x)
        return logits.float() if is_matrix and logits.requires_grad else None

    def _targets(self, logits: torch.Tensor) -> torch.Tensor:
        """For each picture a rare class, likely one that it resembles."""
        best = nn.functional.one_hot(logits.argmax(1), logits.shape[1])
        self._counts = self._counts + best.sum(0)
        is_rare = self._counts < _RARE * self._counts.mean()
        self._is_needed = bool(is_rare.float().mean() > _RARE)
        gumbel = -torch.empty(logits.shape).exponential_(generator=self._random).log()
        return (logits + gumbel.to(logits.device)).where(is_rare, -torch.inf).argmax(1)
