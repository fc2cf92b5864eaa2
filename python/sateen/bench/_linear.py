"""Linear layers: the inputs, the right answer, and Sateen's entry."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

import sateen as st
from sateen.bench._contest import Contest, Entries, Expected, Setting
from sateen.bench._cusparselt import cusparselt_peers
from sateen.bench._linear_peers import Inputs, cpu_peers, gpu_peers
from sateen.bench._problems import Linear

# What a block gets on Ada, and so the most that Sateen's mma.sync tiles take.
_ADA_SHARED_BYTES = 99 * 1024


def linear_contest(problem: Linear, setting: Setting, *, against_triton: bool = False) -> Contest:
    normal = setting.normal
    sets = [
        Inputs(
            x=normal(problem.tokens, problem.k),
            weight=normal(problem.n, problem.k, scale=problem.k**-0.5),
            bias=normal(problem.n) if problem.bias else None,
            gate=normal(problem.tokens, problem.n) if problem.fused else None,
        )
        for _ in range(setting.input_sets)
    ]
    on_cpu = setting.device == "cpu"
    weights: list[object]
    if problem.pattern is None:
        weights = [st.pack(each.weight) if on_cpu else each.weight for each in sets]
    else:
        weights = [prune_in_place(each.weight, problem.pattern) for each in sets]

    peers: Entries
    others: Entries = {}
    if against_triton:
        from sateen.bench._triton import TritonSearch

        best = TritonSearch(sets).best
        peers = {"Triton mma.sync": best}
        others = {"Triton mma.sync in 99 KB": partial(best, _ADA_SHARED_BYTES)}
    elif on_cpu:
        peers = cpu_peers(sets[0])
    else:
        peers = gpu_peers(sets, autotune=setting.autotune_peers)
    if problem.pattern == "2:4" and not on_cpu:
        peers, others = cusparselt_peers(sets), peers
    return Contest(
        calls=[
            partial(st.linear, x, weight, bias, epilogue=_epilogue(gate))
            for (x, _, bias, gate), weight in zip(sets, weights, strict=True)
        ],
        peers=peers,
        expected=lambda i: _expected(sets[i]),
        others=others,
    )


def prune_in_place(weight: torch.Tensor, pattern: str) -> st.SparseTensor:
    """Returns the sparse weight, and leaves the same matrix in `weight` for the peers."""
    sparse = st.sparse.prune(weight, pattern)
    weight.copy_(sparse.to_dense())
    return sparse


def _epilogue(gate: torch.Tensor | None) -> Callable[[st.Expr], st.Expr] | None:
    return None if gate is None else lambda y: st.gelu(y) * gate


def _expected(inputs: Inputs) -> Expected:
    bias = None if inputs.bias is None else inputs.bias.double()
    y = F.linear(inputs.x.double(), inputs.weight.double(), bias)
    plain = Expected.of_product(y, inputs.x.shape[-1], inputs.x.dtype)
    if inputs.gate is None:
        return plain
    return Expected(F.gelu(y) * inputs.gate, plain.bound * inputs.gate.abs())
