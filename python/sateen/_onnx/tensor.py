"""What the importer knows of a value in an ONNX graph."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

from sateen._engine.description import Description, Value

FLOATS = ("float32", "float16", "bfloat16")
_TYPES: dict[int, str] = {
    onnx.TensorProto.FLOAT: "float32",
    onnx.TensorProto.FLOAT16: "float16",
    onnx.TensorProto.BFLOAT16: "bfloat16",
    onnx.TensorProto.BOOL: "bool",
    onnx.TensorProto.INT32: "int32",
    onnx.TensorProto.INT64: "int64",
    onnx.TensorProto.UINT8: "uint8",
}


class UnsupportedError(Exception):
    """The message completes "Sateen lacks this operator ...", as in "with mode=wrap"."""


class Origin(enum.IntEnum):
    """The most changeable thing that a value depends on."""

    WEIGHTS = 0
    SIZES = 1
    INPUTS = 2


def type_name(element_type: int) -> str:
    if element_type in _TYPES:
        return _TYPES[element_type]
    known = element_type in onnx.TensorProto.DataType.values()
    name = onnx.TensorProto.DataType.Name(element_type).lower() if known else element_type
    raise UnsupportedError(f"with the type {name}")


@dataclass
class Tensor:
    name: str
    type: onnx.TypeProto
    origin: Origin
    value: Value | None = None
    """A constant has none until an operation reads it. Nor has the result of a refused node."""
    array: NDArray[Any] | None = None
    is_initializer: bool = False
    is_wide: bool = False
    """Whether it stays float32 in a 16-bit engine, because it is arithmetic on sizes."""
    _converted: dict[str, Value] = field(default_factory=dict)

    @property
    def dtype(self) -> str:
        """The model's own."""
        if not self.type.HasField("tensor_type"):
            raise UnsupportedError("with a value that is not a tensor")
        return type_name(self.type.tensor_type.elem_type)

    @property
    def shape(self) -> list[int | None] | None:
        """As far as ONNX infers it."""
        if not self.type.tensor_type.HasField("shape"):
            return None
        axes = self.type.tensor_type.shape.dim
        return [x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else None for x in axes]

    def emit(self, graph: Description, floats: str) -> Value:
        """Its node, in which float32 has become `floats`."""
        dtype = floats if self.dtype == "float32" else self.dtype
        if self.value is not None and not (self.is_wide and dtype != self.dtype):
            return self.value
        if dtype not in self._converted:
            self._converted[dtype] = self._convert(graph, dtype)
        return self._converted[dtype]

    def _convert(self, graph: Description, dtype: str) -> Value:
        if self.array is None:
            return graph.node("cast", self.value, dtype=dtype)
        array = self.array if dtype == self.dtype else _narrowed(self.array, dtype)
        if array.ndim == 0 and not self.is_initializer:
            return graph.scalar(float(array) if dtype in FLOATS else int(array), dtype)
        name = self.name
        while name in graph.weights:
            name += "'"
        return graph.weight(name, array)


def _narrowed(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """What is finite stays so: a mask of -3e38 that became -inf would give NaN."""
    target = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    limits = ml_dtypes.finfo(target)  # type: ignore[no-untyped-call]
    least, largest = float(limits.smallest_subnormal), float(limits.max)
    if array.size == 1:  # so would an epsilon that became 0
        array = np.sign(array) * np.maximum(abs(array), least)
    return np.where(np.isinf(array), array, array.clip(-largest, largest)).astype(target)
