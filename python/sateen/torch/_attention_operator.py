"""Keeps scaled_dot_product_attention in one piece while a graph is lowered to ATen.

PyTorch would choose among its own kernels there, convert and pad the mask for the chosen one, or
take the operator apart into products and a softmax.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from sateen import _core
from sateen.torch._nodes import FLOAT32_MAX, FLOATS, type_name
from sateen.torch._strides import axis_order_of, with_axis_order

_NAME = "sateen::_scaled_dot_product_attention"
_TENSORS = ("query", "key", "value", "attn_mask")
_DEFAULTS = dict.fromkeys(_TENSORS) | {"dropout_p": 0.0, "is_causal": False, "scale": None}

torch.library.define(
    _NAME,
    "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, bool is_causal, float? scale, "
    "int[] axis_order) -> Tensor",
)
WHOLE_ATTENTION = torch.ops.sateen._scaled_dot_product_attention.default


def _in_pytorch(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    axis_order: list[int],
) -> Tensor:
    """For a graph that is not rewritten, because another part of it needs gradients."""
    grouped = q.shape[-3] != k.shape[-3]
    result = F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=grouped
    )
    return with_axis_order(result, tuple(axis_order))


def _traced(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> Tensor:
    leading = torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])  # type: ignore[no-untyped-call]
    shape = (*leading, *q.shape[-3:-1], v.shape[-1])
    return torch.empty_permuted(shape, others[-1], dtype=q.dtype, device=q.device)


torch.library.impl(_NAME, "default", _in_pytorch)
torch.library.register_fake(_NAME, _traced)


def keep_attention_whole(module: GraphModule) -> None:
    """Takes torch.compile's graph. The results keep the layouts that PyTorch gave them there."""
    graph = module.graph
    for node in graph.find_nodes(op="call_function", target=F.scaled_dot_product_attention):
        given = _DEFAULTS | dict(zip(_DEFAULTS, node.args, strict=False)) | node.kwargs
        inputs, result = [given[name] for name in _TENSORS], _example(node)
        examples = [_example(each) for each in inputs if each is not None]
        # Subclasses and the tensors inside vmap or jvp have other types.
        if any(type(each) is not FakeTensor for each in (result, *examples)):
            continue
        if result.requires_grad or refusal(given, result.dtype, *examples):
            continue
        # Only autocast, which this operator escapes, gives the result another type than these have.
        if any(each.dtype != result.dtype for each in examples[:3]):
            with graph.inserting_before(node):
                inputs = [_autocast(each, result.dtype) for each in inputs]
        node.target, node.kwargs = WHOLE_ATTENTION, {}
        node.args = (*inputs, given["is_causal"], given["scale"], axis_order_of(result))
    module.recompile()


def refusal(
    settings: dict[str, Any],
    dtype: torch.dtype,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
) -> str | None:
    """Why a call that computes in `dtype` stays with PyTorch. `settings` are its arguments."""
    tensors = [each for each in (q, k, v, mask) if each is not None]
    scale, causal = settings["scale"], settings["is_causal"]
    if settings.get("dropout_p"):
        return "it has dropout"
    if dtype not in FLOATS:
        return f"{type_name(dtype)} is not float32, float16 or bfloat16"
    if q.device.type not in ("cpu", "cuda"):
        return f"{q.device.type} is neither a CPU nor a CUDA device"
    if any(each.is_neg() or each.device != q.device for each in tensors):
        return "an operand is lazily negated, or on another device"
    if not (scale is None or (isinstance(scale, int | float) and abs(scale) <= FLOAT32_MAX)):
        return "its scale is no finite constant"
    if not isinstance(causal, bool) or (causal and mask is not None):
        return "it may be causal and have a mask too"
    if not all(3 <= each.ndim < _core.max_rank for each in (q, k, v)):
        return f"q, k and v do not have 3 to {_core.max_rank - 1} axes"
    sizes = q.shape[-1], v.shape[-1]
    if not all(guard_or_false((each > 0) & (each <= _core.max_head_size)) for each in sizes):
        return f"its heads do not have 1 to {_core.max_head_size} features"
    heads = k.shape[-3]
    alike = guard_or_false(heads > 0) and guard_or_false(heads == v.shape[-3])
    if not (alike and guard_or_false(q.shape[-3] % heads == 0)):
        return "the heads of k and v differ, or do not divide those of q"
    return None


def _autocast(node: Node | None, dtype: torch.dtype) -> Node | None:
    if node is None or _example(node).dtype == torch.bool:
        return node
    return node.graph.call_method("to", (node, dtype))


def _example(node: object) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None
