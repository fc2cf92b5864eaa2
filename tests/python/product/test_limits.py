"""The documented limits, and text and files that must never become code."""

import pickle

import pytest
import torch

import sateen as st
from reference import assert_equal, exact_linear, exact_matmul, small_integers


def operands(count, device):
    arrays = torch.ones(count, 8, device=device)
    return lambda y: sum(arrays, y)


def steps(count, device):
    def epilogue(y):
        # Each step reads the last one twice, so a walk of every path would never end.
        for _ in range(count - 1):
            y = st.maximum(y, y)
        return y

    return epilogue


def results(count, device):
    return lambda y: tuple(y + i for i in range(count))


@pytest.mark.parametrize(
    ("make", "limit", "added", "message"),
    [
        (operands, 64, 64, "more than 64 array operands"),
        (steps, 512, 0, "more than 512 steps"),
        (results, 8, 7, "must have 1 to 8"),
    ],
)
def test_an_epilogue_runs_at_its_limit_and_is_refused_past_it(make, limit, added, message, device):
    x = small_integers(8, 8, device=device)
    result = st.linear(x, x, epilogue=make(limit, device))
    assert_equal(result[-1] if make is results else result, exact_linear(x, x) + added)
    with pytest.raises(ValueError, match=message):
        st.linear(x, x, epilogue=make(limit + 1, device))
    with pytest.raises(ValueError, match="epilogue"):
        st.linear(x, x, epilogue=make(10_000, device))


def test_sixteen_axes_run_and_seventeen_are_refused(device):
    # The factors take turns to broadcast, so no two axes fold into one.
    a = small_integers(*[2, 1] * 7, 2, 3, device=device)
    b = small_integers(*[1, 2] * 7, 3, 2, device=device)
    assert_equal(st.matmul(a, b), exact_matmul(a, b))
    with pytest.raises(ValueError, match=r"matmul: a cannot be used.*16"):
        st.matmul(a[None], b)


CODE = '\n#error "this text was compiled"\n'
TAKING_TEXT = {
    "config": lambda x: st.linear(x, x, config=st.explain(st.linear, x, x).config + CODE),
    "out_dtype": lambda x: st.linear(x, x, out_dtype="float16" + CODE),
    "approximate": lambda x: st.linear(x, x, epilogue=lambda y: st.gelu(y, approximate=CODE)),
    "operand": lambda x: st.linear(x, x, epilogue=lambda y: y + CODE),
    "sparsify": lambda x: st.linear(x, x, epilogue=lambda y: st.sparsify(y, "2:4" + CODE)),
    "pattern": lambda x: st.sparse.prune(x, "16:2:8" + CODE),
    "algorithm": lambda x: st.conv1d(x, x[..., None], algorithm="gemm" + CODE),
    "padding": lambda x: st.conv1d(x, x[..., None], padding="same" + CODE),
}


@pytest.mark.parametrize("name", TAKING_TEXT)
def test_text_is_refused_before_anything_is_compiled(name, device):
    before = st.kernel_counts()
    with pytest.raises((TypeError, ValueError)):
        TAKING_TEXT[name](torch.ones(8, 8, device=device))
    assert st.kernel_counts() == before


@pytest.mark.parametrize("dump", [pickle.dump, torch.save])
def test_load_never_unpickles(dump, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return (tmp_path / "unpickled").mkdir, ()

    with (tmp_path / "w").open("wb") as file:
        dump({"w": MakesAFolder()}, file)
    with pytest.raises(ValueError, match="cannot be used"):
        st.load(tmp_path / "w")
    assert not (tmp_path / "unpickled").exists()
