"""An ONNX node, as its converter sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import onnx

from sateen._engine.description import Description, Value
from sateen._onnx.tensor import Deferred, Origin, Tensor, UnsupportedError, type_name

Converter: TypeAlias = Callable[["Node"], Value | Deferred | Sequence[Value | Deferred]]
END = 2**62
"""An end of a slice that lies beyond any axis."""


@dataclass
class Node:
    """It notes what the converter reads, so that nothing is ignored by accident."""

    graph: Description
    proto: onnx.NodeProto
    schema: onnx.defs.OpSchema
    inputs: Sequence[Tensor | None]
    floats: str
    """What float32 becomes."""
    _read: set[int | str] = field(default_factory=set)

    def __getitem__(self, index: int) -> Value:
        return self.tensor(index).emit(self.graph, self.floats)

    def __iter__(self) -> Iterator[Value]:
        return (self[index] for index in range(len(self.inputs)))

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def optional(self, index: int) -> Value | None:
        return self[index] if self.has(index) else None

    def tensor(self, index: int) -> Tensor:
        self._read.add(index)
        if index >= len(self.inputs) or (tensor := self.inputs[index]) is None:
            raise UnsupportedError(f"without its input {self._input_name(index)}")
        return tensor

    def optional_tensor(self, index: int) -> Tensor | None:
        return self.tensor(index) if self.has(index) else None

    def dtype(self, index: int = 0) -> str:
        return self.engine_type(self.tensor(index).type.tensor_type.elem_type)

    def engine_type(self, element_type: int) -> str:
        name = type_name(element_type)
        return self.floats if name == "float32" else name

    def shape(self, index: int = 0) -> list[int | None]:
        if (shape := self.tensor(index).shape) is None:
            raise UnsupportedError(f"with an input {self._input_name(index)} of unknown rank")
        return shape

    def fixed_sizes(self, index: int, axes: slice) -> list[int]:
        sizes = self.shape(index)[axes]
        if None in sizes:
            raise UnsupportedError(f"with an input {self._input_name(index)} of varying size")
        return [size for size in sizes if size is not None]

    def attribute(self, name: str, default: Any = None) -> Any:
        """Its value, else the default in ONNX's schema, else `default`."""
        self._read.add(name)
        given = next((each for each in self.proto.attribute if each.name == name), None)
        value = self._default(name) if given is None else _plain(given)
        return default if value is None else value

    def choice(self, name: str, *allowed: Any) -> Any:
        """An attribute of which only some values are supported. The first is the default."""
        if (value := self.attribute(name, allowed[0])) not in allowed:
            raise UnsupportedError(f"with {name}={value}")
        return value

    def parameter(self, index: int, attribute: str = "") -> Any:
        """Numbers, a `Value` or None, from an input that older opsets have as `attribute`."""
        if not self.has(index):
            return self.attribute(attribute)
        tensor = self.tensor(index)
        if tensor.array is not None:
            return tensor.array.tolist()
        if tensor.origin is Origin.INPUTS:
            raise UnsupportedError(f"whose {self._input_name(index)} depends on an input's values")
        return [] if tensor.shape == [0] else tensor.emit(self.graph, "float32")

    def number(self, index: int) -> Any:
        """A parameter with one element."""
        value = self.parameter(index)
        return value[0] if isinstance(value, list) and len(value) == 1 else value

    def ignore(self, *parts: int | str) -> None:
        """Inputs and attributes that do not change the result."""
        self._read.update(parts)

    def check_all_read(self) -> None:
        for each in self.proto.attribute:
            if each.name not in self._read and _plain(each) != self._default(each.name):
                raise UnsupportedError(f"with {each.name}={_plain(each)}")
        for index in range(len(self.inputs)):
            if self.has(index) and index not in self._read:
                raise UnsupportedError(f"with the input {self._input_name(index)}")

    def emit(self, op: str, /, *inputs: Value | float | None, **parameters: Any) -> Value:
        """A number among the inputs is a float32 or int64 scalar."""
        values = [
            self.graph.scalar(each, "int64" if isinstance(each, int) else "float32")
            if isinstance(each, int | float)
            else each
            for each in inputs
        ]
        return self.graph.node(op, *values, **parameters)

    def later(self, make: Callable[[], Value]) -> Callable[[], Value]:
        """Runs `make` when a reader first asks, and names what it adds after this node."""
        own = self.graph.place

        def run() -> Value:
            reader, self.graph.place = self.graph.place, own
            value = make()
            self.graph.place = reader
            return value

        return functools.cache(run)

    def size(self, x: Value, axis: int) -> Value:
        """As a vector of one element."""
        return self.emit("size", x, start=axis, end=axis + 1 or None)

    def _default(self, name: str) -> Any:
        known = self.schema.attributes.get(name)
        return _plain(known.default_value) if known and known.default_value.type else None

    def _input_name(self, index: int) -> str:
        return str(self.schema.inputs[min(index, len(self.schema.inputs) - 1)].name)


def _plain(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
