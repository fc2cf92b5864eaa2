"""What converters take and give."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from sateen._engine.description import Value

_TYPES = ("float32", "float16", "bfloat16", "bool", "int32", "int64", "uint8")


class UnsupportedError(Exception):
    """The engine lacks this use of an operator. The text follows the operator's name."""


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def has_type(dtype: torch.dtype) -> bool:
    return type_name(dtype) in _TYPES


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor of the model."""

    value: Value
    traced: torch.Tensor
    """Has its type, shape and strides, but no values."""
    base: Operand | None = None
    """In PyTorch, this is a view of that."""

    @property
    def dtype(self) -> torch.dtype:
        return self.traced.dtype

    @property
    def shape(self) -> list[Any]:
        return list(self.traced.shape)

    @property
    def rank(self) -> int:
        return self.traced.ndim
