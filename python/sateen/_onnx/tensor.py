"""What the importer knows of a value in an ONNX graph."""

from __future__ import annotations

import enum
from collections.abc import Callable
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


@dataclass(frozen=True)
class CodeType:
    """A type of quantised values. In the engine, each is a uint8 with the same low bits."""

    format: str
    """That of the kernels, whose codes are signed."""
    bits: int
    offset: int = 0
    """A value less this is *centred*: it lies in the range of the format."""


CODE_TYPES: dict[int, CodeType] = {
    onnx.TensorProto.INT8: CodeType("int8", 8),
    onnx.TensorProto.UINT8: CodeType("int8", 8, 128),
    onnx.TensorProto.INT4: CodeType("int4", 4),
    onnx.TensorProto.UINT4: CodeType("int4", 4, 8),
    onnx.TensorProto.FLOAT8E4M3FN: CodeType("fp8", 8),
}


class UnsupportedError(Exception):
    """The message completes "Sateen lacks this operator ...", as in "with mode=wrap"."""


class InvalidError(ValueError):
    """The node breaks a rule of its operator."""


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


@dataclass(frozen=True)
class Scaling:
    """The operands of a QuantizeLinear or a DequantizeLinear."""

    x: Tensor
    scale: Tensor
    zero_point: Tensor | None
    axis: int | None = None
    """Along which the scales vary, counted from the end. None if there is only one."""
    block: int = 0
    transposed: bool = False
    """Whether the result, a matrix, has been transposed since."""


@dataclass(frozen=True)
class Deferred:
    """A result whose readers choose among its forms. Only those that they take get nodes."""

    value: Callable[[], Value]
    centred: Callable[[], Value] | None = None
    """Codes, or sums of their products, as float32."""
    quantizes: Scaling | None = None
    dequantizes: Scaling | None = None
    is_wide: bool = False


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
    """Whether it stays float32 in a 16-bit engine, as arithmetic on sizes or on codes does."""
    deferred: Deferred | None = None
    is_guess: bool = False
    """Whether it stands in for the result of a refused node, whose type is not known."""
    _converted: dict[str, Value] = field(default_factory=dict)

    @property
    def dtype(self) -> str:
        """The model's own."""
        if not self.type.HasField("tensor_type"):
            raise UnsupportedError("with a value that is not a tensor")
        return type_name(self.type.tensor_type.elem_type)

    @property
    def code_type(self) -> CodeType | None:
        return CODE_TYPES.get(self.type.tensor_type.elem_type)

    @property
    def dequantizes(self) -> Scaling | None:
        return self.deferred.dequantizes if self.deferred else None

    @property
    def shape(self) -> list[int | None] | None:
        """As far as ONNX infers it."""
        if not self.type.tensor_type.HasField("shape"):
            return None
        axes = self.type.tensor_type.shape.dim
        return [x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else None for x in axes]

    def emit(self, graph: Description, floats: str) -> Value:
        """Its node, in which float32 has become `floats`."""
        if self.deferred:
            self.value = self.deferred.value()
        own = "uint8" if self.code_type else self.dtype
        dtype = floats if own == "float32" else own
        if self.value is not None and not (self.is_wide and dtype != own):
            return self.value
        if dtype not in self._converted:
            self._converted[dtype] = self._convert(graph, dtype)
        return self._converted[dtype]

    def packed(self, graph: Description) -> Value:
        """A constant of 4 bits as the file has it: a vector, with two codes in a byte."""
        if "packed" not in self._converted:
            codes = np.asarray(self.array).view(np.uint8).ravel() & 15
            pairs = np.pad(codes, (0, codes.size % 2))
            self._converted["packed"] = self._weight(graph, pairs[::2] | pairs[1::2] << 4)
        return self._converted["packed"]

    def _convert(self, graph: Description, dtype: str) -> Value:
        if self.array is None:
            return graph.node("cast", self.value, dtype=dtype)
        if self.code_type and self.code_type.bits == 4:
            codes = unpacked(graph, self.packed(graph), self.array.size)
            return graph.node("reshape", codes, shape=self.array.shape)
        if self.code_type:
            return self._constant(graph, self.array.view(np.uint8), dtype)
        array = self.array if dtype == self.dtype else _narrowed(self.array, dtype)
        return self._constant(graph, array, dtype)

    def _constant(self, graph: Description, array: NDArray[Any], dtype: str) -> Value:
        if array.ndim == 0 and not self.is_initializer:
            return graph.scalar(float(array) if dtype in FLOATS else int(array), dtype)
        return self._weight(graph, array)

    def _weight(self, graph: Description, array: NDArray[Any]) -> Value:
        name = self.name
        while name in graph.weights:
            name += "'"
        return graph.weight(name, array)


def unpacked(graph: Description, pairs: Value, count: int) -> Value:
    """The first `count` halves of the bytes along the last axis, each low one first."""
    sixteen, column = graph.scalar(16, "uint8"), graph.node("unsqueeze", pairs, axes=[-1])
    low = graph.node("bitwise_and", column, graph.scalar(15, "uint8"))
    both = graph.node("concat", low, graph.node("divide", column, sixteen), axis=-1)
    length = graph.node("multiply", graph.node("size", pairs, start=-1), graph.scalar(2, "int64"))
    codes = graph.node("reshape", both, shape=[graph.node("size", pairs, end=-1), length])
    return graph.node("slice", codes, starts=[0], ends=[count], axes=[-1])


def _narrowed(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """What is finite stays so: a mask of -3e38 that became -inf would give NaN."""
    target = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    limits = ml_dtypes.finfo(target)  # type: ignore[no-untyped-call]
    least, largest = float(limits.smallest_subnormal), float(limits.max)
    if array.size == 1:  # so would an epsilon that became 0
        array = np.sign(array) * np.maximum(abs(array), least)
    return np.where(np.isinf(array), array, array.clip(-largest, largest)).astype(target)
