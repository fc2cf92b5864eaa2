"""On a GPU, the products that read the norm of a token or two compute it themselves."""

import pytest
import torch
from torch import nn

from sateen.torch import build, optimize, quantize

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("inference")]

WIDTH = 1096


class RoundingNorm(nn.RMSNorm):
    """As Llama's is written."""

    def forward(self, x):
        wide = x.float()
        scaled = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)
        return self.weight * scaled.to(x.dtype)


class Gated(nn.Module):
    def __init__(self, norm, keeps_norm=False):
        super().__init__()
        self.norm, self.keeps_norm = norm(WIDTH), keeps_norm
        self.gate, self.up = nn.Linear(WIDTH, 512), nn.Linear(WIDTH, 512)
        for parameter in self.norm.parameters():
            nn.init.normal_(parameter)

    def forward(self, x):
        normed = self.norm(x * 3 + 1)
        y = nn.functional.silu(self.gate(normed)) * self.up(normed)
        return y + normed[..., :512] if self.keeps_norm else y


def assert_near(result, expected):
    assert (result - expected).float().norm() < 0.015 * expected.float().norm()


@pytest.mark.parametrize(
    ("norm", "dtype", "format", "tokens", "keeps_norm", "absorbed"),
    [
        (RoundingNorm, torch.bfloat16, None, 1, False, True),
        (nn.LayerNorm, torch.float16, None, 2, False, True),
        (nn.RMSNorm, torch.bfloat16, "int4", 1, False, True),
        (nn.RMSNorm, torch.bfloat16, None, 3, False, False),
        (nn.RMSNorm, torch.bfloat16, None, 1, True, False),
    ],
)
def test_an_engine(norm, dtype, format, tokens, keeps_norm, absorbed):
    model = Gated(norm, keeps_norm).to("cuda", dtype)
    if format:
        quantize(model, {"gate": format, "up": format})
    x = torch.randn(tokens, 1, WIDTH, device="cuda", dtype=dtype)
    engine = build(model, (x,))
    assert_near(engine(x), model(x))
    assert any(step.operation.endswith("norm") for step in engine.report(x).steps) != absorbed


def test_a_changed_gain_is_picked_up():
    model = Gated(nn.RMSNorm).to("cuda", torch.bfloat16).eval()
    x = torch.randn(1, WIDTH, device="cuda", dtype=torch.bfloat16)
    fast = optimize(model, (x,))
    for _ in range(3):
        assert_near(fast(x), model(x))
        model.norm.weight.data.neg_()
