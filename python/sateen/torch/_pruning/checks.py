"""The refusals that pruning and quantising share."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch

from sateen.torch._pruning.batches import Batch, check_collection, checked


class Words(NamedTuple):
    """How messages speak of one way to compress layers."""

    function: str
    verb: str
    participle: str
    setting: str
    example: str
    plainly: str
    """How it is done without calibration."""


PRUNING = Words("sparsify", "prune", "pruned", "pattern", "2:4", "by magnitude")
QUANTIZING = Words("quantize", "quantise", "quantised", "format", "int8", "by plain rounding")


def check_settings(words: Words, damping: float, progress: object) -> None:
    if progress is not None and not callable(progress):
        raise TypeError(
            f"{words.function}: progress is {progress!r}; pass a function of (layer, done, total)"
        )
    if not 0 < damping < math.inf:
        raise ValueError(f"{words.function}: damping is {damping}; it must be positive and finite")


def calibration_batches(words: Words, calibration: Iterable[Batch] | None) -> list[Batch] | None:
    if calibration is None:
        return None
    check_collection(calibration, f"{words.function}: calibration")
    batches = [checked(each, f"{words.function}: a calibration batch") for each in calibration]
    if not batches:
        raise ValueError(
            f"{words.function}: calibration is empty; pass None to {words.verb} {words.plainly}"
        )
    return batches


def require_finite(words: Words, values: torch.Tensor, what: str, remedy: str = "") -> None:
    if not values.isfinite().all():
        remedy = remedy or f"check the calibration data, or {words.verb} in float32"
        raise ValueError(f"{words.function}: {what} is not finite; {remedy}")
