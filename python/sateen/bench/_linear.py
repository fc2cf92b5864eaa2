"""Linear layers: the inputs, the right answer, and Sateen's entry."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import sateen as st
from sateen.bench._contest import Contest, Expected
from sateen.bench._linear_peers import Inputs, cpu_peers, gpu_peers
from sateen.bench._suites import Linear


@dataclass(frozen=True)
class Setting:
    """What the contests of a suite have in common."""

    device: str
    dtype: torch.dtype
    input_sets: int
    autotune_peers: bool


def linear_contest(problem: Linear, setting: Setting) -> Contest:
    generator = torch.Generator(setting.device).manual_seed(0)

    def normal(*shape: int, scale: float = 1.0) -> torch.Tensor:
        values = torch.randn(shape, generator=generator, device=setting.device)
        return values.mul_(scale).to(setting.dtype)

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
    weights = [st.pack(each.weight) if on_cpu else each.weight for each in sets]
    epilogues = [_epilogue(each.gate) for each in sets]
    plan = st.explain(st.linear, sets[0].x, weights[0], sets[0].bias, epilogue=epilogues[0])
    return Contest(
        sateen=lambda i: st.linear(sets[i].x, weights[i], sets[i].bias, epilogue=epilogues[i]),
        config=plan.config,
        peers=cpu_peers(sets[0]) if on_cpu else gpu_peers(sets, autotune=setting.autotune_peers),
        expected=lambda i: _expected(sets[i]),
    )


def _epilogue(gate: torch.Tensor | None) -> Callable[[st.Expr], st.Expr] | None:
    return None if gate is None else lambda y: st.gelu(y) * gate


def _expected(inputs: Inputs) -> Expected:
    y = F.linear(inputs.x.double(), inputs.weight.double(), inputs.bias.double())
    # Partial sums are of order 1 by the weight's scale, and their float32 rounding errors add up
    # like a random walk. An unfused peer also rounds three times, by half an ulp each.
    summing = 4 * math.sqrt(inputs.x.shape[-1]) * torch.finfo(torch.float32).eps
    rounding = 2 * torch.finfo(inputs.x.dtype).eps
    bound = (summing + rounding) * (y.abs() + 1)
    if inputs.gate is None:
        return Expected(y, bound)
    return Expected(F.gelu(y) * inputs.gate, bound * inputs.gate.abs())
