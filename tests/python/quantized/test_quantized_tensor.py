"""Making quantised tensors, and what they hold."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch

import sateen as st
from quantized_cases import (
    BITS,
    SMALL_FORMATS,
    code_values,
    elements,
    random_weight,
    rounded_tokens,
    to_bytes,
)
from reference import FLOATS, assert_equal

from_parts = st.QuantizedTensor.from_parts


@pytest.mark.parametrize("format", ["int8", "fp8"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_8_bits_fit_each_rows_largest_magnitude(device, format, dtype):
    w = (torch.randn(333, 70) * 2.0 ** -torch.randint(0, 18, (333, 70))).to(dtype).T
    w[3] = 0
    q = st.quantize(w.to(device), format)
    assert (q.shape, q.dtype, q.format, q.group_size) == (w.shape, dtype, format, 333)
    assert_equal(elements(q.parts())[0], rounded_tokens(w, format))
    assert_equal(q.to_dense().cpu(), rounded_tokens(w, format).float().to(dtype))


@pytest.mark.parametrize("format", ["float16", "bfloat16"])
def test_16_bits_round_as_pytorch_does(device, format):
    w = torch.randn(40, 301) * 2.0 ** torch.randint(-30, 12, (40, 301))
    expected = w.to(getattr(torch, format)).float()
    assert_equal(st.quantize(w.to(device), format).to_dense().cpu(), expected)


@pytest.mark.parametrize("group_size", [None, 8, 64, 72, 576, 1024])
def test_int4_spans_each_groups_range(group_size):
    w = torch.randn(50, 576) + torch.randn(50, 1)
    w[:, ::5] = 0
    q = st.quantize(w, "int4", group_size=group_size)
    assert q.group_size == min(group_size or 128, 576)
    error = (q.to_dense() - w).abs()
    for errors, group in zip(error.split(q.group_size, 1), w.split(q.group_size, 1), strict=True):
        assert (errors.amax(1) <= (group.amax(1) - group.amin(1)) / 30 * 1.0001).all()
    assert not error[:, ::5].any()


@pytest.mark.parametrize("format", SMALL_FORMATS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_ends_of_a_type_stay_finite(format, dtype):
    info = torch.finfo(dtype)
    w = torch.tensor([[info.max, -info.max, 0], [info.max, 1, 0], [info.tiny, 0, 0]], dtype=dtype)
    dense = st.quantize(w, format).to_dense()
    torch.testing.assert_close(dense, w, rtol=0.15, atol=1)


@pytest.mark.parametrize("format", SMALL_FORMATS)
def test_a_sparse_weight_stays_sparse_and_is_smaller(device, format):
    sparse = st.sparse.prune(torch.randn(64, 1021, device=device), "2:4")
    w = sparse.to_dense()
    q, dense = st.quantize(sparse, format), st.quantize(w, format)
    assert (q.pattern, dense.pattern) == ("2:4", None)
    assert not q.to_dense()[w == 0].any()
    assert (q.to_dense() - w).abs().max() <= w.abs().max() / 14
    assert q.nbytes < 0.75 * dense.nbytes
    assert dense.nbytes <= w.numel() * (BITS[format] + 0.55) / 8


@pytest.mark.parametrize("seed", range(40))
def test_parts_are_kept_exactly(device, seed):
    rng = random.Random(seed)
    q = random_weight(rng, rng.randint(1, 140), rng.randint(1, 300))
    parts = q.parts()
    again = from_parts(**parts).to(device, framework="torch")
    np.testing.assert_equal(again.parts(), parts)
    torch.testing.assert_close(
        again.to_dense().cpu().double(), elements(parts)[0], rtol=2**-22, atol=0
    )


def test_every_fp8_code_is_decoded(device):
    codes = torch.tensor([[each for each in range(256) if each % 128 != 127]], dtype=torch.uint8)
    q = from_parts("fp8", (1, 254), codes.to(device), torch.ones(()))
    assert_equal(q.to_dense().cpu(), codes.view(torch.float8_e4m3fn).float())


@pytest.mark.parametrize(
    ("shape", "keywords"),
    [((), {}), ((200,), {}), ((1, 3), {"group_size": 128}), ((2, 3), {"group_size": 128})],
)
def test_scales_by_tensor_row_and_block(shape, keywords):
    values, scales = torch.randint(-128, 128, (200, 300)).float(), torch.rand(shape).half()
    block_rows = 128 if shape == (2, 3) else 1
    codes = to_bytes(values, "int8").T.contiguous().T
    q = from_parts("int8", (200, 300), codes, scales, block_rows=block_rows, **keywords)
    assert_equal(code_values(q.parts()).float(), values)
    if len(shape) == 2:
        scales = scales.repeat_interleave(block_rows, 0).repeat_interleave(128, 1)[:200, :300]
    assert_equal(q.to_dense(), values * (scales[:, None] if len(shape) == 1 else scales))


def test_it_is_a_constant_of_its_framework():
    w = np.ones((2, 16), np.float16)
    q = st.quantize(w, "int8", activations=True)
    w[:] = 0
    assert q.to_dense().all()
    assert (q.dtype, q.device, q.activations) == (np.float16, "cpu", True)
    assert q.to("cpu", framework="torch").to_dense().dtype == torch.float16
    assert copy.deepcopy(q) is q
    assert "format='int8', group_size=16, activations=True, dtype=float16" in repr(q)
    with pytest.raises(TypeError, match=r"sateen\.save"):
        pickle.dumps(q)


def with_element(value):
    w = torch.ones(4, 256)
    w[2, 9] = value
    return w


W = with_element(1)


@pytest.mark.parametrize(
    ("w", "format", "keywords", "error", "message"),
    [
        (with_element(torch.nan), "int8", {}, ValueError, r"element \[2, 9\] of the weight is NaN"),
        (with_element(-torch.inf), "int4", {}, ValueError, r"\[2, 9\] of the weight is infinite"),
        (with_element(1e5), "float16", {}, ValueError, "too large for float16"),
        (W, "int3", {}, ValueError, 'the format is "int3"; Sateen has "int8"'),
        (W, torch.int8, {}, TypeError, "format is torch.int8"),
        *((W, "int4", {"group_size": g}, ValueError, "does not fit 256") for g in (0, -1, 4, 48)),
        (W, "int4", {"group_size": 32.0}, TypeError, "group_size is 32.0"),
        (W, "int4", {"group_size": 2**70}, ValueError, "too large"),
        (W, "int8", {"activations": "yes"}, TypeError, "activations is 'yes'"),
        (W, "bfloat16", {"activations": True}, ValueError, "only beside int8, fp8 and int4"),
        (W[0], "int8", {}, ValueError, r"shape \[256\]; it must be \[N, K\]"),
        (W.view(4, 16, 4, 4), "int8", {}, ValueError, "one tap"),
        (W[:1, :1].expand(2**25, 2**25), "int8", {}, ValueError, r"2\^40 elements"),
        (W.int(), "int8", {}, TypeError, "w has type int32"),
        (st.sparse.prune(W, "16:2:8"), "int8", {}, ValueError, "only a 2:4 matrix"),
        (st.sparse.prune(W, "2:4"), "float16", {}, ValueError, "is a SparseTensor"),
    ],
)
def test_bad_weights_and_settings(w, format, keywords, error, message):
    with pytest.raises(error, match=f"^quantize: .*{message}"):
        st.quantize(w, format, **keywords)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"scales": torch.ones(4, 3)}, ValueError, r"scales has shape \[4, 3\].* needs \[4, 2\]"),
        ({"scales": torch.ones(4)}, ValueError, r"scales has shape \[4\]"),
        ({"scales": torch.full((4, 2), torch.nan)}, ValueError, r"scales\[0, 0\] is nan"),
        ({"zero_points": torch.ones(2, 2)}, ValueError, "zero_points has shape"),
        ({"shape": (4, 250)}, ValueError, r"codes has shape \[4, 128\], and must have \[4, 125\]"),
        ({"codes": torch.ones(4, 128, dtype=torch.int8)}, TypeError, "view its bytes as uint8"),
        ({"order": torch.zeros(256).int()}, ValueError, "each of the 256 columns once"),
        ({"order": torch.arange(256).int() + 1}, ValueError, "order has 256"),
        ({"order": torch.arange(256)}, TypeError, "order has type int64; convert it to int32"),
        ({"block_rows": 0}, ValueError, "block_rows is 0"),
        ({"pattern": "2:4"}, ValueError, "no zero_points"),
        ({"pattern": "2:4", "zero_points": None}, ValueError, "not 2:4: row 0 has 4"),
        ({"pattern": "64:2:8"}, ValueError, "pattern is '64:2:8'"),
        ({"activation_scale": 0.5}, ValueError, "needs activations"),
        ({"activation_scale": -1, "activations": True}, ValueError, "must be positive"),
        ({"format": "fp8", "shape": (4, 128), "group_size": 64}, ValueError, "not with fp8"),
        (
            {"format": "fp8", "shape": (4, 128), "group_size": 64, "zero_points": None},
            ValueError,
            "code 0 of row 0 is NaN",
        ),
    ],
)
def test_bad_parts(changes, error, message):
    with pytest.raises(error, match=f"^from_parts: .*{message}"):
        from_parts(**st.quantize(W, "int4").parts() | changes)
