"""What matmul promises, and inputs of the kinds that have broken other libraries."""

import ml_dtypes
import numpy as np
import pytest
import torch

import sateen as st
from candidates import draw
from layouts import Placed
from reference import assert_equal, exact_matmul, small_integers

SHAPES = [
    ((3,), (3,)),
    ((3,), (3, 1)),
    ((3,), (2, 3, 4)),
    ((2, 4, 3), (3,)),
    ((4, 3), (2, 3, 5)),
    ((2, 1, 4, 3), (5, 3, 1)),
    ((1, 1, 1), (1, 1)),
    ((0,), (0,)),
    ((0, 3), (3, 2)),
    ((2, 3), (3, 0)),
    ((0, 2, 3), (1, 3, 2)),
    ((2, 2, 0), (0, 3)),
]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("left", "right"), SHAPES, ids=str)
def test_numpys_rules(left, right, dtype):
    a, b = small_integers(*left).numpy(), small_integers(*right).numpy()
    result = st.matmul(a.astype(dtype), b.astype(dtype))
    assert type(result) is np.ndarray
    assert result.flags.c_contiguous
    np.testing.assert_array_equal(result, np.asarray(a @ b).astype(dtype), strict=True)


def check_candidates(a, b, seed, expected=None, epilogue=None):
    expected = exact_matmul(a, b) if expected is None else expected
    out = Placed(expected.shape, a.dtype, a.device)
    keywords = {"epilogue": epilogue, "out": out.tensor()}
    for config in draw(st.explain(st.matmul, a, b, **keywords).candidates, a.device.type, seed):
        out.clear()
        st.matmul(a, b, **keywords, config=config)
        assert_equal(out.tensor(), expected, config)
        out.assert_guards_intact(config)


def integers(device, *shape):
    return small_integers(*shape, dtype=torch.bfloat16, device=device)


def test_more_batch_entries_than_a_grid_axis_holds(device):
    check_candidates(integers(device, 65536, 8, 64), integers(device, 65536, 64, 8), 0)


def test_a_right_factor_with_a_batch_of_one(device):
    check_candidates(integers(device, 4, 128, 768), integers(device, 1, 768, 768), 1)


def test_a_left_factor_with_a_batch_stride_of_zero(device):
    a = integers(device, 128, 768).expand(4, 128, 768)
    check_candidates(a, integers(device, 4, 768, 768), 2)


def test_a_vector_times_a_single_column(device):
    check_candidates(integers(device, 3), integers(device, 3, 1), 3)


def test_the_epilogue_applies_when_k_is_zero(device):
    a, b, c = integers(device, 2, 0), integers(device, 0, 2), integers(device, 2, 2)
    check_candidates(a, b, 4, 2 * c, lambda y: y + 2 * c)


@pytest.mark.gpu
def test_a_result_of_more_than_two_to_the_31_elements():
    a, b = integers("cuda", 8209, 512, 1), integers("cuda", 8209, 1, 512)
    out = a.new_empty(8209, 512, 512)
    for config in draw(st.explain(st.matmul, a, b, out=out).candidates, "cuda", 0):
        st.matmul(a, b, out=out.fill_(torch.nan), config=config)
        for first in range(0, len(out), 256):
            slab = slice(first, first + 256)
            assert torch.equal(out[slab], a[slab] * b[slab]), f"{config}, from entry {first}"


def test_offsets_of_more_than_two_to_the_31_elements():
    # The pages between the matrices are never touched: the first touch of 4 GiB can take a minute.
    a, b = integers("cpu", 3, 512, 1), integers("cpu", 3, 1, 512)
    out = a.new_empty_strided((3, 512, 512), (2**30, 512, 1))
    for config in st.explain(st.matmul, a, b, out=out).candidates:
        assert_equal(st.matmul(a, b, out=out.fill_(torch.nan), config=config), a * b, config)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(2))
def test_split_k_with_a_broadcast_operand_replays_in_a_graph(seed):
    a, b = integers("cuda", 1, 16, 4096), integers("cuda", 2, 264, 4096).mT
    c = small_integers(264, device="cuda")
    out = Placed((2, 16, 264), torch.float32, "cuda")
    keywords = {"epilogue": lambda y: y + c, "out": out.tensor()}
    splits = [
        each for each in st.explain(st.matmul, a, b, **keywords).candidates if "-split" in each
    ]
    assert splits
    for config in draw(splits, "cuda", seed):
        st.matmul(a, b, **keywords, config=config)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            st.matmul(a, b, **keywords, config=config)
        for _ in range(3):
            a.copy_(small_integers(*a.shape))
            c.add_(1)
            out.clear()
            graph.replay()
            assert_equal(out.tensor(), exact_matmul(a.float(), b) + c, config)
            out.assert_guards_intact(config)


def test_explain_describes_a_matmul(device):
    a, b = integers(device, 4, 1, 64, 32), integers(device, 3, 32, 48)
    plan = st.explain(st.matmul, a, b=b)
    assert (plan.config, plan.tuned) == (plan.candidates[0], False)
    assert st.explain(st.matmul, a, b, config=plan.candidates[-1]).config == plan.candidates[-1]


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (torch.ones(()), torch.ones(3), ValueError, "at least one axis"),
        (torch.ones(2, 3), torch.ones(2, 3), ValueError, r"\[2, 3\].*second to last"),
        (torch.ones(2, 3), torch.ones(2), ValueError, "their last axes must match"),
        (torch.ones(2, 4, 3), torch.ones(3, 3, 4), ValueError, "must broadcast"),
        (torch.ones(3), torch.ones(3).half(), TypeError, "a is float32 and b float16"),
        (torch.ones(3), torch.ones(3).double(), TypeError, "b has type float64"),
        (torch.ones(3), st.pack(torch.ones(3, 3)), TypeError, "b has type PackedWeight"),
    ],
)
def test_bad_factors(a, b, error, message):
    with pytest.raises(error, match=f"^matmul: .*{message}"):
        st.matmul(a, b)
