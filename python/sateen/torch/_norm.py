"""LayerNorm and RMSNorm, each as one kernel. A GPU's writes the layout that its readers prefer."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from sateen.torch import _gpu_kernels
from sateen.torch._handover import Reader, hands_over, prefer_feature_major
from sateen.torch._nodes import FLOATS, arguments_of, aten, glue_types, same_sizes, source, value


class _Norm(NamedTuple):
    result: Node
    x: Node
    weight: Node | None
    bias: Node | None
    eps: Any
    centred: bool


def normalize(
    x: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    eps: float,
    centred: bool,
    readers: Sequence[Reader] = (),
) -> torch.Tensor:
    feature_major = prefer_feature_major(readers)
    return _gpu_kernels.normalize(
        x, weight, bias, eps, centred=centred, feature_major=feature_major
    )


def is_norm(node: Node) -> bool:
    return node.target is normalize


def take_norms(graph: Graph) -> None:
    for node in list(graph.nodes):
        norm = _operator(node) or _written_out(node)
        if norm is None or not _is_taken(norm):
            continue
        result, x, *rest = norm
        # A classifier reads one token, so the others need no normalising.
        picked = _only_user(result, aten.select.int)
        if picked is not None and picked.args[1] not in (-1, value(x).ndim - 1):
            with graph.inserting_before(picked):
                result, x = picked, graph.call_function(aten.select.int, (x, *picked.args[1:]))
            x.meta.update(picked.meta)
        with graph.inserting_before(result):
            call = graph.call_function(normalize, (x, *rest))
        call.meta.update(result.meta)
        result.replace_all_uses_with(call)
    graph.eliminate_dead_code()


def _is_taken(norm: _Norm) -> bool:
    x = value(norm.x)
    vectors = [value(each) for each in (norm.weight, norm.bias) if each is not None]
    return (
        x.dtype in (FLOATS if hands_over(x.device) else glue_types(x.device))
        and x.ndim > 0
        and not x.is_neg()
        and all(each.dtype == x.dtype for each in (value(norm.result), *vectors))
        and all(same_sizes(each.shape, x.shape[-1:]) for each in vectors)
        and isinstance(norm.eps, float)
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
