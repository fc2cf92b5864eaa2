"""Trains a pruned model back toward the dense one."""

from __future__ import annotations

import contextlib
import itertools
import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import nn

from sateen.torch import _private as private
from sateen.torch._optimize.model import plain_model
from sateen.torch._progress import progress_bar
from sateen.torch._pruning.augment import Augmenter
from sateen.torch._pruning.batches import (
    Batch,
    check_collection,
    checked,
    evaluating,
    explained,
    tensors_in,
)
from sateen.torch._pruning.distillation import blocks_of
from sateen.torch._pruning.saving import held_patterns
from sateen.torch._pruning.selection import refuse_quantized
from sateen.torch._pruning.steering import Steering
from sateen.torch._pruning.training import Phase, Training

_DEFAULT_STEPS = 1000
# With fewer steps than this, there is no time to prune gradually.
_GRADUAL_STEPS = 300
# A step takes about this many times as long as scoring its batch.
_STEP_TIME = 3
# The weight of the blocks' loss beside that of the outputs: at first, more for each pass, and at
# most. The outputs soon teach a model scant data by heart.
_FIRST_WEIGHT, _MORE_WEIGHT, _MOST_WEIGHT = 30, 10, 200
_PROBE_BATCHES = 4
# The share of the pictures that are changed: at first, more for each pass over them, and at most.
_FIRST_AUGMENTED, _MORE_AUGMENTED, _MOST_AUGMENTED = 0.4, 0.05, 0.9
# An iterator can be gone through only once, and may never end.
_MOST_KEPT_BYTES = 1 << 32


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
    augment: bool = True,
    progress: bool = True,
) -> Recovery:
    """Distils `teacher` into the pruned `model`, in place and with its masks held.

    It fits each block to the teacher's, and then the whole; with 300 steps or more, the removed
    weights fade out gradually. It needs no labels. After an error the model is as it was;
    after Ctrl-C it keeps what it has gained.

    Args:
        model: A model that `sparsify` has pruned.
        teacher: A dense copy from before that. It is not changed.
        batches: Typical inputs, each a tensor, a tuple of arguments or a dict of keywords. They
            are gone through again and again, so a loader may shuffle and augment them.
        steps: The most batches to train on; 1000 if there is no limit on `seconds` either.
        seconds: The most time to train for.
        learning_rate: Adam's highest, as a fraction of the size of each layer's weights.
        augment: Whether batches of pictures are cropped, flipped, tinted, mixed, and nudged
            toward classes that they lack.
        progress: Whether to show a progress bar.
    """
    model, teacher = plain_model(model, "recover: model"), plain_model(teacher, "recover: teacher")
    for name, value in {"steps": steps, "seconds": seconds, "learning_rate": learning_rate}.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"recover: {name} is {value}; it must be positive and finite")
    refuse_quantized("recover", model)
    check_collection(batches, "recover: batches")
    blocks = blocks_of(model, held_patterns(model))
    if not blocks:
        raise ValueError("recover: no layer of the model is pruned; call sparsify on it first")
    _check_teacher(model, teacher, blocks)
    if steps is None and seconds is None:
        steps = _DEFAULT_STEPS

    with torch.inference_mode(False), evaluating(teacher), _bar(progress) as show:
        stream = _endlessly(batches)
        first = list(itertools.islice(stream, _PROBE_BATCHES))
        probe = [batch for _, batch in first]
        training = Training(model, teacher, blocks, learning_rate, probe[0])
        before, step_seconds = _score(training, probe)
        if not math.isfinite(before):
            raise ValueError("recover: the outputs are not finite; check the batches and the model")
        gradual = min(steps or math.inf, (seconds or math.inf) / step_seconds) >= _GRADUAL_STEPS
        augmenter, steering = Augmenter(), Steering(teacher)
        start, device = time.monotonic(), next(model.parameters()).device
        try:
            for passes, batch in itertools.chain(first, stream):
                elapsed = (time.monotonic() - start) / (seconds or math.inf)
                done = max((training.steps + 0.5) / (steps or math.inf), elapsed)
                if done >= 1:
                    break
                if augment:
                    share = min(_FIRST_AUGMENTED + _MORE_AUGMENTED * passes, _MOST_AUGMENTED)
                    batch = augmenter(batch, share, device)
                    batch = steering(batch) if gradual else batch
                weight = min(_FIRST_WEIGHT + _MORE_WEIGHT * passes, _MOST_WEIGHT)
                show(done, training.step(batch, Phase.at(done, gradual=gradual), weight))
        except KeyboardInterrupt:
            _keep_if_below(training, before, probe)
            raise
        return Recovery(training.steps, before, _keep_if_below(training, before, probe))


def _score(training: Training, probe: list[Batch]) -> tuple[float, float]:
    """The mean loss of the outputs, and the seconds that a step will take."""
    losses, times = [], []
    for batch in probe:
        start = time.monotonic()
        with explained():
            losses.append(training.score(batch))
        times.append(time.monotonic() - start)
    return statistics.fmean(losses), _STEP_TIME * max(statistics.median(times), 1e-6)


def _keep_if_below(training: Training, before: float, probe: list[Batch]) -> float:
    """Writes the weights to the model, unless they score worse. Returns the model's score."""
    training.round_as_model()
    after, _ = _score(training, probe)
    if not after <= before:
        warnings.warn(
            f"recover: the loss rose from {before:.3g} to {after:.3g}, so the model is left as "
            "it was; give it more steps, or lower learning_rate",
            stacklevel=3,
        )
        return before
    training.write_to_model()
    return after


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
    if all(
        torch.equal(x, theirs[name].to(x))
        for block in blocks
        for name, x in model.get_submodule(block).named_parameters(block)
    ):
        raise ValueError(f"recover: the teacher has the model's pruned weights; {remedy}")


def _endlessly(batches: Iterable[Batch]) -> Iterator[tuple[int, Batch]]:
    """Each batch, with the number of passes before it."""
    for passes in itertools.count():
        kept, size, is_empty = [], 0, True
        for batch in batches:
            is_empty = False
            yield passes, checked(batch, "recover: a batch")
            if isinstance(batches, Iterator) and size < _MOST_KEPT_BYTES:
                kept.append(batch)
                size += sum(x.nbytes for x in tensors_in(batch))
        if is_empty:
            raise ValueError("recover: batches is empty; pass typical inputs of the model")
        batches = kept or batches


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
