"""LayerNorm and RMSNorm: how they appear in an ATen graph."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from sateen.torch._layout import stride_readers
from sateen.torch._nodes import (
    FLOAT32_MAX,
    FLOATS,
    arguments_of,
    aten,
    is_readable,
    same_sizes,
    source,
    value,
)
from sateen.torch._norm_layer import NormLayer
from sateen.torch._packing import WeightCache


class _Norm(NamedTuple):
    result: Node
    x: Node
    weight: Node | None
    bias: Node | None
    eps: Any
    centred: bool


def take_norms(graph: Graph, weights: WeightCache) -> None:
    strict = stride_readers(graph)
    for node in list(graph.nodes):
        norm = _operator(node) or _written_out(node)
        if norm is None or not _is_taken(norm):
            continue
        result, x = norm.result, norm.x
        # A classifier reads one token, so the others need no normalising.
        picked = _only_user(result, aten.select.int)
        if picked and picked not in strict and picked.args[1] not in (-1, value(x).ndim - 1):
            with graph.inserting_before(picked):
                result, x = picked, graph.call_function(aten.select.int, (x, *picked.args[1:]))
            x.meta.update(picked.meta)
        layer = NormLayer(weights, value(result).ndim, norm.eps, centred=norm.centred)
        with graph.inserting_before(result):
            call = graph.call_function(layer.run, (x, norm.weight, norm.bias))
        call.meta.update(result.meta)
        result.replace_all_uses_with(call)
    graph.eliminate_dead_code()


def _is_taken(norm: _Norm) -> bool:
    x = value(norm.x)
    vectors = [value(each) for each in (norm.weight, norm.bias) if each is not None]
    return (
        all(map(is_readable, (x, *vectors)))
        and x.ndim > 0
        and value(norm.result).dtype == x.dtype
        and all(same_sizes(each.shape, x.shape[-1:]) for each in vectors)
        and isinstance(norm.eps, float)
        and 0 <= norm.eps <= FLOAT32_MAX
    )


def _operator(node: Node) -> _Norm | None:
    if node.target not in (aten.native_layer_norm.default, aten._fused_rms_norm.default):
        return None
    given, result = arguments_of(node), _only_user(node, operator.getitem)
    if result is None or result.args[1] != 0 or len(given["normalized_shape"]) != 1:
        return None
    centred = node.target is aten.native_layer_norm.default
    # RMSNorm's default is the resolution of the type that it sums in.
    eps = torch.finfo(torch.float32).eps if given["eps"] is None else given["eps"]
    return _Norm(result, given["input"], given["weight"], given.get("bias"), eps, centred)


def _written_out(node: Node) -> _Norm | None:
    """`x * rsqrt(mean(x ** 2) + eps) * weight`, in float32 and with casts around it."""
    if node.target is not aten.pow.Tensor_Scalar or node.args[1] != 2:
        return None
    mean = _only_user(node, aten.mean.dim)
    if mean is None or not arguments_of(mean)["keepdim"]:
        return None
    if list(arguments_of(mean)["dim"] or ()) not in ([-1], [value(node).ndim - 1]):
        return None
    shifted = _only_user(mean, aten.add.Tensor, aten.add.Scalar)
    root = shifted and _only_user(shifted, aten.rsqrt.default)
    result = root and _only_user(root, aten.mul.Tensor)
    if shifted is None or root is None or result is None:
        return None
    x = _before_widening(source(node))
    if _other(result, root) not in (x, source(node)) or arguments_of(shifted)["alpha"] != 1:
        return None

    result, weight = _after_cast(result, value(x).dtype), None
    scaled = _only_user(result, aten.mul.Tensor)
    factor = scaled and _other(scaled, result)
    if scaled and isinstance(factor, Node) and getattr(value(factor), "ndim", 0) == 1:
        result, weight = _after_cast(scaled, value(x).dtype), factor
    return _Norm(result, x, weight, None, _other(shifted, mean), centred=False)


def _only_user(node: Node, *targets: object) -> Node | None:
    users = list(node.users)
    return users[0] if len(users) == 1 and users[0].target in targets else None


def _other(binary: Node, operand: Node) -> Any:
    return binary.args[1] if binary.args[0] is operand else binary.args[0]


def _is_cast(node: Node, dtype: torch.dtype) -> bool:
    return (
        node.target is aten._to_copy.default
        and value(node).dtype == dtype
        and value(node).device == value(source(node)).device
    )


def _before_widening(node: Node) -> Node:
    widens = _is_cast(node, torch.float32) and value(source(node)).dtype in FLOATS
    return source(node) if widens else node


def _after_cast(node: Node, dtype: torch.dtype) -> Node:
    cast = _only_user(node, aten._to_copy.default)
    return cast if cast is not None and _is_cast(cast, dtype) else node
