"""Linear layers: the inputs, the right answer, and Sateen's entry."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

import sateen as st
from sateen.bench._contest import Contest, Expected, Setting
from sateen.bench._linear_peers import Inputs, cpu_peers, gpu_peers
from sateen.bench._problems import Linear


def linear_contest(problem: Linear, setting: Setting) -> Contest:
    normal = setting.normal
    sets = [
        Inputs(
            x=normal(problem.tokens, problem.k),
            weight=normal(problem.n, problem.k, scale=problem.k**-0.5),
            bias=normal(problem.n),
            gate=normal(problem.tokens, problem.n) if problem.fused else None,
        )
        for _ in range(setting.input_sets)
    ]
    on_cpu = setting.device == "cpu"
    return Contest(
        calls=[
            partial(st.linear, x, st.pack(w) if on_cpu else w, bias, epilogue=_epilogue(gate))
            for x, w, bias, gate in sets
        ],
        peers=cpu_peers(sets[0]) if on_cpu else gpu_peers(sets, autotune=setting.autotune_peers),
        expected=lambda i: _expected(sets[i]),
    )


def _epilogue(gate: torch.Tensor | None) -> Callable[[st.Expr], st.Expr] | None:
    return None if gate is None else lambda y: st.gelu(y) * gate


def _expected(inputs: Inputs) -> Expected:
    y = F.linear(inputs.x.double(), inputs.weight.double(), inputs.bias.double())
    plain = Expected.of_product(y, inputs.x.shape[-1], inputs.x.dtype)
    if inputs.gate is None:
        return plain
    return Expected(F.gelu(y) * inputs.gate, plain.bound * inputs.gate.abs())
