"""Max pooling in optimised models, which is a kernel of ours."""

import math

import pytest
import torch

import sateen.torch


@pytest.mark.parametrize(
    ("channels", "dtype", "pool"),
    [
        (16, torch.bfloat16, torch.nn.MaxPool2d(3, 2, 1)),
        (4, torch.float32, torch.nn.MaxPool2d((2, 5), (1, 3), (0, 2))),
        (5, torch.float16, torch.nn.MaxPool2d(2)),
        (8, torch.float16, torch.nn.MaxPool2d(3, 2, ceil_mode=True)),
    ],
)
def test_pooling_equals_pytorch(device, channels, dtype, pool):
    torch.manual_seed(0)
    x = torch.randn(3, channels, 10, 13).sub(3).to(device, dtype)
    x = x.contiguous(memory_format=torch.channels_last)
    x[1, 2, 3, 4], x[0, 1] = math.nan, -math.inf
    fast = sateen.torch.optimize(pool.eval(), (x,))
    torch.testing.assert_close(fast(x), pool(x), rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert {bool(step.kernel) for step in sateen.torch.report(fast).steps} == {True}
