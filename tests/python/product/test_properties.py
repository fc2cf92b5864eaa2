"""Seeded random problems against float64."""

import pytest
import torch

import sateen as st
from candidates import share
from cases import LinearCase, MatmulCase
from layouts import Placed
from properties import check, seeds
from reference import FLOATS, assert_equal, exact_linear, small_integers, type_name


@seeds(0, cpu=400, gpu=100)
def test_random_linear(device, seed):
    check(LinearCase(seed, device, rich=False), seed)


@seeds(1000, cpu=300, gpu=40)
def test_random_matmul(device, seed):
    check(MatmulCase(seed, device, rich=False), seed)


@seeds(2000, cpu=200, gpu=30)
def test_random_linear_with_chunks_and_reductions(device, seed):
    check(LinearCase(seed, device, rich=True), seed)


@seeds(3000, cpu=200, gpu=30)
def test_random_matmul_with_chunks_and_reductions(device, seed):
    check(MatmulCase(seed, device, rich=True), seed)


SHARDS = 6


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("dtype", FLOATS, ids=type_name)
def test_every_candidate_is_exact_with_a_bias_at_an_odd_address(device, dtype, shard):
    # Ragged on every axis, with more tiles than a GPU has multiprocessors.
    m, n, k = (3001, 2056, 328) if device == "cuda" else (301, 264, 328)
    x = small_integers(m, k, dtype=dtype, device=device)
    w = small_integers(n, k, dtype=dtype, device=device)
    bias = small_integers(n + 1, dtype=dtype, device=device)[1:]
    expected = exact_linear(x, w, bias)
    out = Placed((m, n), dtype, device)

    for config in share(
        st.explain(st.linear, x, w, bias, out=out.tensor()).candidates, shard, SHARDS
    ):
        out.clear()
        st.linear(x, w, bias, out=out.tensor(), config=config)
        assert_equal(out.tensor(), expected, config)
        out.assert_guards_intact(config)


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=type_name)
def test_every_candidate_keeps_lanes_past_the_edge_out_of_reductions(device, dtype, shard):
    # Every product is far below the 0 that padding gives, and every sum is exact.
    a = torch.randint(1, 3, (2, 150, 1032)).to(device, dtype)
    b = -torch.randint(1, 3, (2, 2 * 136, 1032)).to(a).mT

    def results(y, row, column):
        left, right = y.chunk(2, -1)
        z = left + 2 * right + (column <= row) * 1.0
        return z, z.amax(-1), (-z).amin(-2), (z + 1).sum(-1), z.amax(), ((z < 5) * 1.0).sum()

    expected = results(
        a.cpu().double() @ b.cpu().double(), torch.arange(150)[:, None], torch.arange(136)
    )
    outs = [Placed(each.shape, torch.float32, device) for each in expected]
    keywords = {
        "epilogue": lambda y: results(y, st.index(-2), st.index(-1)),
        "out": tuple(out.tensor() for out in outs),
    }
    for config in share(st.explain(st.matmul, a, b, **keywords).candidates, shard, SHARDS):
        for out in outs:
            out.clear()
        st.matmul(a, b, **keywords, config=config)
        for i, out in enumerate(outs):
            assert_equal(out.read(), expected[i].float(), f"result {i} of {config}")
            out.assert_guards_intact(f"result {i} of {config}")
