"""A part of a graph in two forms: described to the engine, and as a graph for PyTorch."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from sateen._engine.description import Axis, Description, Value
from sateen.torch import _private as private
from sateen.torch._importer.conversion import convert, result_of
from sateen.torch._importer.nodes import is_symbolic
from sateen.torch._importer.operands import Operand, type_name
from sateen.torch._importer.sizes import Sizes
from sateen.torch._optimize.layers import operator_of
from sateen.torch._optimize.partition import Part
from sateen.torch._optimize.refusals import is_bytes_of_weight, memory_order


class Translation:
    """The engine's inputs are the part's, and then an empty array for each symbol, with its value
    as first size. Weights are named by their position. Outputs have their axes in memory's order.
    """

    def __init__(self, part: Part) -> None:
        self._part, self._description = part, Description()
        self.origins: dict[int, Node] = {}
        """The node that each of the description's is from."""
        self.written: set[int] = set()
        """The positions of the weights that it writes to."""
        self.orders = [memory_order(node.meta["val"]) for node in part.outputs]

        description, sizes = self._description, Sizes(self._description)
        results: dict[Node, Any] = {node: node.meta["val"] for node in part.symbols.values()}
        for node in part.inputs:
            traced = node.meta["val"]
            results[node] = Operand(self._input(node.name, traced.dtype, traced.ndim), traced)
        for symbol in part.symbols:
            holder = self._input(str(symbol), torch.float32, 2)
            size = description.node("size", holder, start=0, end=1)
            sizes.define(symbol, description.node("reshape", size, shape=[]))
        if not part.inputs and not part.symbols:
            self._input("nothing", torch.float32, 2)
        for at, node in enumerate(part.weights):
            results[node] = Operand(description.node("weight", name=str(at)), node.meta["val"])

        for node in part.nodes:
            description.place, first = node.name, description.node_count
            results[node] = self._result(node, results, sizes)
            self.origins |= dict.fromkeys(range(first, description.node_count), node)
        for node, order in zip(part.outputs, self.orders, strict=True):
            value = results[node].value
            description.output(node.name, description.node("permute", value, axes=order))
        if not part.outputs:
            description.output("nothing", description.scalar(0, "float32"))
        self.json = description.to_json()

    @cached_property
    def in_pytorch(self) -> GraphModule:
        """It takes the inputs, the weights and the symbols."""
        part, graph = self._part, Graph()
        sources = (*part.inputs, *part.weights, *part.symbols.values())
        new = {node: graph.placeholder(node.name) for node in sources}

        def copy_of(node: Node) -> Node:
            if node not in new:  # a size that tracing has fixed, or has tied to the symbols
                symbols = tuple(new[each] for each in part.symbols.values())
                new[node] = graph.call_function(_size_of(node, tuple(part.symbols)), symbols)
            return new[node]

        for node in part.nodes:
            new[node] = graph.node_copy(node, copy_of)
        graph.output([new[node] for node in part.outputs])
        return GraphModule({}, graph)

    def _input(self, name: str, dtype: torch.dtype, rank: int) -> Value:
        """Every size is free: torch.compile's guards have checked them."""
        shape: list[Axis] = [f"{name}_{axis}" for axis in range(rank)]
        self._description.sizes |= {str(each): {} for each in shape}
        return self._description.input(name, type_name(dtype), shape)

    def _result(self, node: Node, results: dict[Node, Any], sizes: Sizes) -> Any:
        if is_symbolic(node):
            return node.meta["val"]
        if node.target is operator.getitem:
            return results[node.all_input_nodes[0]][node.args[1]]
        if is_bytes_of_weight(node):
            return Operand(results[node.all_input_nodes[0]].value, node.meta["val"])
        for each in node.all_input_nodes:
            results.setdefault(each, each.meta["val"])  # a size that tracing has fixed
        value = convert(node, results, self._description, sizes)
        if operator_of(node) == "copy_":
            at = self._part.weights.index(node.all_input_nodes[0])
            self.written.add(at)
            self._description.update(str(at), value)
        return result_of(node, value, results)


def _size_of(node: Node, symbols: tuple[Any, ...]) -> Callable[..., Any]:
    """A function of the symbols' values."""
    traced = node.meta["val"]

    def size(*values: int) -> Any:
        if not isinstance(traced, torch.SymInt):
            return traced
        return int(private.expression_of(traced).subs(zip(symbols, values, strict=True)))

    return size
