"""What linear, pack and explain promise, on both devices."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import sateen as st
from layouts import Placed
from reference import FLOATS, assert_within, exact_linear, product, small_integers, type_name


@pytest.mark.parametrize("dtype", FLOATS, ids=type_name)
def test_result_is_a_new_contiguous_tensor_like_x(device, dtype):
    x = torch.randn(5, 3, 64).to(device, dtype).transpose(0, 1)
    w, bias = torch.randn(40, 64).to(x), torch.randn(40).to(x)
    result = st.linear(x, w, bias)
    assert (type(result), result.dtype, result.device) == (torch.Tensor, dtype, x.device)
    assert result.is_contiguous()
    assert_within(result, product(x, w, bias))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("leading", "n"), [((0,), 8), ((4,), 0), ((2, 0, 3), 8)])
def test_empty_result(device, leading, n, packed):
    x, w = torch.ones(*leading, 8, device=device), torch.ones(n, 8, device=device)
    assert st.linear(x, st.pack(w) if packed else w).shape == (*leading, n)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=type_name)
def test_bias_and_epilogue_apply_when_k_is_zero(device, dtype, packed):
    x, w = torch.empty(2, 0).to(device, dtype), torch.empty(3, 0).to(device, dtype)
    bias, c = small_integers(3).to(x), small_integers(2, 3).to(x)
    result = st.linear(x, st.pack(w) if packed else w, bias, epilogue=lambda y: y + 2 * c)
    assert torch.equal(result, bias + 2 * c)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=type_name)
def test_out_may_be_an_operand(device, dtype):
    x, w = torch.randn(200, 1032).to(device, dtype), torch.randn(136, 1032).to(device, dtype)
    residual = torch.randn(200, 136)
    out = Placed((200, 136), dtype, device).write(residual)
    expected = product(x, w) + out.read()
    st.linear(x, w, epilogue=lambda y: y + out.tensor(), out=out.tensor())
    assert_within(out.read(), expected)
    out.assert_guards_intact()


def test_sums_and_the_epilogue_are_rounded_once(device):
    # 257 is not a bfloat16, so rounding the product first would give 0.
    x = torch.ones(1, 257, dtype=torch.bfloat16, device=device)
    assert st.linear(x, x, epilogue=lambda y: y - 256).item() == 1
    assert st.linear(x, x, out_dtype=torch.float32).item() == 257


def test_float32_keeps_every_bit_of_its_inputs(device):
    x = torch.randn(130, 128, device=device)
    assert torch.equal(st.linear(x, torch.eye(128, device=device)), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=type_name)
def test_nan_stays_in_its_row_and_column(device, dtype):
    x, w = torch.ones(70, 72).to(device, dtype), torch.ones(40, 72).to(device, dtype)
    x[69, 71] = w[3, 0] = torch.nan
    torch.testing.assert_close(st.linear(x, w), exact_linear(x, w), equal_nan=True)


def test_every_run_gives_the_same_bits(device):
    x, w = torch.randn(16, 4096).to(device), torch.randn(512, 4096).to(device)
    first = st.linear(x, w)
    assert all(torch.equal(st.linear(x, w), first) for _ in range(10))


def test_threads_may_call_at_once(device):
    w = small_integers(72, 100, dtype=torch.float16, device=device)
    inputs = [small_integers(tokens, 100).to(w) for tokens in range(1, 65)]
    packed = st.pack(w)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: st.linear(x, packed), inputs))
    for x, result in zip(inputs, results, strict=True):
        assert torch.equal(result, exact_linear(x, w))


def test_pack_makes_a_private_copy(device):
    x, w = small_integers(9, 24, device=device), small_integers(17, 24, device=device)
    expected = exact_linear(x, w)
    packed = st.pack(w)
    w.fill_(torch.nan)
    assert (packed.shape, packed.dtype, packed.device) == ((17, 24), w.dtype, w.device)
    assert packed.nbytes >= w.nbytes
    assert torch.equal(st.linear(x, packed), expected)


def test_a_packed_weight_is_shared_by_copies_and_not_pickled():
    packed = st.pack(torch.ones(2, 3))
    assert copy.deepcopy(packed) is packed
    assert repr(packed) == "PackedWeight(shape=(2, 3), dtype=torch.float32, device=cpu)"
    with pytest.raises(TypeError, match="save the original weight"):
        pickle.dumps(packed)


def test_explain_describes_the_call_without_running_it(device):
    x = torch.ones(197, 192, dtype=torch.bfloat16, device=device)
    w, out = x[:64].clone(), x.new_zeros(197, 64)
    before = st.kernel_counts()
    plan = st.explain(st.linear, x, w, epilogue=lambda y: st.gelu(y) * out, out=out)
    assert plan.config == plan.candidates[0]
    assert plan.config.startswith(plan.kernel)
    assert len(set(plan.candidates)) == len(plan.candidates)
    assert plan.launches == len(plan.steps) >= 1
    assert st.kernel_counts() == before
    assert not out.any()

    forced = st.explain(st.linear, x, w).candidates[-1]
    assert st.explain(st.linear, x, w=w, config=forced).config == forced
