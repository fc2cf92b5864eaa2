"""Products, attention and norms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from sateen._engine.description import Value
from sateen.torch._importer.call import Call, Converter
from sateen.torch._importer.converters.reductions import moments
from sateen.torch._importer.operands import Operand, UnsupportedError, type_name
from sateen.torch._private import always


def factors(call: Call, *inputs: Operand | None) -> list[Value | None]:
    """In the result's type, which differs from theirs under autocast."""
    if not call.dtype.is_floating_point:
        raise UnsupportedError(f"in {type_name(call.dtype)}")
    return [None if x is None else call.cast(x) for x in inputs]


def _matmul(call: Call, a: Operand, b: Operand) -> Value:
    return call.node("matmul", *factors(call, a, b))


def _linear(call: Call, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    if weight.rank == 2 and (bias is None or _is_bias(call, bias)):
        return call.node("linear", *factors(call, x, weight, bias))
    left, right = factors(call, x, weight)
    product = call.node("matmul", left, call.node("permute", right))
    return product if bias is None else call.node("add", product, call.cast(bias))


def _is_bias(call: Call, x: Operand) -> bool:
    return x.rank == 1 and always(x.shape[0] == call.shape[-1])


def _add_product(
    call: Call, addend: Operand, a: Operand, b: Operand, beta: Any, alpha: Any
) -> Value:
    if b.rank == 2 and _is_bias(call, addend) and beta == alpha == 1:
        left, right, bias = factors(call, a, b, addend)
        return call.node("linear", left, call.node("permute", right, axes=[1, 0]), bias)
    product = _matmul(call, a, b)
    if alpha != 1:
        product = call.node("multiply", product, call.operand(alpha))
    if beta == 0:  # and a NaN in the addend is ignored
        return product
    scaled = call.cast(addend) if beta == 1 else call.wide("multiply", addend, beta)
    return call.node("add", product, scaled)


def _attention(
    call: Call,
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> Value:
    if dropout:
        raise UnsupportedError("with dropout")
    rank = max(len(call.shape), 3)
    heads = call.shape[-3] if len(call.shape) > 2 else 1
    inputs = factors(call, q, k, v)
    for at, x in enumerate((q, k, v)):
        if x.rank < rank:
            inputs[at] = call.node("unsqueeze", inputs[at], axes=list(range(rank - x.rank)))
        # PyTorch broadcasts the heads like any other axis.
        if not grouped and not always((x.shape[-3] if x.rank > 2 else 1) == heads):
            inputs[at] = call.node("expand", inputs[at], shape=[heads, 1, 1])
    result = call.node("attention", *inputs, mask, scale=scale, causal=causal)
    return result if rank == len(call.shape) else call.reshape(result)


def _layer_norm(
    call: Call, x: Operand, shape: Sequence[Any], weight: Any, bias: Any, eps: float, *_: Any
) -> Value:
    return call.node("layer_norm", call.cast(x), weight, bias, eps=eps, axis=-len(shape))


def _rms_norm(
    call: Call, x: Operand, shape: Sequence[Any], weight: Any, eps: float | None
) -> Value:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return call.node("rms_norm", call.cast(x), weight, None, eps=eps, axis=-len(shape))


def _group_norm(
    call: Call, x: Operand, groups: int | None, weight: Any, bias: Any, eps: float, *_: Any
) -> Value:
    return call.node("group_norm", call.cast(x), weight, bias, eps=eps, groups=groups)


def _batch_norm(
    call: Call,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand | Value | None,
    variance: Operand | Value | None,
    own_statistics: bool,
    _momentum: float,
    eps: float,
    *_: Any,
) -> Value:
    if own_statistics:
        own = moments(call, x, [0, *range(2, x.rank)])
        variance, mean = (call.reshape(each, [-1]) for each in own)
    return call.node("batch_norm", x, weight, bias, mean, variance, eps=eps)


def _instance_norm(call: Call, x: Operand, weight: Any, bias: Any, *rest: Any) -> Value:
    _, _, own_statistics, _, eps, _ = rest
    if own_statistics:
        return _group_norm(call, x, None, weight, bias, eps)
    return _batch_norm(call, x, weight, bias, *rest)


def _stored_batch_norm(call: Call, x: Operand, *rest: Any) -> Value:
    weight, bias, mean, variance, momentum, eps = rest
    return _batch_norm(call, x, weight, bias, mean, variance, False, momentum, eps)


def _own_batch_norm(call: Call, x: Operand, weight: Any, bias: Any, *rest: Any) -> Value:
    return _batch_norm(call, x, weight, bias, None, None, *rest)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("matmul", "mm.default", "bmm.default", "mv", "dot"), _matmul),
    **dict.fromkeys(("addmm.default", "baddbmm.default", "addmv"), _add_product),
    "linear": _linear,
    "scaled_dot_product_attention": _attention,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "batch_norm": _batch_norm,
    # The other results of these are statistics for the backward pass.
    "native_layer_norm": _layer_norm,
    "_native_batch_norm_legit_no_training": _stored_batch_norm,
    "_native_batch_norm_legit.no_stats": _own_batch_norm,
}
