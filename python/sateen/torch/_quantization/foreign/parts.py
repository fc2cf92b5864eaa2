"""What the readers of all layouts share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from sateen._quantized_tensor import Format
from sateen.torch._importer.operands import type_name
from sateen.torch._quantization.layers import QuantizedLinear

FLOATS = torch.float32, torch.float16, torch.bfloat16
Layer = TypeVar("Layer", bound=QuantizedLinear)


class LayoutError(ValueError):
    """A scheme that Sateen lacks, or tensors that do not fit their scheme."""


def lacks(what: str) -> LayoutError:
    return LayoutError(f"Sateen lacks {what}")


@dataclass
class Parts:
    """As `QuantizedLinear` takes them."""

    format: Format
    columns: int
    codes: Tensor
    scales: Tensor
    zero_points: Tensor | None = None
    group_size: int | None = None
    block_rows: int = 1
    order: Tensor | None = None
    activations: bool = False
    activation_scale: Tensor | None = None

    def layer(self, kind: type[Layer], dtype: torch.dtype, bias: Tensor | None) -> Layer:
        """Raises ValueError for wrong values, such as a scale that is NaN."""
        fixed = self.activation_scale
        return kind(
            self.format,
            (len(self.codes), self.columns),
            self.codes,
            self.scales,
            zero_points=self.zero_points,
            group_size=min(self.group_size or self.columns, self.columns),
            block_rows=self.block_rows,
            order=self.order,
            activations=self.activations,
            activation_scale=None if fixed is None else fixed.item(),
            dtype=dtype,
            bias=bias,
        )

    def sort_columns(self, groups: Tensor) -> None:
        """Brings together the columns of each group. `groups` says to which each one belongs."""
        regular = torch.arange(self.columns, device=groups.device)
        regular //= self.group_size or self.columns
        ordered, order = groups.long().sort(stable=True)
        if not ordered.equal(regular):
            raise LayoutError(f"g_idx does not make groups of {self.group_size} columns")
        if ordered.equal(groups.long()):
            return
        self.order = order.int()
        if self.format == "int4":
            self.codes = paired(fields(self.codes, 4)[:, order])
        else:
            self.codes = self.codes[:, order]


class Stored:
    """One layer's tensors, by the last word of their names. Each is checked as it is taken."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._rest = dict(tensors)

    def __contains__(self, name: str) -> bool:
        return name in self._rest

    def take(self, name: str, types: Sequence[torch.dtype], *shape: int | None) -> Tensor:
        """None stands for any size. Axes of size 1 may be missing or extra."""
        if name not in self._rest:
            raise LayoutError(f"{name} is missing")
        tensor = self._rest.pop(name).detach()
        if tensor.dtype not in types:
            wanted = " or ".join(map(type_name, types))
            raise LayoutError(f"{name} is {type_name(tensor.dtype)}, and must be {wanted}")
        if None in shape:
            fits = tensor.ndim == len(shape) and tensor.numel() > 0
            fits = fits and all(b in (a, None) for a, b in zip(tensor.shape, shape, strict=True))
        else:
            fits = [x for x in tensor.shape if x != 1] == [x for x in shape if x != 1]
        if not fits:
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise LayoutError(f"{name} has shape {list(tensor.shape)}, and must have [{wanted}]")
        return tensor if None in shape else tensor.reshape(shape)  # type: ignore[arg-type]

    def scales(self, name: str, *shape: int) -> Tensor:
        scales = self.take(name, (*FLOATS, torch.float8_e8m0fnu), *shape).float()
        if not scales.isfinite().all():
            raise LayoutError(f"{name} has a value that is NaN or infinite")
        return scales

    def drop(self, *names: str) -> None:
        for name in names:
            self._rest.pop(name, None)

    def finish(self) -> None:
        """A tensor that nothing has read would have changed the layer's result."""
        if self._rest:
            raise LayoutError(f"its scheme has no use for {', '.join(sorted(self._rest))}")


def count(settings: Mapping[str, Any], key: str) -> int:
    value = settings.get(key)
    if type(value) is not int or value < 1:
        raise LayoutError(f"{key} is {value!r}, and must be a positive whole number")
    return value


def block_of(settings: Mapping[str, Any], key: str) -> tuple[int, int]:
    sides = settings.get(key)
    if not isinstance(sides, list | tuple) or len(sides) != 2:
        raise LayoutError(f"{key} is {sides!r}, and must be two sizes, such as [128, 128]")
    return count({key: sides[0]}, key), count({key: sides[1]}, key)


def pieces(size: int, each: int) -> int:
    return -(-size // each)


def fields(words: Tensor, bits: int) -> Tensor:
    """The fields of 4 or 8 bits along the last axis, lowest first, as uint8."""
    data = words.contiguous().flatten().view(torch.uint8).view(*words.shape[:-1], -1)
    return data if bits == 8 else torch.stack((data & 15, data // 16), -1).flatten(-2)


def paired(halves: Tensor) -> Tensor:
    """Bytes from uint8 [N, K] that are below 16. The engine can fold these operators."""
    if halves.shape[1] % 2:
        halves = torch.nn.functional.pad(halves, (0, 1), value=8)
    return halves[:, ::2] + halves[:, 1::2] * 16


def from_words(words: Tensor, bits: int, columns: int) -> Tensor:
    """The codes in rows of int32, whose fields hold each code plus half of their range."""
    data = fields(words, 8)[:, : pieces(columns * bits, 8)]
    return data if bits == 4 else data ^ 128


def from_signed(codes: Tensor, format: Format) -> Tensor:
    """The codes in int8 or float8 [N, K]."""
    data = codes.view(torch.uint8)
    return paired((data + 8) & 15) if format == "int4" else data


def integer_format(bits: object) -> Format:
    if bits not in (4, 8):
        raise lacks(f"weights of {bits} bits")
    return "int4" if bits == 4 else "int8"
