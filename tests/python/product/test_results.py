"""Epilogues that index, chunk, reduce or return several results."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sateen as st
from candidates import draw
from reference import assert_equal, exact_linear, exact_matmul, small_integers


def three_results(y):
    return y, y.relu(), y.sum(axis=-1)


@pytest.mark.parametrize(
    ("out_dtype", "expected"),
    [
        (None, [torch.float16, torch.float16, torch.float32]),
        ("bfloat16", [torch.bfloat16] * 3),
        ((torch.float32, None, None), [torch.float32, torch.float16, torch.float32]),
        ((None, None, np.float16), [torch.float16] * 3),
    ],
)
def test_each_result_has_its_own_type(out_dtype, expected):
    x = small_integers(5, 8, dtype=torch.float16)
    results = st.linear(x, x, epilogue=three_results, out_dtype=out_dtype)
    assert type(results) is tuple
    values = three_results(exact_linear(x, x))
    for result, value, dtype in zip(results, values, expected, strict=True):
        assert_equal(result, value.to(dtype))


def test_some_outputs_may_be_given_and_one_may_be_an_operand():
    x, residual = small_integers(5, 8), small_integers(5, 5)
    expected, version = three_results(exact_linear(x, x) + residual), residual._version
    results = st.linear(
        x, x, epilogue=lambda y: three_results(y + residual), out=(residual, None, None)
    )
    assert results[0] is residual
    assert residual._version > version
    assert_equal(results, expected)


def test_the_epilogue_decides_whether_a_tuple_is_returned():
    x, out = torch.ones(2, 2), torch.empty(2, 2)
    assert st.matmul(x, x, out=(out,)) is out
    (result,) = st.matmul(x, x, epilogue=lambda y: (y,), out=out)
    assert result is out


def test_indices_survive_the_folding_of_axes(device):
    a, b = torch.zeros(2, 3, 50, 8, device=device), torch.zeros(8, 70, device=device)

    def position(y):
        return y + ((st.index(0) * 3 + st.index(-3)) * 50 + st.index(2)) * 70 + st.index(-1)

    expected = torch.arange(2 * 3 * 50 * 70.0, device=device).view(2, 3, 50, 70)
    for config in draw(st.explain(st.matmul, a, b, epilogue=position).candidates, device, 0):
        assert_equal(st.matmul(a, b, epilogue=position, config=config), expected, config)


@pytest.mark.parametrize("seed", range(2))
def test_nan_reaches_only_its_own_reductions(device, seed):
    a = small_integers(150, 72, dtype=torch.bfloat16, device=device)
    b = small_integers(136, 72).to(a).T
    c = torch.zeros(150, 136, device=device)
    c[0, 0] = c[149, 70] = c[77, 135] = torch.nan

    def reductions(y):
        y = y + c
        return y.amax(-1), y.amin(-2), y.sum(-1), y.amax()

    expected = reductions(exact_matmul(a.float(), b))
    for config in draw(st.explain(st.matmul, a, b, epilogue=reductions).candidates, device, seed):
        assert_equal(st.matmul(a, b, epilogue=reductions, config=config), expected, config)


@pytest.mark.parametrize("seed", range(2))
def test_reductions_give_the_same_bits_on_every_run(device, seed):
    x, w = (torch.randn(rows, 1024).to(device, torch.bfloat16) for rows in (200, 520))

    def sums(y):
        return y.sum(0), y.sum(1), y.sum()

    for config in draw(st.explain(st.linear, x, w, epilogue=sums).candidates, device, seed):
        first = st.linear(x, w, epilogue=sums, config=config)
        for _ in range(5):
            assert_equal(st.linear(x, w, epilogue=sums, config=config), first, config)


def test_reductions_and_empty_axes(device):
    def ones(*shape):
        return torch.ones(shape, device=device)

    out = (ones(3), ones(), ones(0))
    st.matmul(ones(3, 4), ones(4, 0), epilogue=lambda y: (y.sum(1), y.sum(), y.amax(0)), out=out)
    assert_equal(out, (0 * ones(3), 0 * ones(), ones(0)))
    assert_equal(st.matmul(ones(3, 0), ones(0, 5), epilogue=lambda y: (y + 1).sum(1)), 5 * ones(3))
    with pytest.raises(ValueError, match=r"^matmul: .*maximum or minimum along axis 1.*empty"):
        st.matmul(ones(3, 4), ones(4, 0), epilogue=lambda y: y.amax(1))


# Code that must mean the same on an expression as on a tensor.
TORCH_SPELLINGS = {
    "methods": lambda y: (y.sum(), y.sum(1, True), y.amax(dim=(0, 2)), y.amin(-1, keepdim=True)),
    "whole": lambda y: (y.max(), y.min(), torch.max(y), torch.min(y), torch.sum(y)),
    "functions": lambda y: (torch.sum(y, [0, 1]), torch.amax(y, 1, True), torch.amin(y, dim=-1)),
    "numpy's names": lambda y: (y.sum(axis=0, keepdims=True), torch.sum(y, axis=np.int64(1))),
    "no dim": lambda y: (torch.amax(y, ()), y.sum(dim=(), keepdim=True)),
    "chunk": lambda y: (*torch.chunk(y, 3, -1), y.chunk(3, dim=-1)[1].sum(-1)),
    "glu": lambda y: (F.glu(y), torch.nn.GLU()(y)),
}
NUMPY_SPELLINGS = {
    "methods": lambda y: (y.sum(), y.max(axis=(0, -1)), y.min(1, keepdims=True), y.sum(axis=())),
    "functions": lambda y: (np.sum(y, 1), np.max(y), np.amax(y, axis=0), np.min(y, keepdims=True)),
}


@pytest.mark.parametrize("name", TORCH_SPELLINGS)
def test_torch_spelling(name):
    a, b, function = small_integers(2, 5, 8), small_integers(8, 6), TORCH_SPELLINGS[name]
    torch.testing.assert_close(st.matmul(a, b, epilogue=function), function(a @ b))


@pytest.mark.parametrize("name", NUMPY_SPELLINGS)
def test_numpy_spelling(name):
    a, b = small_integers(2, 5, 8).numpy(), small_integers(8, 6).numpy()
    function = NUMPY_SPELLINGS[name]
    for result, expected in zip(st.matmul(a, b, epilogue=function), function(a @ b), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (st.sum, torch.sum),
        (st.max, torch.amax),
        (st.amax, torch.amax),
        (st.min, torch.amin),
        (st.amin, torch.amin),
    ],
)
def test_sateens_spelling(ours, theirs):
    a = small_integers(5, 5)
    results = st.matmul(a, a, epilogue=lambda y: (ours(y, 0), ours(y, dim=1, keepdim=True)))
    assert_equal(results, (theirs(a @ a, 0), theirs(a @ a, 1, True)))


OUT = torch.ones(4, 4)


def twice(y):
    return y, y


@pytest.mark.parametrize("operation", [st.linear, st.matmul])
@pytest.mark.parametrize(
    ("epilogue", "keywords", "error", "message"),
    [
        (lambda y: y / y.sum(), {}, ValueError, "a reduction can only be returned"),
        (lambda y: y.sum(2), {}, ValueError, r"names axis 2.*\[4, 4\]"),
        (lambda y: y.sum((0, -2)), {}, ValueError, "name each only once"),
        (lambda y: y.sum(1.0), {}, TypeError, "sum got axis 1.0; pass an integer"),
        (lambda y: y.sum(0, dim=1), {}, TypeError, "both axis and dim"),
        (lambda y: torch.max(y, 1), {}, TypeError, "use torch.amax along an axis"),
        (lambda y: np.sum(y, dtype="f4"), {}, TypeError, "numpy.sum cannot be fused in this form"),
        (lambda y: st.index(-3), {}, ValueError, "names axis -3"),
        (lambda y: st.index(2**40), {}, ValueError, "out of range"),
        (lambda y: y.chunk(3), {}, ValueError, "its last axis must be a multiple"),
        (lambda y: y.chunk(5), {}, ValueError, "1 to 4 parts, not 5"),
        (lambda y: torch.chunk(y, 2), {}, ValueError, "dim 0; it cuts only the last axis"),
        (lambda y: y.chunk(2)[0].chunk(2), {}, ValueError, "cut once"),
        (lambda y: (y, *y.chunk(2)), {}, ValueError, "use only chunks"),
        (lambda y: y.chunk(2)[0] * OUT, {}, ValueError, "does not broadcast"),
        (lambda y: (), {}, ValueError, "has 0 results"),
        (lambda y: (y,) * 9, {}, ValueError, "has 9 results"),
        (lambda y: (y, 1), {}, TypeError, "returned a value of type int"),
        (lambda y: [y, y], {}, TypeError, "type list.*or a tuple of them"),
        (twice, {"out": OUT}, ValueError, "results is 2 and out has 1"),
        (twice, {"out_dtype": (None,) * 3}, ValueError, "results is 2 and out_dtype has 3"),
        (twice, {"out": (OUT, OUT)}, ValueError, r"out\[0\] overlaps out\[1\]"),
        (twice, {"out": (OUT, OUT.double())}, TypeError, r"out\[1\] has type float64"),
        (twice, {"out": (OUT, torch.ones(4))}, ValueError, r"has shape \[4\]"),
    ],
)
def test_bad_results(operation, epilogue, keywords, error, message):
    x = torch.ones(4, 4)
    with pytest.raises(error, match=f"^{operation.__name__}: .*{message}"):
        operation(x, x, epilogue=epilogue, **keywords)
    assert OUT.eq(1).all()
