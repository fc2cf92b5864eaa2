"""Lets layers write the layout that suits them, and hides that from all who could tell.

A graph is traced with PyTorch's strides. Ours differ: a convolution writes channels-last,
attention token-major, and a linear layer or a norm contiguously. Operators that take any strides
pass such a layout on. The traced one is put back before any other operator, and for the graph's
results.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable

import torch
from torch.fx import Graph, Node

from sateen.torch._attention_layer import AttentionLayer
from sateen.torch._batch_norm import BATCH_NORMS
from sateen.torch._conv_layer import ConvLayer
from sateen.torch._match import layer_of
from sateen.torch._nodes import RESHAPES, aten, source, value
from sateen.torch._strides import axis_order_of, has_axis_order, with_axis_order

_VIEWS = {
    *(aten.alias, aten.detach, aten.expand, aten.squeeze, aten.unsqueeze),
    *(aten.permute, aten.t, aten.transpose),
    *(aten.select, aten.slice, aten.split, aten.split_with_sizes, aten.unbind),
}
# Beside these, every element-wise operator takes any strides.
_ANY_STRIDES = {
    *(aten.max_pool2d_with_indices, aten.adaptive_max_pool2d),
    *(aten.avg_pool2d, aten._adaptive_avg_pool2d),
    *(aten.upsample_nearest2d, aten.upsample_bilinear2d, aten.upsample_bicubic2d),
    *(aten.constant_pad_nd, aten.reflection_pad2d, aten.replication_pad2d),
    *(aten.mean, aten.sum, aten.amax, aten.amin, aten._softmax, aten._log_softmax),
    *(aten.cat, aten.clone, aten._to_copy, aten._prelu_kernel, aten.native_layer_norm),
    *(aten.gelu, aten.silu, aten.hardswish, aten.hardsigmoid, aten.hardtanh, aten.leaky_relu),
    *(aten.mm, aten.addmm, aten.bmm, aten.sym_size, aten.sym_numel),
    BATCH_NORMS[0].overloadpacket,
}


def settle_layouts(graph: Graph) -> None:
    """Call it once the layers are in the graph."""
    strict = stride_readers(graph)
    relaid = set()
    for node in graph.nodes:
        layer = layer_of(node)
        if isinstance(layer, ConvLayer | AttentionLayer):
            if strict.issuperset(node.users):
                layer.axis_order = axis_order_of(value(node))
            if not has_axis_order(value(node), layer.axis_order):
                relaid.add(node)
        elif _is_ours(node) and not has_axis_order(value(node), range(value(node).ndim)):
            relaid.add(node)
    _contain(graph, relaid, strict)


def settle_slices(graph: Graph, slices: Iterable[Node]) -> None:
    """For results that have become slices of a wider one, which attention reads as they are."""
    strict = _strict_readers(graph, lambda node: _takes_any_strides(node) or is_attention(node))
    _contain(graph, set(slices), strict)


def stride_readers(graph: Graph) -> set[Node]:
    """The nodes that could tell an input's layout from the traced one."""
    return _strict_readers(graph, _takes_any_strides)


def _contain(graph: Graph, relaid: set[Node], strict: set[Node]) -> None:
    """Follows the results whose strides may not be the traced ones up to their strict readers."""
    for node in list(graph.nodes):
        if node not in relaid:
            ends_here = node in strict or _is_ours(node) or node.target is with_axis_order
            if ends_here or relaid.isdisjoint(node.all_input_nodes):
                continue
            if node.target in RESHAPES:
                node.target = aten.reshape.default
            elif _is_contiguous_copy(node) and strict.isdisjoint(node.users):
                # No one who could tell sees whether it is a copy.
                node.target, node.kwargs = aten.contiguous.default, {}
        if isinstance(value(node), torch.Tensor | tuple | list):
            relaid.add(node)
            _restore_for(strict.intersection(node.users), node)


def _strict_readers(graph: Graph, is_lenient: Callable[[Node], bool]) -> set[Node]:
    """The nodes that need their inputs as they were traced.

    A view that one of them reads is one too, so that results which share memory still do.
    """
    strict: set[Node] = set()
    for node in reversed(graph.nodes):
        if not (strict.isdisjoint(node.users) if is_view(node) else is_lenient(node)):
            strict.add(node)
    return strict


def _is_ours(node: Node) -> bool:
    return layer_of(node) is not None


def is_attention(node: Node) -> bool:
    """Whether it is one of PyTorch's kernels."""
    return getattr(_packet(node), "__name__", "").startswith("_scaled_dot_product_")


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(source(node))
    return node.target in RESHAPES or _packet(node) in _VIEWS


def _takes_any_strides(node: Node) -> bool:
    # The only method calls are those that prepare a product's operands.
    if _is_ours(node) or node.op == "call_method":
        return True
    if node.target in (operator.getitem, with_axis_order):
        return True
    tags = getattr(node.target, "tags", ())
    return _packet(node) in _ANY_STRIDES or torch.Tag.pointwise in tags


def _is_contiguous_copy(node: Node) -> bool:
    wanted = node.kwargs.get("memory_format")
    return node.target is aten.clone.default and wanted == torch.contiguous_format


def _restore_for(readers: set[Node], node: Node) -> None:
    if not readers:
        return
    with node.graph.inserting_after(node):
        restored = node.graph.call_function(with_axis_order, (node, axis_order_of(value(node))))
    restored.meta.update(node.meta)
    for reader in readers:
        reader.replace_input_with(node, restored)


def _packet(node: Node) -> object:
    return getattr(node.target, "overloadpacket", None)
