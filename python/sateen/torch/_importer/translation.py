"""Walks an exported graph, and describes it to the engine or says all that the engine lacks."""

from __future__ import annotations

import operator
from collections import defaultdict
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from sateen._engine.description import Description, Value
from sateen.torch import _private as private
from sateen.torch._importer.conversion import convert, result_of
from sateen.torch._importer.converters import converter_for
from sateen.torch._importer.converters.quantized import multiply_by_codes
from sateen.torch._importer.examples import Example
from sateen.torch._importer.nodes import (
    is_symbolic,
    live_nodes,
    name_of,
    place_of,
    reads_values,
    tensors_of,
)
from sateen.torch._importer.operands import Operand, UnsupportedError, has_type, type_name
from sateen.torch._importer.sizes import Sizes, UnknownSizeError
from sateen.torch._importer.tracing import Trace
from sateen.torch._importer.weights import Weights

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_PLACES_SHOWN = 3
# Stands for a result that the engine lacks, so that the walk can go on and find the others.
_LACKING = Value(-1)


def translate(model: torch.nn.Module, trace: Trace, example: Example) -> Description:
    multiply_by_codes(trace.program.graph)
    return _Translation(model, trace).run(example)


class _Translation:
    def __init__(self, model: torch.nn.Module, trace: Trace) -> None:
        self._program, self._branches = trace.program, trace.branches
        self._description = Description()
        self._sizes = Sizes(self._description)
        self._weights = Weights(self._description, model, trace.program)
        self._results: dict[Node, Any] = {}
        self._input_names: dict[str, str] = {}  # by the graph's
        self._lacking: dict[str, list[str]] = defaultdict(list)  # the places of each thing
        self._has_unknown_sizes = False

    def run(self, example: Example) -> Description:
        live = live_nodes(self._program.graph)
        self._sources(example, set(live))
        for node in live:
            if node.op == "call_function":
                self._description.place = place_of(node)
                self._results[node] = self._result(node)
        if self._lacking:
            raise ValueError(self._refusal())
        self._outputs()
        self._weights.name_the_rest()
        return self._description

    def _sources(self, example: Example, live: set[Node]) -> None:
        signature = self._program.graph_signature
        for output in signature.output_specs:
            if output.kind in _UPDATES:
                self._weights.state(str(output.target))
        inputs = iter(example.inputs)
        placeholders = self._program.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, signature.input_specs, strict=True):
            traced = self._results[node] = node.meta.get("val")
            if not isinstance(traced, torch.Tensor):
                continue
            if spec.kind is InputKind.USER_INPUT:
                given = next(inputs)
                name = self._input_names[node.name] = given.name
                value = self._sizes.input(given, traced, type_name(traced.dtype))
            elif spec.kind in _WEIGHTS and node in live:
                name = str(spec.target)
                value = self._weights.read(name)
            else:
                continue
            self._check_type(traced, name)
            self._results[node] = Operand(value, traced)
        try:
            self._sizes.require_guards(self._branches)
        except UnsupportedError as error:
            self._lacking[f"a condition {error}"].append("")

    def _result(self, node: Node) -> Any:
        traced = node.meta.get("val")
        if is_symbolic(node):
            return traced
        if node.target is operator.getitem:
            return self._item(node)
        try:
            values = self._convert(node)
        except UnsupportedError as error:
            self._lacking[f"{name_of(node)} {error}".rstrip()].append(place_of(node))
            values = self._lacking_results(node)
        return result_of(node, values, self._results)

    def _item(self, node: Node) -> Any:
        source: Any
        source, index = node.args
        item = self._results[source][index]
        if item is None:
            self._lacking[f"result {index} of {name_of(source)}"].append(place_of(source))
            return Operand(_LACKING, node.meta["val"])
        return item

    def _convert(self, node: Node) -> Any:
        if reads_values(node):
            self._has_unknown_sizes = True
            raise UnsupportedError("(a size or a Python number that depends on a tensor's values)")
        if converter_for(private.schema_of(node)) is None:
            raise UnsupportedError
        results = tensors_of(node)
        if not results:
            raise UnsupportedError("on sparse tensors")
        # A type is reported where it arises, and not again by all that read it.
        if not all(has_type(x.dtype) for each in node.all_input_nodes for x in tensors_of(each)):
            return self._lacking_results(node)
        if not self._check_type(results[0], place_of(node)):
            return self._lacking_results(node)
        try:
            return convert(node, self._results, self._description, self._sizes)
        except UnknownSizeError:
            if self._has_unknown_sizes:
                return self._lacking_results(node)
            raise

    @staticmethod
    def _lacking_results(node: Node) -> Any:
        traced = node.meta.get("val")
        return [_LACKING] * len(traced) if isinstance(traced, tuple | list) else _LACKING

    def _check_type(self, traced: torch.Tensor, place: str) -> bool:
        if traced.layout != torch.strided:
            self._lacking[f"the layout {traced.layout}"].append(place)
        elif not has_type(traced.dtype):
            self._lacking[f"the type {type_name(traced.dtype)}"].append(place)
        return has_type(traced.dtype)

    def _outputs(self) -> None:
        returned: Any = self._program.graph.output_node().args[0]
        paths = iter(private.output_paths(self._program))
        outputs = []
        for node, spec in zip(returned, self._program.graph_signature.output_specs, strict=True):
            result = self._results.get(node) if isinstance(node, Node) else None
            if spec.kind is OutputKind.USER_INPUT_MUTATION:
                raise ValueError(
                    f"build: the model writes to its input {self._input_names[str(spec.target)]}; "
                    "have it work on a clone, or keep that tensor in a buffer"
                )
            if spec.kind is OutputKind.USER_OUTPUT:
                path = next(paths)
                if isinstance(result, Operand):
                    outputs.append((path, result.value))
            elif spec.kind in _UPDATES and result is not None:
                self._weights.update(str(spec.target), result.value)
        if not outputs:
            raise ValueError("build: the model returns no tensor")
        for path, value in outputs:
            keys = path if path and isinstance(path[0], str) else ("output", *path)
            self._description.output("_".join(map(str, keys)), value)

    def _refusal(self) -> str:
        lines = ["build: the engine lacks what this model needs:"]
        for what, found in self._lacking.items():
            places = [place or "forward" for place in dict.fromkeys(found)]
            more = len(places) - _PLACES_SHOWN
            rest = f" and {more} more" if more > 0 else ""
            lines.append(f"  {what}, in {', '.join(places[:_PLACES_SHOWN])}{rest}")
        return "\n".join(lines)
