"""Borrowed weights, which optimised models use on a GPU."""

import pytest
import torch

import sateen as st
from sateen.torch._borrowing import borrow


@pytest.mark.gpu
def test_a_borrowed_weight_is_the_same_memory():
    x, weight = torch.randn(2, 64, 72, device="cuda", dtype=torch.float16)
    borrowed = borrow(weight)
    weight.mul_(2)
    torch.cuda.synchronize()
    torch.testing.assert_close(st.linear(x, borrowed), st.linear(x, weight))
    assert borrowed.nbytes == 0
    assert borrow(weight[:, :70]) is None
