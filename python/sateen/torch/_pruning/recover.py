"""Trains a pruned model back toward the dense one."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import nn

from sateen.torch import _private as private
from sateen.torch._masks import sparsity_of
from sateen.torch._optimize import OptimizedModel
from sateen.torch._progress import progress_bar
from sateen.torch._pruning.batches import Batch, check_collection, checked, evaluating
from sateen.torch._pruning.distillation import Distillation, blocks_of
from sateen.torch._pruning.saving import held_patterns

_DEFAULT_STEPS = 1000
# The share of the budget in which blocks are fitted apart, and that of each phase which warms up.
_BLOCKS_APART = 0.6
_WARM_UP = 0.05
# Trained as a whole, a model soon learns scant data by heart, so that phase goes more slowly.
_RATE_OF_WHOLE = 0.1
# The weight of the blocks' loss beside that of the outputs.
_BLOCKS_WEIGHT = 30.0
_PROBE_BATCHES = 4


@dataclass(frozen=True)
class Recovery:
    """The result of `recover`.

    Attributes:
        steps: The batches that it trained on.
        loss_before: The distance of the outputs from the teacher's, on the first few batches.
        loss_after: The same afterwards. It has trained on those, so score other data too.
    """

    steps: int
    loss_before: float
    loss_after: float


def recover(
    model: nn.Module,
    teacher: nn.Module,
    batches: Iterable[Batch],
    *,
    steps: int | None = None,
    seconds: float | None = None,
    learning_rate: float = 0.01,
    progress: bool = True,
) -> Recovery:
    """Distils `teacher` into the pruned `model`, in place and with its masks held.

    It fits each block to the teacher's, and then the whole. It needs no labels. After an error the
    model is as it was; after Ctrl-C it keeps what it has gained.

    Args:
        model: A model that `sparsify` has pruned.
        teacher: A dense copy from before that. It is not changed.
        batches: Typical inputs, each a tensor, a tuple of arguments or a dict of keywords. They
            are gone through again and again, so a loader may shuffle and augment them.
        steps: The most batches to train on; 1000 if there is no limit on `seconds` either.
        seconds: The most time to train for.
        learning_rate: Adam's highest, as a fraction of the size of each layer's weights.
        progress: Whether to show a progress bar.
    """
    model, teacher = _plain(model, "model"), _plain(teacher, "teacher")
    for name, value in {"steps": steps, "seconds": seconds, "learning_rate": learning_rate}.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"recover: {name} is {value}; it must be positive and finite")
    check_collection(batches, "recover: batches")
    blocks = blocks_of(model, held_patterns(model))
    if not blocks:
        raise ValueError("recover: no layer of the model is pruned; call sparsify on it first")
    _check_teacher(model, teacher, blocks)
    if steps is None and seconds is None:
        steps = _DEFAULT_STEPS

    with torch.inference_mode(False), evaluating(teacher), _bar(progress) as show:
        stream = _endlessly(batches)
        probe = list(itertools.islice(stream, _PROBE_BATCHES))
        training = _Training(model, teacher, blocks, learning_rate)
        before = training.score(probe)
        if not math.isfinite(before):
            raise ValueError("recover: the outputs are not finite; check the batches and the model")
        start = time.monotonic()
        try:
            for batch in itertools.chain(probe, stream):
                elapsed = (time.monotonic() - start) / (seconds or math.inf)
                done = max((training.steps + 0.5) / (steps or math.inf), elapsed)
                if done >= 1:
                    break
                show(done, training.step(batch, done))
        except KeyboardInterrupt:
            training.keep_if_below(before, probe)
            raise
        return Recovery(training.steps, before, training.keep_if_below(before, probe))


class _Training:
    """Works on a float32 copy of the model."""

    def __init__(
        self, model: nn.Module, teacher: nn.Module, blocks: list[str], rate: float
    ) -> None:
        self.steps = 0
        self._student = copy.deepcopy(model).float().eval().requires_grad_(False)
        self._distillation = Distillation(self._student, teacher, blocks)
        self._originals: dict[torch.Tensor, torch.Tensor] = {}
        groups = []
        for block in blocks:
            own = dict(self._student.get_submodule(block).named_parameters())
            # Biases and norms may start at 0 or 1, which says nothing of their scale.
            usual = min(_size(x) for x in own.values() if sparsity_of(x))
            for name, x in own.items():
                if x.is_floating_point() and x not in self._originals:
                    self._originals[x] = model.get_submodule(block).get_parameter(name)
                    peak = rate * (_size(x) if sparsity_of(x) else usual)
                    groups.append({"params": [x.requires_grad_()], "peak": peak})
        self._optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)

    def step(self, batch: Batch, done: float) -> float:
        """`done` is the share of the budget that is spent. Returns the outputs' loss."""
        apart = done < _BLOCKS_APART
        at = done / _BLOCKS_APART if apart else (done - _BLOCKS_APART) / (1 - _BLOCKS_APART)
        rate = min(at / _WARM_UP, (1 - at) / (1 - _WARM_UP)) * (1 if apart else _RATE_OF_WHOLE)
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak"] * rate
        with torch.enable_grad():
            inside, outside = self._distillation.losses(batch, apart=apart)
            loss = _BLOCKS_WEIGHT * inside + outside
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

    @torch.no_grad()
    def score(self, batches: list[Batch]) -> float:
        return sum(float(self._distillation.losses(each)[1]) for each in batches) / len(batches)

    @torch.no_grad()
    def keep_if_below(self, before: float, batches: list[Batch]) -> float:
        """Writes the weights to the model, unless they score worse. Returns the model's score."""
        for x, original in self._originals.items():
            x.copy_(x.to(original.dtype))
            if sparsity := sparsity_of(x):  # a step may have been cut short
                x.masked_fill_(~sparsity.mask, 0)
        after = self.score(batches)
        if not after <= before:
            warnings.warn(
                f"recover: the loss rose from {before:.3g} to {after:.3g}, so the model is left as "
                "it was; give it more steps, or lower learning_rate",
                stacklevel=4,
            )
            return before
        for x, original in self._originals.items():
            with torch.inference_mode(original.is_inference()):
                original.detach().copy_(x.detach())
        return after


