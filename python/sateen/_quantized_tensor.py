"""Weights of 4, 8 or 16 bits."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from sateen import _core
from sateen._arrays import Array, adapter_for, dtype_name
from sateen._compressed import CompressedTensor
from sateen._sparse_tensor import SparseTensor

Format: TypeAlias = Literal["int8", "fp8", "int4", "float16", "bfloat16"]
_BITS = {"int8": 8, "fp8": 8, "int4": 4, "float16": 16, "bfloat16": 16}


class QuantizedTensor(CompressedTensor[_core.Quantized]):
    """A weight whose elements are `(code - zero point) * scale`, laid out for its device.

    `quantize`, `QuantizedTensor.from_parts` and `load` make one. It belongs to a framework, whose
    memory it takes and whose arrays it gives.
    """

    __slots__ = ()

    _ORIGIN = "the quantised tensor belongs to {}"

    def __init__(self) -> None:
        raise TypeError("QuantizedTensor: make one with quantize, from_parts or load")

    @classmethod
    def from_parts(
        cls,
        format: Format,
        shape: Sequence[int],
        codes: Array,
        scales: Array,
        *,
        zero_points: Array | None = None,
        group_size: int | None = None,
        block_rows: int = 1,
        order: Array | None = None,
        pattern: Literal["2:4"] | None = None,
        activations: bool = False,
        activation_scale: float | None = None,
        dtype: Any = "float32",
    ) -> Self:
        """Copies a weight that is quantised already, exactly. It is on the device of `codes`.

        Args:
            format: As for `quantize`.
            shape: The weight's: [N, K], or that of a filter with one tap.
            codes: uint8, [N, bytes of K codes]. An int8 code is in two's complement. A byte holds
                two int4 codes, each plus 8, the first in the low half.
            scales: Floats that broadcast to [ceil(N / block_rows), groups], or one for each row.
            zero_points: The same, for int8 and int4. They need not be whole numbers.
            group_size: As for `quantize`.
            block_rows: Neighbouring rows that share their scales and zero points.
            order: int32, [K]. Column j of the codes is column `order[j]` of the weight.
            pattern: "2:4" if at most two of every four neighbouring codes are not zero.
            activations: As for `quantize`.
            activation_scale: A scale for all tokens, in place of each one's own.
            dtype: The type of `to_dense()`.

        Raises:
            TypeError, ValueError: A part, which the message names, has the wrong type, shape or
                values.
        """
        name = "from_parts"
        scheme = checked_scheme(name, format, group_size, activations, activation_scale)
        if pattern not in (None, "2:4"):
            raise ValueError(f'{name}: pattern is {pattern!r}; pass "2:4" or None')
        if not isinstance(shape, Sequence):
            raise TypeError(f"{name}: shape is {shape!r}; pass the weight's, such as (N, K)")
        adapter = adapter_for(codes, name, "codes")
        if not str(codes.dtype).endswith("uint8"):
            raise TypeError(f"{name}: codes has type {codes.dtype}; view its bytes as uint8")
        first = adapter.any_view(codes, name, "codes")
        views = [first, adapter_for(scales, name, "scales").view(scales, name, "scales")] + [
            None if x is None else adapter_for(x, name, part).view(x, name, part, part == "order")
            for part, x in (("zero_points", zero_points), ("order", order))
        ]
        return cls._make(
            _core.from_parts,
            adapter,
            first.gpu,
            tuple(_count(name, "a size in shape", size) for size in shape),
            _core.DType[dtype_name(dtype, name, "dtype")],
            tuple(views),
            _count(name, "block_rows", block_rows),
            pattern is not None,
            scheme,
        )

    @property
    def format(self) -> str:
        """The type of the codes, such as "int4"."""
        return self._handle.scheme[0]

    @property
    def group_size(self) -> int:
        """The columns that share a scale; K if each row has one."""
        return self._handle.scheme[1] or 1

    @property
    def activations(self) -> bool:
        """Whether a product rounds each token of x too."""
        return self._handle.scheme[2]

    @property
    def pattern(self) -> str | None:
        """Is "2:4", or None for a dense weight."""
        return self._handle.pattern or None

    def parts(self) -> dict[str, Any]:
        """Returns the arguments with which `from_parts` makes this tensor, with NumPy arrays."""
        codes, scales, zero_points, order = self._read_back().arrays()
        rows, columns = self.shape[:2]
        table = rows, -(-columns // self.group_size)

        def array(data: bytearray | None, dtype: str, shape: tuple[int, ...]) -> Array | None:
            return None if data is None else np.frombuffer(data, dtype).reshape(shape)

        return {
            "format": self.format,
            "shape": self.shape,
            "codes": array(codes, "uint8", (rows, -(-columns * _BITS[self.format] // 8))),
            "scales": array(scales, "float32", table),
            "zero_points": array(zero_points, "float32", table),
            "group_size": self.group_size,
            "order": array(order, "int32", (columns,)),
            "pattern": self.pattern,
            "activations": self.activations,
            "activation_scale": self._handle.scheme[3],
            "dtype": self._handle.dtype.name,
        }

    def __repr__(self) -> str:
        pattern = f"pattern={self.pattern!r}, " if self.pattern else ""
        return (
            f"QuantizedTensor(shape={self.shape}, format={self.format!r}, {pattern}"
            f"group_size={self.group_size}, activations={self.activations}, "
            f"{self._type_and_device})"
        )

    def __deepcopy__(self, memo: object) -> Self:
        return self


def quantize(
    w: Array | SparseTensor,
    format: Format,
    *,
    group_size: int | None = None,
    activations: bool = False,
) -> QuantizedTensor:
    """Rounds each element of a weight to the nearest code. It waits for the GPU.

    Args:
        w: A NumPy, PyTorch or CuPy array of shape [N, K] or a filter with one tap, with any
            strides; or a "2:4" `SparseTensor`, which stays sparse.
        format: "int8", "fp8" (E4M3) or "int4". With "float16" or "bfloat16", a 16-bit weight can
            meet float32 tokens.
        group_size: The columns that share a scale: by default 128 for int4, and otherwise all K.
            It is K, a multiple of 8 that divides K, or a power of two from 8, which may leave the
            last group short.
        activations: Whether `linear` rounds each token of x too: to fp8 for "fp8", and to int8 for
            "int8" and "int4".

    Raises:
        ValueError: An element, which the message names, is NaN or infinite, or a setting is wrong.
    """
    scheme = checked_scheme("quantize", format, group_size, activations)
    if isinstance(w, SparseTensor):
        handle, _ = w._on_current_stream()
        return QuantizedTensor._make(_core.quantize, w._adapter, w._gpu, handle, scheme)
    adapter = adapter_for(w, "quantize", "w")
    view = adapter.view(w, "quantize", "w")
    return QuantizedTensor._make(_core.quantize, adapter, view.gpu, view, scheme)


def checked_scheme(
    operation: str,
    format: object,
    group_size: object,
    activations: object,
    activation_scale: object = None,
) -> _core.Scheme:
    """Checks the types of the settings. The core checks their values."""
    if not isinstance(format, str):
        raise TypeError(f'{operation}: format is {format!r}; pass a name, such as "int8"')
    if not isinstance(activations, bool | np.bool_):
        raise TypeError(f"{operation}: activations is {activations!r}; pass True or False")
    if not (activation_scale is None or isinstance(activation_scale, Real)):
        raise TypeError(f"{operation}: activation_scale is {activation_scale!r}; pass a number")
    return (
        format.encode(errors="replace").decode(),
        None if group_size is None else _count(operation, "group_size", group_size),
        bool(activations),
        None if activation_scale is None else float(activation_scale),
    )


def _count(operation: str, name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{operation}: {name} is {value!r}; pass a whole number")
    if abs(int(value)) >= 2**62:
        raise ValueError(f"{operation}: {name} is {value}, which is too large")
    return int(value)
