"""What an importer writes: the graph that docs/engine-file.md specifies, and its weights."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sateen._arrays import Array
from sateen._found_pattern import found_pattern

Axis: TypeAlias = int | str | tuple[str, int, int]


@dataclass(frozen=True)
class Value:
    """A node's result. In a parameter, it stands for its elements."""

    number: int


@dataclass
class Description:
    sizes: dict[str, dict[str, int]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    weights: dict[str, Array] = field(default_factory=dict)
    patterns: dict[str, tuple[str, bool]] = field(default_factory=dict)
    """Of the weights whose zeros follow one, and whether it runs down their columns."""
    place: str = ""
    """Where the importer stands in the model. It names the nodes that are added."""
    _inputs: list[dict[str, Any]] = field(default_factory=list)
    _nodes: list[dict[str, Any]] = field(default_factory=list)
    _outputs: list[dict[str, Any]] = field(default_factory=list)
    _updates: list[dict[str, Any]] = field(default_factory=list)

    @property
    def node_count(self) -> int:
        return len(self._nodes)

    def node(self, op: str, /, *inputs: Value | None, **parameters: Any) -> Value:
        """Parameters that are None are left out."""
        given = {key: _plain(value) for key, value in parameters.items() if value is not None}
        numbers = [None if each is None else each.number for each in inputs]
        self._nodes.append({"op": op, "name": self.place, "inputs": numbers} | given)
        return Value(len(self._nodes) - 1)

    def scalar(self, value: float, dtype: str) -> Value:
        return self.node("scalar", value=value, dtype=dtype)

    def input(self, name: str, dtype: str, shape: Sequence[Axis]) -> Value:
        self._inputs.append({"name": name, "dtype": dtype, "shape": list(shape)})
        return self.node("input", name=name)

    def weight(self, name: str, array: Array) -> Value:
        self.weights[name] = array
        if name not in self.patterns and (found := found_pattern(array)):
            self.patterns[name] = found
        return self.node("weight", name=name)

    def state(self, name: str, array: Array) -> Value:
        self.weights[name] = array
        return self.node("state", name=name)

    def output(self, name: str, value: Value) -> None:
        self._outputs.append({"name": name, "value": value.number})

    def update(self, name: str, value: Value) -> None:
        self._updates.append({"name": name, "value": value.number})

    def to_json(self) -> str:
        graph = {
            "sizes": self.sizes,
            "inputs": self._inputs,
            "nodes": self._nodes,
            "outputs": self._outputs,
            "updates": self._updates,
            "aliases": self.aliases,
            "unused": self.unused,
        }
        return json.dumps(graph, separators=(",", ":"))


def _plain(value: Any) -> Any:
    if isinstance(value, Value):
        return {"value": value.number}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
