"""Batched products: the inputs, the right answer, and the contenders."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch

import sateen as st
from sateen.bench._contest import Contest, Entries, Expected, Run, Setting
from sateen.bench._problems import Matmul


def matmul_contest(problem: Matmul, setting: Setting) -> Contest:
    """Both factors stand for activations: all contenders get them as they are, and none packs."""
    k = problem.a[-1]
    sets = [
        (setting.normal(*problem.a), setting.normal(*problem.b, scale=k**-0.5))
        for _ in range(setting.input_sets)
    ]

    def torch_peer() -> Run:
        return lambda i: torch.matmul(*sets[i])

    def numpy_peer() -> Run:
        a, b = (factor.numpy() for factor in sets[0])
        return lambda _: torch.from_numpy(np.matmul(a, b))

    def expected(i: int) -> Expected:
        a, b = sets[i]
        return Expected.of_product(a.double() @ b.double(), k, setting.dtype)

    peers: Entries = {"torch.matmul": torch_peer}
    if setting.device == "cpu":
        peers["numpy.matmul"] = numpy_peer
    return Contest([partial(st.matmul, a, b) for a, b in sets], peers, expected)
