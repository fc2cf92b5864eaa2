"""Attention: how it appears in an ATen graph."""

from __future__ import annotations

import operator

from torch.fx import Graph, Node

from sateen.torch._attention_layer import AttentionLayer
from sateen.torch._attention_operator import WHOLE_ATTENTION, refusal
from sateen.torch._nodes import arguments_of, aten, is_plain_copy, same_sizes, source, value
from sateen.torch._packing import WeightCache
from sateen.torch._strides import axis_order_of

# PyTorch's kernels appear where torch.compile does not see the call, as in nn.MultiheadAttention.
_KERNELS = (
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
)


def take_attention(graph: Graph, weights: WeightCache) -> list[str]:
    """Returns the reason for each of PyTorch's attention kernels that stays."""
    reasons = []
    for node in list(graph.nodes):
        if node.target is not WHOLE_ATTENTION and node.target not in _KERNELS:
            continue
        given = arguments_of(node)
        mask = given.get("attn_mask") or given.get("attn_bias")
        factors = [given[name] for name in ("query", "key", "value")]
        if node.target in _KERNELS and (reason := _kernel_refusal(node, factors, mask)):
            reasons.append(reason)
            continue
        result = node if node.target is WHOLE_ATTENTION else next(iter(node.users))
        layer = AttentionLayer(weights, _wanted_order(result), given["is_causal"], given["scale"])
        layer.work = ("causal",) if given["is_causal"] else ("mask",) if mask else ()
        result.target, result.kwargs = layer.run, {}
        result.args = (*map(_before_copies, factors), mask)
        if result is not node:
            graph.erase_node(node)
    graph.eliminate_dead_code()
    return reasons


def _kernel_refusal(node: Node, factors: list[Node], mask: Node | None) -> str | None:
    given, (q, k, v) = arguments_of(node), map(value, factors)
    if [(each.target, each.args[1:]) for each in node.users] != [(operator.getitem, (0,))]:
        return "more than its result is read"
    # They differ in where the diagonal then lies.
    if given["is_causal"] and not same_sizes(q.shape[-2:-1], k.shape[-2:-1]):
        return "it calls a causal kernel of PyTorch's with unequal queries and keys"
    return refusal(given, q.dtype, q, k, v, None if mask is None else value(mask))


def _wanted_order(result: Node) -> tuple[int, ...]:
    """The layout that makes the transposition which follows, if one does, contiguous."""
    users = [each for each in result.users if each.target is not aten.sym_size.int]
    order = list(range(value(result).ndim))
    targets = [each.target for each in users]
    if targets == [aten.transpose.int]:
        _, first, second = arguments_of(users[0]).values()
        order[first], order[second] = order[second], order[first]
    elif targets == [aten.permute.default]:
        order = [order[each] for each in arguments_of(users[0])["dims"]]
    else:
        return axis_order_of(value(result))
    # The kernels write a head's features together.
    return tuple(order) if order[-1] == len(order) - 1 else axis_order_of(value(result))


def _before_copies(node: Node) -> Node:
    """Skips a `contiguous()` of a tensor whose features already lie together."""
    while is_plain_copy(node) and same_sizes(value(source(node)).stride()[-1:], [1]):
        node = source(node)
    return node
