"""Products with a sparse factor, against the dense product of `to_dense()`."""

import pytest
import torch

import sateen as st
from candidates import draw, share
from layouts import Placed
from properties import check, seeds
from reference import assert_equal, exact_linear, small_integers
from sparse_cases import SparseInputCase, SparseWeightCase, with_random_mask


@seeds(4000, cpu=200, gpu=14)
def test_random_sparse_weight(device, seed):
    check(SparseWeightCase(seed, device, rich=False), seed)


@seeds(5000, cpu=100, gpu=8)
def test_random_sparse_weight_with_chunks_and_reductions(device, seed):
    check(SparseWeightCase(seed, device, rich=True), seed)


@seeds(6000, cpu=150, gpu=8)
def test_random_sparse_input(device, seed):
    check(SparseInputCase(seed, device, rich=seed % 2 == 1), seed)


def assert_exact(arguments, dense, pick, *, out_strides=None):
    """`dense` are the same arguments as plain tensors, and `pick` chooses among the candidates."""
    expected = exact_linear(*dense)
    out = Placed(expected.shape, expected.dtype, arguments[-1].device, out_strides)
    for config in pick(st.explain(st.linear, *arguments, out=out.tensor()).candidates):
        out.clear()
        st.linear(*arguments, out=out.tensor(), config=config)
        assert_equal(out.read(), expected.cpu(), config)
        out.assert_guards_intact(config)


SHARDS = 4


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize(
    ("pattern", "dtype", "layout"),
    [
        ("2:4", torch.bfloat16, "token-major"),
        ("128:2:8", torch.bfloat16, "token-major"),
        ("64:2:5", torch.float16, "feature-major"),
        ("16:2:7", torch.float32, "token-major"),
        ("2:4", torch.float16, "sparse x"),
    ],
)
def test_every_candidate_is_exact(device, pattern, dtype, layout, shard):
    # Ragged on every axis, with more tiles than a GPU has multiprocessors.
    m, n, k = (3000, 2056, 1096) if device == "cuda" else (304, 264, 328)
    x, w = small_integers(m, k, dtype=dtype), small_integers(n, k, dtype=dtype)
    bias = small_integers(n + 1, dtype=dtype, device=device)[1:]
    if layout == "sparse x":
        sparse, x = with_random_mask(x, pattern, device)
        arguments = sparse, w.to(device), bias
    else:
        sparse, w = with_random_mask(w, pattern, device)
        x = x.to(device).T.contiguous().T if layout == "feature-major" else x.to(device)
        arguments = x, sparse, bias
    assert_exact(
        arguments,
        (x, w, bias),
        lambda configs: share(configs, shard, SHARDS),
        out_strides=(1, m) if layout == "feature-major" else None,
    )


def layer(device, pattern, n, k):
    """A sparse weight, its dense matrix and a bias."""
    sparse, dense = with_random_mask(small_integers(n, k, dtype=torch.bfloat16), pattern, device)
    return sparse, dense, small_integers(n, dtype=torch.bfloat16, device=device)


def assert_layer_exact(x, sparse, dense, bias, seed):
    def pick(configs):
        return draw(configs, x.device.type, seed)

    assert_exact((x, sparse, bias), (x, dense, bias), pick)


@pytest.mark.parametrize("tokens", [1, 197, 3168])
def test_any_token_count(device, tokens):
    x = small_integers(tokens, 192, dtype=torch.bfloat16, device=device)
    assert_layer_exact(x, *layer(device, "64:2:8", 192, 192), seed=tokens)


@pytest.mark.gpu
def test_a_small_layer_is_one_launch_without_workspace():
    sparse, dense, bias = layer("cuda", "64:2:8", 192, 192)
    x = small_integers(3168, 192, dtype=torch.bfloat16, device="cuda")
    plan = st.explain(st.linear, x, sparse, bias)
    assert (plan.launches, plan.workspace_bytes) == (1, 0), plan.steps
    result = st.linear(x, sparse, bias)
    assert result.is_contiguous()
    assert_equal(result, exact_linear(x, dense, bias))


@pytest.mark.parametrize(("pattern", "k"), [("2:4", 3), ("2:4", 134), ("64:2:8", 203)])
def test_the_tail_of_k_counts(device, pattern, k):
    # The NaN around x spoils a result that reads past the end of a row.
    x = Placed((70, k), torch.bfloat16, device, (k + 8, 1)).write(small_integers(70, k)).tensor()
    assert_layer_exact(x, *layer(device, pattern, 72, k), seed=k)


@pytest.mark.parametrize("pattern", ["2:4", "64:2:8"])
def test_negative_zeros_and_blocks_of_zeros(device, pattern):
    _, dense, bias = layer(device, pattern, 192, 192)
    dense[64:128, :40] = 0
    dense[dense == 0] = -0.0
    sparse = st.sparse.from_dense(dense.to(device), pattern)
    assert (sparse.mask().unflatten(1, (-1, int(pattern[-1]))).sum(-1) == 2).all()
    x = small_integers(197, 192, dtype=torch.bfloat16, device=device)
    assert_layer_exact(x, sparse, dense, bias, seed=197)


def test_x_of_rank_3_from_a_previous_sparse_layer(device):
    sparse, dense, bias = layer(device, "64:2:8", 192, 192)
    x = small_integers(3, 67, 192, dtype=torch.bfloat16, device=device)
    hidden = x.new_empty(192, 3, 67).permute(1, 2, 0)
    st.linear(x, sparse, bias, epilogue=lambda y: y.clip(-2, 2), out=hidden)
    assert_equal(hidden, exact_linear(x, dense, bias).clip(-2, 2))
    assert_layer_exact(hidden, sparse, dense, bias, seed=0)
    assert st.linear(hidden, sparse, bias).is_contiguous()


@pytest.mark.parametrize(("m", "n", "k"), [(0, 8, 8), (3, 0, 8), (3, 8, 0)])
@pytest.mark.parametrize("factor", [0, 1])
def test_sizes_of_zero(device, factor, m, n, k):
    arguments = [torch.zeros(rows, k, device=device) for rows in (m, n)]
    arguments[factor] = st.sparse.from_dense(arguments[factor], "16:2:5")
    result = st.linear(*arguments, epilogue=lambda y: y + 2)
    assert_equal(result, torch.full((m, n), 2.0, device=device))


def test_plans_tell_patterns_apart():
    x, w = small_integers(20, 64), small_integers(64, 64)
    for pattern in ("2:4", "16:2:8", "32:2:8", "32:2:6"):
        sparse, dense = with_random_mask(w, pattern, "cpu")
        assert_equal(st.linear(x, sparse), exact_linear(x, dense), pattern)
