"""Decides which results of a graph share a `Scratch` buffer."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch.fx import Graph, Node

from sateen.torch._conv_layer import ConvLayer
from sateen.torch._match import layer_of
from sateen.torch._nodes import same_sizes, value


@dataclass(eq=False)
class _Slot:
    traced: torch.Tensor
    last_read: int = -1

    def suits(self, traced: torch.Tensor) -> bool:
        return traced.dtype == self.traced.dtype and same_sizes(traced.shape, self.traced.shape)


def assign_slots(graph: Graph) -> None:
    """Gives one to each convolution on the CPU whose result only convolutions read.

    Those keep no view of it, so it never leaves the graph and is free after its last reader.
    """
    position = {node: index for index, node in enumerate(graph.nodes)}
    slots: list[_Slot] = []
    for node, index in position.items():
        layer, traced = layer_of(node), value(node)
        if not (isinstance(layer, ConvLayer) and traced.is_cpu and _only_layers_read(node)):
            continue
        free = [each for each in slots if each.last_read < index and each.suits(traced)]
        if not free:
            slots.append(_Slot(traced))
        # The one that was read last is the likeliest to be in a cache.
        slot = max(free or slots[-1:], key=lambda each: each.last_read)
        slot.last_read = max(position[user] for user in node.users)
        layer.slot = slot


def _only_layers_read(node: Node) -> bool:
    return all(isinstance(layer_of(user), ConvLayer) for user in node.users)
