"""Reordering an MLP's hidden channels before pruning: what it gains, and when it must not."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from sateen.torch import sparsify
from sateen.torch._pruning.permutation import hidden_orders, reorder

pytestmark = pytest.mark.usefixtures("inference")


class Mlp(nn.Module):
    """Channels that matter lie side by side, where a pattern cannot keep them all."""

    def __init__(self, body=lambda m, x: m.down(functional.gelu(m.up(x)))):
        super().__init__()
        self.up, self.gate, self.down = nn.Linear(16, 64), nn.Linear(16, 64), nn.Linear(64, 16)
        self.scale, self.body = torch.rand(64), body
        self.down.weight.data[:, :16] *= 10

    def forward(self, x):
        self.gate(x)  # an unused weight would keep the order
        return self.body(self, x)


def orders(model, x):
    return hidden_orders(model, dict.fromkeys((model.up, model.gate, model.down), "16:2:8"), [x])


@pytest.mark.parametrize("pattern", ["2:4", "16:2:8"])
def test_it_lowers_the_error(device, pattern):
    dense, x = Mlp().to(device), torch.randn(500, 16, device=device)
    errors = []
    for permute in (False, True):
        model = copy.deepcopy(dense)
        layers = {"up": pattern, "down": pattern}
        errors.append(sparsify(model, layers, calibration=[x], permute=permute).layers[1].error)
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: m.down(functional.dropout(m.up(x).relu_(), training=False) * 2),
        lambda m, x: m.down((functional.silu(m.gate(x)) * m.up(x)).double().float().view(-1, 64)),
        lambda m, x: m.down(m.up(x) * x[..., :1]) + m.down(m.gate(x) + m.up(x)),
    ],
)
def test_the_function_stays_the_same(body):
    model, x = Mlp(body), torch.randn(4, 9, 16)
    expected, before = model(x), model.down.weight.clone()
    ((hidden, order),) = orders(model, x).items()
    reorder(hidden, order)
    assert not torch.equal(model.down.weight, before)
    assert_close(model(x), expected)


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: m.down(m.up(x) * m.scale),
        lambda m, x: m.down(m.up(x).cumsum(-1)),
        lambda m, x: m.down(m.up(x).mT),
        lambda m, x: (m.down(h := m.up(x)), h),
        lambda m, x: m.down(h := m.up(x)) + h[..., :16],
        lambda m, x: m.down(m.up(x)) + m.down(x.repeat(1, 4)),
        lambda m, x: m.down(m.up(x)) + m.down(m.gate(x)),
        lambda m, x: m.down(m.up(x)) @ m.down.weight,
        lambda m, x: m.down(m.up(x)) + m.up.bias[0],
        lambda m, x: m.down(h := m.up(x)) + float(h.detach().numpy()[0, 0]),
    ],
)
def test_channels_that_anything_else_sees_keep_their_order(body):
    assert not orders(Mlp(body), torch.randn(64, 16))


def test_a_reader_on_a_path_not_taken_keeps_the_order():
    model, x = Mlp(lambda m, x: (m.down if len(x) > 1 else m.other)(m.up(x))), torch.randn(9, 16)
    assert orders(model, x)
    model.other = nn.Linear(64, 3)
    assert not orders(model, x)


def test_a_layer_that_is_left_alone_is_not_reordered():
    model = Mlp()
    before = model.up.weight.clone()
    sparsify(model, {"down": "2:4"}, calibration=[torch.randn(100, 16)])
    assert torch.equal(model.up.weight, before)


def test_a_failure_restores_the_order():
    def fail(*_):
        raise KeyboardInterrupt

    model = Mlp()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(KeyboardInterrupt):
        sparsify(
            model, {"*": "2:4", "down": "2:4"}, calibration=[torch.randn(99, 16)], progress=fail
        )
    assert_close(model.state_dict(), before, rtol=0, atol=0)
