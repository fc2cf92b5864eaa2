"""One engine serves all sizes within the declared bounds, and refuses the others."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from sateen.torch import build
from torch_engines import Model, assert_agrees, checked


def shapes(*each):
    """`Model` takes its inputs as one tuple."""
    return (each,)


def test_sizes_from_one_up_with_an_example_of_one(device):
    def forward(self, x):
        batch, tokens, _ = x.shape
        y = self.fc(x + self.places[:tokens]).view(batch, tokens, 2, 4).transpose(1, 2)
        y = F.scaled_dot_product_attention(y, y, y, is_causal=True)
        return y.transpose(1, 2).reshape(batch * tokens, 8), y[:, :, -1] / math.sqrt(4) / tokens

    model = Model(forward, fc=nn.Linear(8, 8), places=torch.randn(16, 8)).to(device)
    dynamic = shapes({0: Dim("batch", min=1), 1: Dim("tokens", max=16)})
    engine = checked(model, torch.randn(1, 5, 8, device=device), dynamic_shapes=dynamic)
    assert engine.sizes == {"batch": (1, None), "tokens": (1, 16)}
    assert engine.inputs[0].shape == ("batch", "tokens", 8)
    assert engine.inputs[0].example == (1, 5, 8)
    for batch, tokens in (1, 1), (3, 16):
        assert_agrees(engine, model, torch.randn(batch, tokens, 8, device=device))
    with pytest.raises(ValueError, match="tokens"):
        engine(torch.randn(1, 17, 8, device=device))


def test_derived_sizes_and_arithmetic():
    def forward(_, x, y):
        n = x.shape[0]
        padded = F.pad(x, (0, -n % 4))
        counts = torch.arange(n) * (n // 2) + torch.sym_max(n, 5) + math.ceil(n / 3)
        return y[1::2] + x, padded, counts, x * n**-0.5, x.new_ones(torch.sym_int(n * 0.7))

    n = Dim("n", min=3, max=100)
    model = Model(forward)
    dynamic = shapes({0: n}, {0: 2 * n + 1})
    engine = checked(model, torch.randn(6), torch.randn(13), dynamic_shapes=dynamic)
    assert engine.sizes == {"n": (3, 100)}
    for size in 3, 10, 99:
        assert_agrees(engine, model, torch.randn(size), torch.randn(2 * size + 1))
    with pytest.raises(ValueError, match="x_1"):
        engine(torch.randn(6), torch.randn(15))


def test_maps_of_any_size_down_to_one_pixel():
    layers = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    model = nn.Sequential(*layers, nn.Upsample(scale_factor=2), nn.Flatten()).eval()
    dynamic = ({2: Dim.DYNAMIC, 3: Dim.AUTO},)
    engine = checked(model, torch.randn(1, 3, 16, 20), dynamic_shapes=dynamic)
    assert engine.inputs[0].shape == (1, 3, "input_2", "input_3")
    for size in (4, 3), (9, 31):
        assert_agrees(engine, model, torch.randn(1, 3, *size))


@pytest.mark.parametrize("dim", [Dim("n"), Dim.AUTO], ids=["named", "auto"])
def test_a_branch_on_a_size_refuses_the_other_side(dim):
    model = Model(lambda _, x: x + 1 if (x.shape[0] - 1) % 3 else x - 1)
    engine = checked(model, torch.randn(6), dynamic_shapes=shapes({0: dim}))
    assert_agrees(engine, model, torch.randn(8))
    with pytest.raises(ValueError, match="traced for"):
        engine(torch.randn(7))


def test_a_size_that_the_model_fixes_is_refused():
    with pytest.raises(ValueError, match="features"):
        build(nn.Linear(4, 2), torch.randn(3, 4), dynamic_shapes=({1: Dim("features")},))
