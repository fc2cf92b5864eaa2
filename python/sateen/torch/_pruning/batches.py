"""Runs a model on the user's batches of inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from sateen.torch import _private as private

Batch = torch.Tensor | tuple[Any, ...] | list[Any] | Mapping[str, Any]


def check_collection(batches: object, name: str) -> None:
    if isinstance(batches, torch.Tensor | Mapping | str):
        raise TypeError(
            f"{name} is a {type(batches).__name__}; pass a list of batches, such as [batch]"
        )


def checked(batch: object, name: str) -> Batch:
    if not isinstance(batch, torch.Tensor | tuple | list | Mapping):
        raise TypeError(
            f"{name} is a {type(batch).__name__}; it must be a tensor, a tuple of arguments or a "
            "dict of keywords"
        )
    return batch


@contextlib.contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        yield


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(
            "The model raised this on a batch of the calibration data. A tuple or a list is "
            "passed as its arguments, so leave any labels out."
        )
        raise


def fitted(model: torch.nn.Module, batch: Batch) -> Batch:
    """A copy on the model's device, with floats in its type."""
    weight = next(model.parameters())

    def moved(x: torch.Tensor) -> torch.Tensor:
        return x.to(weight.device, weight.dtype if x.is_floating_point() else x.dtype, copy=True)

    return mapped(moved, batch)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    found = private.leaves(_plain(tree))
    return [x for _, x in found if isinstance(x, torch.Tensor)]


def mapped(function: Callable[[torch.Tensor], torch.Tensor], batch: Batch) -> Batch:
    return private.map_tensors(function, _plain(batch))  # type: ignore[no-any-return]


def _plain(tree: Any) -> Any:
    """PyTorch does not look into mappings such as a tokenizer's."""
    return dict(tree) if isinstance(tree, Mapping) else tree


def call(model: torch.nn.Module, batch: Batch) -> Any:
    if isinstance(batch, Mapping):
        return model(**batch)
    return model(batch) if isinstance(batch, torch.Tensor) else model(*batch)


def tokens_of(x: torch.Tensor, batch: Batch) -> torch.Tensor:
    """An activation as a matrix, without the batch's padding."""
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    if isinstance(mask, torch.Tensor) and mask.shape == x.shape[:-1]:
        return x[mask.to(x.device, torch.bool)]
    return x.reshape(-1, x.shape[-1] if x.ndim else 1)