def _size(weight: torch.Tensor) -> float:
    """The root mean square of the weights that are kept."""
    return float(weight.detach().norm() / weight.count_nonzero().clamp(min=1).sqrt())


def _plain(model: object, name: str) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(f"recover: {name} is a {type(model).__name__}; pass a torch.nn.Module")
    return model.model if isinstance(model, OptimizedModel) else model


def _check_teacher(model: nn.Module, teacher: nn.Module, blocks: list[str]) -> None:
    remedy = "pass a copy.deepcopy of the model from before sparsify"
    theirs = dict(teacher.named_parameters(remove_duplicate=False))
    for block in blocks:
        for name, ours in model.get_submodule(block).named_parameters(block):
            other = theirs.get(name)
            if other is None or other.shape != ours.shape:
                raise ValueError(
                    f"recover: the teacher has no '{name}' of shape {list(ours.shape)}; {remedy}"
                )
            if private.shares_memory(other, ours):
                raise ValueError(f"recover: the teacher shares '{name}' with the model; {remedy}")


def _endlessly(batches: Iterable[Batch]) -> Iterator[Batch]:
    # An iterator can be gone through only once, and may never end.
    source = itertools.cycle(batches) if isinstance(batches, Iterator) else batches
    while True:
        is_empty = True
        for batch in source:
            is_empty = False
            yield checked(batch, "recover: a batch")
        if is_empty:
            raise ValueError("recover: batches is empty; pass typical inputs of the model")


@contextlib.contextmanager
def _bar(wanted: bool) -> Iterator[Callable[[float, float], None]]:
    if not wanted:
        yield lambda _done, _loss: None
        return
    form = "recovering {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with progress_bar("recover: progress=True", total=1.0, bar_format=form) as bar:

        def show(done: float, loss: float) -> None:
            bar.set_postfix(loss=loss, refresh=False)
            bar.update(done - bar.n)

        yield show
        bar.update(1 - bar.n)
