"""Blocks of two layers, with sparse weights or with sparse activations between them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import sateen as st
from sateen.bench._contest import Contest, Entries, Expected, Run, Setting
from sateen.bench._linear import prune_in_place
from sateen.bench._linear_peers import compile_afresh
from sateen.bench._problems import Mlp


class _Inputs(NamedTuple):
    x: torch.Tensor
    up: torch.Tensor
    up_bias: torch.Tensor
    down: torch.Tensor
    down_bias: torch.Tensor

    def with_transposed_storage(self) -> _Inputs:
        return self._replace(up=self.up.T.contiguous().T, down=self.down.T.contiguous().T)

    def exact_product(self) -> torch.Tensor:
        return F.linear(self.x.double(), self.up.double(), self.up_bias.double())

    def expected_from(self, hidden: torch.Tensor) -> Expected:
        y = F.linear(hidden, self.down.double(), self.down_bias.double())
        return Expected.of_product(y, hidden.shape[-1], self.x.dtype)


def mlp_contest(problem: Mlp, setting: Setting) -> Contest:
    normal, k, n = setting.normal, problem.k, problem.n
    sets = [
        _Inputs(
            x=normal(problem.tokens, k),
            up=normal(n, k, scale=k**-0.5),
            up_bias=normal(n),
            down=normal(k, n, scale=n**-0.5),
            down_bias=normal(k),
        )
        for _ in range(setting.input_sets)
    ]
    if problem.pattern is None:
        return _with_sparse_activations(sets, autotune=setting.autotune_peers)
    return _with_sparse_weights(sets, problem.pattern)


def _with_sparse_weights(sets: list[_Inputs], pattern: str) -> Contest:
    ups = [prune_in_place(each.up, pattern) for each in sets]
    downs = [prune_in_place(each.down, pattern) for each in sets]
    # Feature-major, with aligned rows. One serves all sets, as the peers reuse theirs too.
    tokens = len(sets[0].x)
    hidden = sets[0].x.new_empty(len(sets[0].up), tokens + -tokens % 8).T[:tokens]
    gelu = partial(st.gelu, approximate="tanh")
    return Contest(
        calls=[
            partial(st.linear, each.x, up, each.up_bias, epilogue=gelu, out=hidden)
            for each, up in zip(sets, ups, strict=True)
        ],
        then=lambda i, h: partial(st.linear, h, downs[i], sets[i].down_bias),
        peers=_in_both_layouts({"cuBLASLt": _fused_gelu_block}, sets),
        expected=lambda i: sets[i].expected_from(
            F.gelu(sets[i].exact_product(), approximate="tanh")
        ),
    )


def _with_sparse_activations(sets: list[_Inputs], *, autotune: bool) -> Contest:
    def epilogue(y: st.Expr) -> st.Expr:
        return st.sparsify(st.relu(y).square(), "2:4")

    compiled = compile_afresh(_squared_relu_block, autotune=autotune)
    return Contest(
        calls=[partial(st.linear, x, up, bias, epilogue=epilogue) for x, up, bias, _, _ in sets],
        then=lambda i, h: partial(st.linear, h, sets[i].down, sets[i].down_bias),
        peers=_in_both_layouts({"eager": _fused_relu_block, "torch.compile": compiled}, sets),
        others={"Sateen dense": partial(_apply, _sateen_dense_block, sets)},
        expected=lambda i: _expected_when_sparsified(sets[i]),
        expected_of_rivals=lambda i: sets[i].expected_from(sets[i].exact_product().relu().square()),
    )


def _expected_when_sparsified(inputs: _Inputs) -> Expected:
    groups = inputs.exact_product().relu().square().view(len(inputs.x), -1, 4)
    a, b, c, d = groups.unsqueeze(-1).unbind(-2)
    middle = a.maximum(b).minimum(c.maximum(d)), a.minimum(b).maximum(c.minimum(d))
    second, third = torch.maximum(*middle), torch.minimum(*middle)
    plain = inputs.expected_from((groups * (groups >= second)).flatten(-2))
    # Where the second and third are within a rounding of each other, any value that near may be
    # kept or dropped: the first too, if it rounds to the same.
    rounding = (2 * torch.finfo(inputs.x.dtype).eps + 1e-4) * second
    near = (second - third <= rounding) & ((groups - second).abs() <= rounding)
    undecided = (groups * near).flatten(-2)
    return Expected(plain.value, plain.bound + undecided @ inputs.down.double().abs().T)


def _in_both_layouts(blocks: dict[str, Callable[..., Any]], sets: list[_Inputs]) -> Entries:
    layouts = {"W[N,K]": sets, "W[K,N]": [each.with_transposed_storage() for each in sets]}
    return {
        f"{name} {layout}": partial(_apply, block, each)
        for name, block in blocks.items()
        for layout, each in layouts.items()
    }


def _apply(block: Callable[[_Inputs], torch.Tensor], sets: list[_Inputs]) -> Run:
    return lambda i: block(sets[i])


def _fused_gelu_block(inputs: _Inputs) -> torch.Tensor:
    """cuBLASLt's gelu is the tanh form."""
    hidden = torch._addmm_activation(inputs.up_bias, inputs.x, inputs.up.T, use_gelu=True)
    return F.linear(hidden, inputs.down, inputs.down_bias)


def _fused_relu_block(inputs: _Inputs) -> torch.Tensor:
    hidden = torch._addmm_activation(inputs.up_bias, inputs.x, inputs.up.T).square_()
    return F.linear(hidden, inputs.down, inputs.down_bias)


def _squared_relu_block(inputs: _Inputs) -> torch.Tensor:
    hidden = F.linear(inputs.x, inputs.up, inputs.up_bias).relu().square()
    return F.linear(hidden, inputs.down, inputs.down_bias)


def _sateen_dense_block(inputs: _Inputs) -> torch.Tensor:
    hidden = st.linear(inputs.x, inputs.up, inputs.up_bias, epilogue=lambda y: y.relu().square())
    return st.linear(hidden, inputs.down, inputs.down_bias)
