"""What `optimize` leaves to PyTorch on a card that it has no good kernel for."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from sateen.torch._optimize.refusals import refusal


def call_on_a_gpu(operator, dtype):
    graph = torch.fx.Graph()
    x = graph.placeholder("x")
    node = graph.call_function(operator, (x, x))
    with FakeTensorMode():
        for each in (x, node):
            each.meta["val"] = torch.empty(8, 8, dtype=dtype, device="cuda")
    return node


@pytest.mark.parametrize(
    ("capability", "operator", "dtype", "refused"),
    [
        ((7, 5), torch.ops.aten.mm.default, torch.float16, True),
        ((7, 5), torch.ops.aten.mm.default, torch.float32, False),
        ((7, 5), torch.ops.aten.mul.Tensor, torch.float16, False),
        ((8, 0), torch.ops.aten.mm.default, torch.float16, False),
    ],
)
def test_float16_keeps_its_tensor_cores(capability, operator, dtype, refused, monkeypatch):
    node = call_on_a_gpu(operator, dtype)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    reason = refusal(node, ())
    assert "before Ampere" in reason if refused else reason is None
