"""Attention: the inputs, the right answer, and Sateen's entry."""

from __future__ import annotations

import math

import torch

import sateen as st
from sateen.bench._attention_peers import Inputs, cpu_peers, gpu_others, gpu_peers
from sateen.bench._contest import Call, Contest, Expected, Setting
from sateen.bench._problems import Attention

# The reference takes as many key heads at a time as have this many scores: 512 MiB of float64.
_PIECE_SCORES = 1 << 26


def attention_contest(problem: Attention, setting: Setting) -> Contest:
    sets = [random_inputs(problem, setting) for _ in range(setting.input_sets)]
    on_cpu = setting.device == "cpu"
    return Contest(
        calls=[Call(st.attention, q, k, v, mask=m, causal=causal) for q, k, v, m, causal in sets],
        peers=cpu_peers(sets) if on_cpu else gpu_peers(sets),
        expected=lambda i: expected_attention(sets[i]),
        others={} if on_cpu else gpu_others(sets),
        peers_vary=True,
    )


def random_inputs(problem: Attention, setting: Setting) -> Inputs:
    batch, heads, tokens = problem.batch, problem.heads, problem.tokens
    q = setting.normal(batch, heads, problem.queries, problem.features)
    k, v = (setting.normal(batch, problem.key_heads, tokens, problem.features) for _ in "kv")
    mask = None
    if problem.mask == "bias":
        mask = setting.normal(1, heads, problem.queries, tokens)
    elif problem.mask == "padded":
        # Evenly between half of the tokens and all, so that even a batch of 1 has padding.
        lengths = torch.linspace(tokens, tokens / 2, batch + 2, device=setting.device)[1:-1]
        mask = torch.arange(tokens, device=setting.device) < lengths.view(batch, 1, 1, 1)
    return Inputs(q, k, v, mask, problem.mask == "causal")


def expected_attention(inputs: Inputs) -> Expected:
    """Each element is a sum of terms p v. Its bound is a multiple of their L2 norm."""
    value, norm = _sums_and_norms(inputs)
    keys, features = inputs.k.shape[-2:]
    # The errors of both float32 sums add up like random walks.
    summing = 4 * (math.sqrt(features) + math.sqrt(keys)) * torch.finfo(torch.float32).eps
    # Each p is rounded to the type by at most eps / 2, so the sum's standard deviation is at most
    # 0.29 eps of the norm; ten of them are allowed. The denominator and the result are rounded too.
    eps = torch.finfo(inputs.q.dtype).eps
    return Expected(value, (summing + 3 * eps) * norm + (summing + eps) * value.abs())


def _sums_and_norms(inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
    """In float64, and shaped like the result."""
    batch, heads, queries, features = inputs.q.shape
    key_heads, keys = inputs.k.shape[1:3]
    group = heads // key_heads

    def by_key_head(array: torch.Tensor) -> torch.Tensor:
        return array.reshape(batch * key_heads, -1, *array.shape[2:])

    bias = by_key_head(_additive_mask(inputs).expand(batch, heads, -1, -1))
    q, k, v = by_key_head(inputs.q), inputs.k.flatten(0, 1), inputs.v.flatten(0, 1)
    step = max(1, _PIECE_SCORES // (group * queries * keys))
    sums, squares = [], []
    for start in range(0, len(q), step):
        piece = slice(start, start + step)
        values = v[piece].double()
        scores = (q[piece].flatten(1, 2).double() / math.sqrt(features)) @ k[piece].double().mT
        scores.view(-1, group, queries, keys).add_(bias[piece])
        p = scores.softmax(-1)
        sums.append(p @ values)
        squares.append(p.square_() @ values.square())
    return torch.cat(sums).view(inputs.q.shape), torch.cat(squares).sqrt_().view(inputs.q.shape)


def _additive_mask(inputs: Inputs) -> torch.Tensor:
    """It has four axes, and broadcasts to the scores."""
    q, k, _, mask, causal = inputs
    if causal:
        return q.new_full((1, 1, q.shape[-2], k.shape[-2]), -math.inf).triu_(1)
    if mask is None:
        return q.new_zeros(1, 1, 1, 1)
    return torch.where(mask, 0.0, -math.inf) if mask.dtype == torch.bool else mask
