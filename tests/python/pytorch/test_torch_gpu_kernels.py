"""The normalisation kernel and borrowed weights, which optimised models use on a GPU."""

import pytest
import torch
import torch.nn.functional as F
from sateen.torch._gpu_kernels import borrow, normalize

import sateen as st


@pytest.mark.parametrize("feature_major", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype", "centred"),
    [
        ((3, 197, 192), torch.bfloat16, True),
        ((2101, 776), torch.float16, True),
        ((1, 1, 1024), torch.bfloat16, False),
        ((33, 1536), torch.bfloat16, True),
        ((5, 4096), torch.float32, False),
        ((7, 8), torch.float16, True),
        ((4, 13), torch.float32, True),
    ],
)
def test_normalize_is_within_a_rounding(device, shape, dtype, centred, feature_major):
    x = torch.randn(*shape).add(20 * centred).to(device, dtype)
    weight, bias = torch.randn(2, shape[-1]).to(device, dtype)
    bias = bias if centred else None
    result = normalize(x, weight, bias, 1e-5, centred=centred, feature_major=feature_major)
    if centred:
        expected = F.layer_norm(x.double(), shape[-1:], weight.double(), bias.double(), 1e-5)
    else:
        expected = F.rms_norm(x.double(), shape[-1:], weight.double(), 1e-5)
    rtol = 2 * torch.finfo(dtype).eps
    torch.testing.assert_close(result.double(), expected, rtol=rtol, atol=1e-4)
    turned = feature_major and device == "cuda" and dtype != torch.float32
    assert (result.stride(-1) != 1) == turned


@pytest.mark.gpu
def test_a_borrowed_weight_is_the_same_memory():
    x, weight = torch.randn(2, 64, 72, device="cuda", dtype=torch.float16)
    borrowed = borrow(weight)
    weight.mul_(2)
    torch.cuda.synchronize()
    torch.testing.assert_close(st.linear(x, borrowed), st.linear(x, weight))
    assert borrowed.nbytes == 0
    assert borrow(weight[:, :70]) is None
