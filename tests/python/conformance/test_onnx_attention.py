"""ONNX's own backend cases for Attention, LayerNormalization and RMSNormalization.

Only an operator's first output is compared: the others are its cache, its scores or its statistics.
"""

import importlib

import numpy as np
import onnx
import pytest
import torch
from onnx.backend.test.case import node as node_cases

import sateen as st


def attention(
    q,
    k,
    v,
    mask=None,
    past_keys=None,
    past_values=None,
    lengths=None,
    *,
    is_causal=0,
    scale=None,
    q_num_heads=None,
    kv_num_heads=None,
    left_window_size=-1,
    right_window_size=-1,
    qk_matmul_output_mode=0,
    softmax_precision=None,
):
    result = out = None
    if q.ndim == 3:
        q = heads_of(q, q_num_heads)
        k, v = heads_of(k, kv_num_heads), heads_of(v, kv_num_heads)
        result = q.new_empty(q.shape[0], q.shape[2], q_num_heads * v.shape[3])
        out = heads_of(result, q_num_heads)
    past, queries = 0, q.shape[2]
    if past_keys is not None:
        past, k, v = (
            past_keys.shape[2],
            torch.cat((past_keys, k), 2),
            torch.cat((past_values, v), 2),
        )

    # With key lengths ONNX's diagonal is ours. Otherwise the first query follows the past keys.
    first = past if lengths is None else lengths.view(-1, 1, 1, 1) - queries
    causal = bool(is_causal) and (lengths is not None or past + queries == k.shape[2])
    keys, rows = (torch.arange(each, device=q.device) for each in (k.shape[2], queries))
    ahead = keys - rows[:, None] - first
    if mask is not None:
        hidden = False if mask.dtype == torch.bool else -torch.inf
        mask = torch.nn.functional.pad(mask, (0, k.shape[2] - mask.shape[-1]), value=hidden)
    if is_causal and not causal:
        mask = narrowed(mask, ahead <= 0)
    if left_window_size >= 0:
        mask = narrowed(mask, ahead >= -left_window_size)
    if right_window_size >= 0:
        mask = narrowed(mask, ahead <= right_window_size)
    lengths = None if lengths is None else lengths.int()
    out = st.attention(q, k, v, mask=mask, causal=causal, key_lengths=lengths, scale=scale, out=out)
    return out if result is None else result


def heads_of(tokens, heads):
    return tokens.unflatten(2, (heads, -1)).transpose(1, 2)


def narrowed(mask, shown):
    if mask is None:
        return shown
    return mask & shown if mask.dtype == torch.bool else mask.where(shown, -torch.inf)


def over_trailing_axes(operation):
    def norm(x, *vectors, axis=-1, epsilon=1e-5):
        return operation(x.flatten(axis), *map(torch.flatten, vectors), eps=epsilon).view(x.shape)

    return norm


OURS = {
    "Attention": attention,
    "LayerNormalization": over_trailing_axes(st.layer_norm),
    "RMSNormalization": over_trailing_axes(st.rms_norm),
}


def load_cases():
    """Importing an operator's module makes its cases. Sateen has no soft cap on the scores."""
    for operator in OURS:
        importlib.import_module(f"{node_cases.__name__}.{operator.lower()}")
    for case in node_cases._NodeTestCases:
        node, *others = case.model.graph.node
        capped = any(each.name == "softcap" for each in node.attribute)
        if node.op_type in OURS and not others and not capped:
            yield case


CASES = list(load_cases())


def to_tensor(array, device):
    wide = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    return torch.tensor(wide, dtype=getattr(torch, array.dtype.name), device=device)


def test_each_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == OURS.keys()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, device):
    (node,), ((inputs, outputs),) = case.model.graph.node, case.data_sets
    given = iter(inputs)
    arguments = [to_tensor(next(given), device) if name else None for name in node.input]
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    result, expected = OURS[node.op_type](*arguments, **attributes), to_tensor(outputs[0], device)
    # ONNX's 16-bit results were rounded after every step.
    eps = torch.finfo(expected.dtype).eps
    torch.testing.assert_close(
        result, expected, rtol=max(case.rtol, 3 * eps), atol=max(case.atol, 4 * 2.0**-23)
    )
