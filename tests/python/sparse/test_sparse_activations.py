"""`sparsify` in an epilogue. Small integers make every result exact, and ties common."""

import copy
import random

import pytest
import torch

import sateen as st
from candidates import draw, share
from properties import seeds
from reference import FLOATS, assert_equal, exact_linear, small_integers
from sparse_cases import random_pattern, reference_mask, with_random_mask


def assert_is_pruned(sparse, dense, note=""):
    mask = reference_mask(dense.cpu().abs(), "2:4")
    assert (sparse.shape, sparse.pattern) == (dense.shape, "2:4"), note
    assert_equal(sparse.mask().cpu(), mask, note)
    assert_equal(sparse.to_dense().cpu(), dense.cpu().where(mask, 0), note)


def random_product(rng, device, parts):
    """An operation, its arguments and the float64 product."""
    dtype = rng.choice(FLOATS)
    m, k = rng.choice([1, 7, 64, 131]), rng.choice([8, 72, 101])
    n = parts * rng.choice([1, 3, 6, 64, 70, 136, 257])
    x = small_integers(*rng.choice([[], [m], [m], [3, m], [m, 3]]), k, dtype=dtype)
    w = small_integers(n, k, dtype=dtype)
    kind = rng.choice(["raw", "packed", "sparse w", "sparse x", "matmul", "matmul"])
    if kind == "matmul":
        b = small_integers(*rng.choice([[], [2, 1]]), k, n, dtype=dtype)
        return st.matmul, (x.to(device), b.to(device)), x.double() @ b.double()
    arguments = [x.to(device), st.pack(w.to(device)) if kind == "packed" else w.to(device)]
    if kind == "sparse x":
        arguments[0], x = with_random_mask(x, random_pattern(rng), device)
    if kind == "sparse w":
        arguments[1], w = with_random_mask(w, random_pattern(rng), device)
    return st.linear, arguments, x.double() @ w.double().T


@seeds(7000, cpu=150, gpu=12)
def test_sparsify_equals_prune_of_the_rounded_result(device, seed):
    rng = random.Random(seed)
    parts, dtype, alone = rng.choice([1, 1, 2, 3]), rng.choice(FLOATS), rng.random() < 0.5
    operation, arguments, product = random_product(rng, device, parts)
    # An operand that broadcasts along some axes keeps the others from folding.
    shift = small_integers(*(rng.choice([size, 1]) for size in product.shape[:-1]), 1)

    def compute(y, shift):
        # Past 256, bfloat16 makes ties of values that differ in float32.
        first, *others = y.chunk(parts, -1)
        return sum(others, first) * 17 + shift

    def epilogue(y):
        z = compute(y, shift.to(device))
        return (st.sparsify(z, "2:4"),) if alone else (z, st.sparsify(z, "2:4"), z.amax(-1))

    expected = compute(product, shift).to(dtype)
    keywords = {"epilogue": epilogue, "out_dtype": dtype}
    for config in draw(st.explain(operation, *arguments, **keywords).candidates, device, seed, 2):
        results = operation(*arguments, **keywords, config=config)
        assert_is_pruned(results[0 if alone else 1], expected, config)
        if not alone:
            assert_equal(results[0].cpu(), expected, config)
            assert_equal(results[2].cpu(), expected.amax(-1), config)


def squared_relu(y):
    return st.sparsify(st.relu(y).clip(0, 3).square(), "2:4")


SHARDS = 6


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_candidate_writes_what_the_next_layer_reads(device, shard):
    m, n, k = (1501, 1064, 328) if device == "cuda" else (101, 264, 328)
    x, up, down = (
        small_integers(*shape, dtype=torch.bfloat16, device=device)
        for shape in ((m, k), (n, k), (72, n))
    )
    dense = exact_linear(x, up).clip(0, 3).square()
    expected = exact_linear(dense * reference_mask(dense.cpu(), "2:4").to(device), down)
    configs = st.explain(st.linear, x, up, epilogue=squared_relu).candidates
    for config in share(configs, shard, SHARDS):
        # Other values go in first, which a kernel that skips a tile would leave.
        hidden = st.linear(-x, up, epilogue=squared_relu, config=config)
        assert st.linear(x, up, epilogue=squared_relu, out=hidden, config=config) is hidden
        assert_is_pruned(hidden, dense, config)
        assert_equal(st.linear(hidden, down), expected, config)


def test_a_sparsified_result_can_be_a_weight_and_be_copied():
    x, w = small_integers(20, 16), small_integers(30, 16)
    hidden = st.linear(x, w, epilogue=st.sparsify)
    kept, dense = copy.deepcopy(hidden), hidden.to_dense()
    assert_equal(st.linear(w.T, hidden), exact_linear(w.T, dense))
    st.linear(2 * x, w, epilogue=st.sparsify, out=hidden)
    assert_equal(hidden.to_dense(), 2 * dense)
    assert_equal(kept.to_dense(), dense)


def test_a_matrix_times_a_vector_is_sparsified_along_its_rows():
    a, b = small_integers(3, 10, 16), small_integers(16)
    assert_is_pruned(st.matmul(a, b, epilogue=st.sparsify), a @ b)


@pytest.mark.parametrize(("m", "n"), [(0, 8), (3, 0)])
def test_an_empty_result(device, m, n):
    x, w = torch.ones(m, 4, device=device), torch.ones(n, 4, device=device)
    assert st.linear(x, w, epilogue=st.sparsify).to_dense().shape == (m, n)


@pytest.mark.parametrize("shard", range(3))
def test_sparse_activations_may_give_a_sparse_result(device, shard):
    x = st.sparse.prune(small_integers(16, 256, dtype=torch.float16, device=device), "2:4")
    w = small_integers(64, 256, dtype=torch.float16, device=device)
    expected = st.sparse.prune(st.linear(x.to_dense(), w), "2:4").to_dense()
    for config in share(st.explain(st.linear, x, w, epilogue=st.sparsify).candidates, shard, 3):
        result = st.linear(x, w, epilogue=st.sparsify, config=config)
        assert torch.equal(result.to_dense(), expected), config


@pytest.mark.parametrize("shard", range(3))
def test_padding_does_not_turn_an_infinity_into_nan(device, shard):
    x, w = (torch.zeros(64, 24, dtype=torch.float16, device=device) for _ in range(2))
    x[:, -1], w[:, -2:] = torch.inf, 1
    sparse = st.sparse.from_dense(w, "64:2:8")
    for config in share(st.explain(st.linear, x, sparse).candidates, shard, 3):
        assert st.linear(x, sparse, config=config).isposinf().all(), config
