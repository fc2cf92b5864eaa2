"""Decides which results of a graph share a `Scratch` buffer."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node

from sateen.torch._conv_layer import ConvLayer
from sateen.torch._handover import hands_over
from sateen.torch._layout import is_attention, is_view
from sateen.torch._linear_layer import LinearLayer
from sateen.torch._match import layer_of
from sateen.torch._merged_layer import MergedLayer, SiblingLayers
from sateen.torch._nodes import aten, same_sizes, source, value
from sateen.torch._packing import WeightCache
from sateen.torch._queue import drop_queued, run_queued
from sateen.torch._step import Step
from sateen.torch._strides import with_axis_order

_Writer = ConvLayer | LinearLayer | MergedLayer | Step
# Beside these, every element-wise operator returns memory of its own.
_NEW_RESULTS = (aten.mean.dim, aten.native_layer_norm.default, aten._softmax.default)


@dataclass(eq=False)
class _Slot:
    dtype: torch.dtype
    sizes: list[Any]
    axis_order: tuple[int, ...]
    last_read: int = -1

    def suits(self, other: _Slot) -> bool:
        alike = self.dtype == other.dtype and self.axis_order == other.axis_order
        return alike and same_sizes(self.sizes, other.sizes)


class _KeptView:
    def __init__(self, weights: WeightCache, function: Callable[..., Any]) -> None:
        self._weights = weights
        self._function = function

    def run(self, *arguments: Any) -> Any:
        return self._weights.scratch.view(self, self._function, *arguments)


def assign_slots(graph: Graph, weights: WeightCache) -> None:
    """Gives one to each result of ours on the CPU that is known not to leave the graph.

    It is free after the last reader of that result or of a view of it. Call it on the final graph.
    """
    position = {node: index for index, node in enumerate(graph.nodes)}
    slots: list[_Slot] = []
    held: dict[Node, _Slot] = {}
    for node, index in position.items():
        writer = _writer_of(node)
        if writer is None or hands_over(value(node).device):
            continue
        aliases = _aliases(node)
        readers = {user for each in aliases for user in each.users}.difference(aliases)
        if not all(map(_keeps_no_view, readers)):
            continue
        wanted = _slot_for(node, writer)
        # An operand's lines have just been read, so writing over them halves the memory traffic.
        spent = (held[each] for each in _overwritable(node, held) if held[each].last_read == index)
        free = [*spent, *(each for each in slots if each.last_read < index)]
        # The one that was read last is the likeliest to be in a cache.
        slot = max(filter(wanted.suits, free), key=lambda each: each.last_read, default=wanted)
        if slot is wanted:
            slots.append(slot)
        slot.last_read = max(position[each] for each in (*aliases, *readers))
        writer.slot = slot
        held |= dict.fromkeys(aliases, slot)
    _queue_steps(graph, held, weights)


def _queue_steps(graph: Graph, held: dict[Node, _Slot], weights: WeightCache) -> None:
    """Lets the nodes that give a buffer, or a view of one, repeat. Every other waits for them."""
    if held:
        with graph.inserting_before(next(iter(held))):
            graph.call_function(drop_queued)
    may_be_queued = False
    for node in list(graph.nodes):
        if node in held and not node.kwargs:
            may_be_queued = True
            if _writer_of(node) is None and node.target is not operator.getitem:
                view = node.target if callable(node.target) else getattr(torch.Tensor, node.target)
                node.op, node.target = "call_function", _KeptView(weights, view).run
        elif may_be_queued:
            may_be_queued = False
            with graph.inserting_before(node):
                graph.call_function(run_queued)


def _writer_of(node: Node) -> _Writer | None:
    step = getattr(node.target, "__self__", None)
    return step if isinstance(step, _Writer) else None


def _slot_for(node: Node, writer: _Writer) -> _Slot:
    traced = value(node)
    # Merged siblings lie side by side in one buffer.
    parts = node.users if isinstance(writer, SiblingLayers) else (node,)
    sizes = [*traced.shape[:-1], sum(value(each).shape[-1] for each in parts)]
    order = writer.axis_order if isinstance(writer, ConvLayer | Step) else range(traced.ndim)
    return _Slot(traced.dtype, sizes, tuple(order))


def _aliases(node: Node) -> list[Node]:
    """`node`, and all that may share its memory."""
    return [node, *(each for user in node.users if _may_view(user) for each in _aliases(user))]


def _may_view(node: Node) -> bool:
    # The only method calls are the reshapes before a product.
    may_copy = node.op == "call_method" or node.target in (with_axis_order, aten.contiguous.default)
    return may_copy or node.target is operator.getitem or is_view(node)


def _keeps_no_view(node: Node) -> bool:
    if layer_of(node) or _writer_of(node) or is_attention(node):
        return True
    if node.target in (*_NEW_RESULTS, aten.sym_size.int):
        return True
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def _overwritable(node: Node, held: dict[Node, _Slot]) -> list[Node]:
    """The operands of a layer's epilogue that are whole buffers, which it reads no other way."""
    layer = layer_of(node)
    if not isinstance(layer, ConvLayer | LinearLayer):
        return []
    first = 2 if isinstance(layer, ConvLayer) else 3
    read = [held.get(each) for each in node.args if isinstance(each, Node)]
    operands = (source(node, index) for index in range(first, len(node.args)))
    return [e for e in operands if _writer_of(e) and e in held and read.count(held[e]) == 1]
