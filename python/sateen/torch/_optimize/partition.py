"""Divides a functional ATen graph into runs of nodes for the engine, and the nodes between them.

Views and arithmetic on sizes belong to neither side: each computes those that it reads. So what
passes between the two is whole tensors, and results that share memory in PyTorch still do.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from sateen.torch import _private as private
from sateen.torch._importer.nodes import is_symbolic, symbols_of, tensors_of
from sateen.torch._optimize.layers import ATTENTION, is_product, operator_of
from sateen.torch._optimize.refusals import is_view, refusal

# A call of the engine, with its copies in and out, costs as much as a few small kernels.
_FEWEST_NODES = 4
_LAYERS = (ATTENTION, "layer_norm", "rms_norm", "max_pool2d_with_indices")


@dataclass(eq=False)
class Part:
    """Nodes that one call of the engine computes."""

    device: torch.device
    nodes: list[Node] = field(default_factory=list)
    """In order, and in the end with the views that they read."""
    inputs: list[Node] = field(default_factory=list)
    weights: list[Node] = field(default_factory=list)
    symbols: dict[Any, Node] = field(default_factory=dict)
    """The sizes that vary, and the graph's input for each."""
    outputs: list[Node] = field(default_factory=list)
    is_first: bool = False
    """Whether nothing of the graph runs before it."""


class Partition:
    def __init__(self, module: GraphModule) -> None:
        self._module = module
        self.symbols = {
            private.expression_of(node.meta["val"]): node
            for node in module.graph.find_nodes(op="placeholder")
            if isinstance(node.meta.get("val"), torch.SymInt)
        }
        self.reasons: dict[Node, str] = {}
        """Of the calls that stay with PyTorch."""
        self._floating: set[Node] = set()
        self._parts: dict[Node, Part] = {}
        self._order = self._without_small_parts(self._divide())
        self._connect()
        self.read_by_pytorch = {x for node in self.reasons for x in self._reach([node])[1]}

    def rebuilt(self, make: Callable[[Part], Callable[..., Any]]) -> GraphModule:
        """The graph, which takes one more input first and passes it on to what `make` returns."""
        graph, new = Graph(), {}
        context = graph.placeholder("context")

        def outside(node: Node) -> Node:
            if node not in new:
                new[node] = graph.node_copy(node, outside)
                new[node].meta = {"origin": node} if node in self.reasons else {}
            return new[node]

        for each in self._order:
            if isinstance(each, Node):
                outside(each)
                continue
            lists = (each.inputs, each.weights, each.symbols.values())
            call = graph.call_function(make(each), (context, *([*map(outside, x)] for x in lists)))
            for index, output in enumerate(each.outputs):
                new[output] = graph.call_function(operator.getitem, (call, index))
        return GraphModule(self._module, graph)

    def _divide(self) -> list[Node | Part]:
        order: list[Node | Part] = []
        part, writes = None, False
        for node in self._module.graph.nodes:
            source = node.all_input_nodes[0] if node.target is operator.getitem else None
            if source in self._parts:
                self._join(node, self._parts[source])
                continue
            is_call = node.op == "call_function" and source is None
            known = is_symbolic(node) and symbols_of(node) <= self.symbols.keys()
            reason = refusal(node, self.symbols) if is_call and not known else None
            if source in self._floating or (is_call and not reason and (known or is_view(node))):
                self._floating.add(node)
            elif is_call and not reason:
                device = tensors_of(node)[0].device
                if part is None or part.device != device:
                    order += [part] if part else []
                    part, writes = Part(device), False
                self._join(node, part)
                writes |= operator_of(node) == "copy_"
            else:
                if reason:
                    self.reasons[node] = reason
                # What does not depend on the open part goes ahead of it.
                reads = any(self._parts.get(x) is part for x in self._reach([node])[1])
                if part and (reads or writes or node.is_impure()):
                    order.append(part)
                    part = None
                order.append(node)
        return order

    def _join(self, node: Node, part: Part) -> None:
        self._parts[node] = part
        part.nodes.append(node)

    def _without_small_parts(self, order: list[Node | Part]) -> list[Node | Part]:
        kept: list[Node | Part] = []
        for each in order:
            if (
                isinstance(each, Node)
                or len(each.nodes) >= _FEWEST_NODES
                or any(is_product(node) or operator_of(node) in _LAYERS for node in each.nodes)
            ):
                kept.append(each)
                continue
            kept += each.nodes
            for node in each.nodes:
                del self._parts[node]
                if node.target is not operator.getitem:
                    self.reasons[node] = "too little work for a call of the engine"
        return kept

    def _connect(self) -> None:
        position = {node: at for at, node in enumerate(self._module.graph.nodes)}
        has_run = False
        for each in self._order:
            views, sources = self._reach([each] if isinstance(each, Node) else each.nodes)
            for source in sources:
                giver = self._parts.get(source)
                if giver and giver is not each and source not in giver.outputs:
                    giver.outputs.append(source)
            if isinstance(each, Part):
                each.is_first = not has_run
                each.nodes = sorted((*each.nodes, *views), key=position.__getitem__)
                given = [x for x in sources if tensors_of(x) and self._parts.get(x) is not each]
                each.weights = [x for x in given if private.is_static(x)]
                each.inputs = [x for x in given if not private.is_static(x)]
                used = set().union(*map(symbols_of, (*each.nodes, *sources)))
                each.symbols = {x: node for x, node in self.symbols.items() if x in used}
            has_run |= isinstance(each, Part) or each.op == "call_function"

    def _reach(self, nodes: Iterable[Node]) -> tuple[list[Node], list[Node]]:
        """The floating nodes that these read, and the others behind them."""
        found = dict.fromkeys(x for node in nodes for x in node.all_input_nodes)
        waiting = list(found)
        while waiting:
            if (node := waiting.pop()) in self._floating:
                waiting += (x for x in node.all_input_nodes if x not in found)
                found |= dict.fromkeys(node.all_input_nodes)
        floating = self._floating
        return [x for x in found if x in floating], [x for x in found if x not in floating]
