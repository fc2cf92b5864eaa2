"""Offsets and counts that do not fit in 32 bits."""

import functools

import pytest
import torch
import torch.nn.functional as F

import sateen as st
from reference import assert_equal, small_integers

# Ours, PyTorch's, the factors' shapes, and the axis that varies fastest in every array.
OPERATIONS = {
    "linear": (st.linear, F.linear, (3, 136, 64), (72, 64), -1),
    "matmul": (st.matmul, torch.matmul, (3, 136, 64), (3, 64, 72), -1),
    "conv2d": (
        functools.partial(st.conv2d, padding=1, algorithm="gemm"),
        functools.partial(F.conv2d, padding=1),
        (3, 16, 12, 12),
        (16, 16, 3, 3),
        1,
    ),
}


@pytest.fixture(autouse=True)
def _return_memory():
    yield
    torch.cuda.empty_cache()


def factors(name, device):
    *_, a, b, innermost = OPERATIONS[name]
    return [
        small_integers(*shape, dtype=torch.bfloat16, device=device)
        .movedim(innermost, -1)
        .contiguous()
        .movedim(-1, innermost)
        for shape in (a, b)
    ]


def spread(array, axis):
    """A copy whose last entries along an axis lie past 2^31. A CPU leaves the gaps untouched."""
    strides = list(array.stride())
    strides[axis] = (2**31 // (array.shape[axis] - 1) // 64 + 1) * 64
    return array.new_empty_strided(array.shape, strides).copy_(array)


@pytest.mark.parametrize("far", ["a", "b", "operand", "out"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_offsets_past_31_bits(name, far, device):
    ours, theirs, *_ = OPERATIONS[name]
    a, b = factors(name, device)
    out = ours(a, b).fill_(torch.nan)
    c = torch.empty_like(out).copy_(small_integers(*out.shape))
    expected = (theirs(a.cpu().double(), b.cpu().double()) + c.cpu()).bfloat16()
    arrays = {"a": a, "b": b, "operand": c, "out": out}

    def run(a, b, operand, out):
        return ours(a, b, epilogue=lambda y: y + operand, out=out).cpu()

    for axis, stride in enumerate(arrays[far].stride()):
        if stride > 1:
            out.fill_(torch.nan)
            result = run(**arrays | {far: spread(arrays[far], axis)})
            assert_equal(result, expected, f"axis {axis}")


def test_a_product_of_more_than_31_bits_of_elements(device):
    x, w = small_integers(2**16 + 1, 1, device=device), small_integers(2**15, 1, device=device)
    sums = st.linear(x, w, epilogue=lambda y: y.sum(axis=-1))
    assert_equal(sums, x[:, 0] * w.sum())


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPERATIONS)
def test_dense_arrays_past_31_bits(name):
    ours, theirs, *_ = OPERATIONS[name]
    a, b = factors(name, "cuda")
    b = b[0] if name == "matmul" else b
    expected = theirs(a.cpu().double(), b.cpu().double()).to(a)
    # Every entry is a[0] but the last, so an offset that wraps finds other values.
    entries = a.new_empty_strided((2**31 // a[0].numel() + 2, *a.shape[1:]), a.stride())
    entries[:-1], entries[-1] = a[0], a[1]
    result = ours(entries, b)
    assert result.numel() > 2**31
    assert_equal(result[-1], expected[1])
    assert all(part.eq(expected[0]).all() for part in result[:-1].split(2**14))
