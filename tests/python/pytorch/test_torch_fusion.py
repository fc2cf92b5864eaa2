"""What the graph rewrite fuses, and that it never changes an answer."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sateen.torch import optimize, report


class Block(nn.Module):
    """`body(self, x, r)` for x [2, 5, 16] and r [2, 5, 24]."""

    def __init__(self, body):
        super().__init__()
        self.body = body
        self.fc = nn.Linear(16, 24)
        self.other = nn.Linear(16, 24, bias=False)
        self.dropout = nn.Dropout(0.5)
        self.scale = nn.Parameter(torch.randn(24))
        self.matrix = nn.Parameter(torch.randn(16, 24) / 4)

    def forward(self, x, r):
        return self.body(self, x, r)


def run(body, device, dtype=torch.float32, **tolerance):
    """Checks the optimised block against PyTorch, and returns its report by layer name."""
    torch.manual_seed(0)
    model = Block(body).to(device, dtype).eval().requires_grad_(False)
    inputs = tuple(torch.randn(2, 5, n).to(device, dtype) for n in (16, 24))
    fast = optimize(model, inputs)
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    with torch.no_grad():
        results = (fast(*ours), ours), (model(*theirs), theirs)
    torch.testing.assert_close(*results, check_stride=True, equal_nan=True, **tolerance)
    return {layer.name: layer for layer in report(fast).layers}


def gelu_new(y):
    return 0.5 * y * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y.pow(3.0))))


def in_place(m, x, r):
    y = m.fc(x)
    y += r
    return y.relu_()


def returned_too(m, x, r):
    y = m.fc(x).tanh()
    return y, y + r


def mutated_through_a_view(m, x, r):
    y = m.fc(x)
    y[:, 0] = 0
    return y + r


def operand_mutated_later(m, x, r):
    y = m.fc(x) + r
    r.mul_(2)
    return y


def input_mutated_in_between(m, x, r):
    y = m.fc(x)
    x.zero_()
    return y.relu()


FUSIONS = {
    "gelu and gate": (lambda m, x, r: F.gelu(m.fc(x)) * r, "gelu mul"),
    "tanh gelu": (lambda m, x, r: F.gelu(m.fc(x), approximate="tanh"), "gelu"),
    "written-out gelu": (lambda m, x, r: gelu_new(m.fc(x)), "mul pow mul add mul tanh add mul"),
    "residual": (lambda m, x, r: r + m.dropout(m.fc(x)) * m.scale, "mul add"),
    "reversed arithmetic": (lambda m, x, r: r / (2 - m.fc(x).sigmoid()), "sigmoid rsub div"),
    "alpha": (lambda m, x, r: torch.sub(r, torch.add(m.fc(x), r, alpha=2), alpha=3), "add sub"),
    "column": (lambda m, x, r: r[..., :1] - m.fc(x), "sub"),
    "clamps": (lambda m, x, r: F.relu6(m.fc(x).clamp(max=r)), "clamp hardtanh"),
    "where": (lambda m, x, r: torch.where((y := m.fc(x)) > 0, y, r), "gt where"),
    "mask": (lambda m, x, r: m.fc(x).masked_fill(r > 0, -math.inf), "masked_fill"),
    "NaN": (lambda m, x, r: F.leaky_relu(m.fc(x).sqrt()), "sqrt leaky_relu"),
    "view inside": (lambda m, x, r: m.fc(x).relu().view(10, 24) + r.view(10, 24), "relu add"),
    "permuted result": (
        lambda m, x, r: r.transpose(0, 1).contiguous().transpose(0, 1) + m.fc(x),
        "add",
    ),
    "in place": (in_place, "add relu"),
    "operand mutated later": (operand_mutated_later, "add"),
    "input mutated in between": (input_mutated_in_between, "relu"),
    # In the rest, something must stay outside the kernel.
    "returned too": (returned_too, "tanh"),
    "reduced too": (lambda m, x, r: (y := m.fc(x)) - y.mean(-1, keepdim=True), ""),
    "mutated through a view": (mutated_through_a_view, ""),
    "last axis split": (lambda m, x, r: m.fc(x).view(2, 5, 4, 6) * m.scale[:6], ""),
    "result grows": (lambda m, x, r: m.fc(x[:1]) + r, ""),
    "operands of two shapes": (
        lambda m, x, r: (m.fc(x) + r[0]).view(5, 2, 24) * r[:, 0],
        "add",
    ),
    "floor division": (lambda m, x, r: torch.div(m.fc(x), 0.5, rounding_mode="floor"), ""),
    "integer operand": (lambda m, x, r: m.fc(x) + r.long(), ""),
    "boolean result": (lambda m, x, r: m.fc(x).relu() > r, "relu"),
    "cast to float64": (lambda m, x, r: m.fc(x).exp().double().float(), "exp"),
}


@pytest.mark.parametrize(("body", "fused"), FUSIONS.values(), ids=FUSIONS)
def test_fusion(body, fused, device):
    assert run(body, device)["fc"].fused == ("bias", *fused.split())


def test_cast_that_rounds_ends_the_fusion(device):
    def body(m, x, r):
        return m.fc(x).bfloat16().float() + r

    assert run(body, device, atol=2e-2, rtol=0)["fc"].fused == ("bias", "to bfloat16")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_cast_to_float32(dtype, device):
    def body(m, x, r):
        return m.fc(x).float() + r

    layers = run(body, device, dtype, atol=4 * torch.finfo(dtype).eps, rtol=0)
    assert layers["fc"].fused == ("bias", "to float32", "add")


def test_gated_pair(device):
    layers = run(lambda m, x, r: F.silu(m.fc(x)) * m.other(x), device)
    assert layers["fc"].fused == ("bias", "silu", "mul", "merged")
    assert layers["other"].fused == ("merged",)


def test_addmm_with_a_transposed_weight(device):
    def body(m, x, r):
        return torch.addmm(m.scale, x.view(-1, 16), m.matrix).view(2, 5, 24) + r

    assert run(body, device)["matrix"].fused == ("bias", "add")


def test_strided_input(device):
    assert run(lambda m, x, r: m.fc(x.transpose(0, 1)).relu(), device)["fc"].fused[-1] == "relu"


def test_computed_weight(device):
    layers = run(lambda m, x, r: F.linear(x, m.fc.weight * 2).relu(), device)
    assert layers["fc"].fused == ("relu",)


@pytest.mark.parametrize(
    ("body", "dtype", "reason"),
    [
        (lambda m, x, r: m.fc(x), torch.float64, "float64"),
        (lambda m, x, r: torch.baddbmm(r[:, :1], x.mT, r), torch.float64, "float64"),
        (lambda m, x, r: F.scaled_dot_product_attention(x, x, r), torch.float64, "attention"),
    ],
)
def test_what_stays_with_pytorch_has_a_reason(body, dtype, reason, device):
    first, *others = run(body, device, dtype).values()
    assert first.kernel is None
    assert reason in first.reason
    assert all(reason in layer.reason or "unused" in layer.reason for layer in others)


def negated(tensor):
    """A view whose negation PyTorch has put off."""
    return torch.complex(tensor, tensor).conj().imag


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x, r: m.fc(torch.fft.fft(x).conj().imag),
        lambda m, x, r: F.linear(x, negated(m.fc.weight), negated(m.scale)) * negated(r),
        lambda m, x, r: torch.bmm(x, negated(m.matrix).expand(2, 16, 24)),
        lambda m, x, r: negated(x[:1]).repeat(2, 1, 1).mT @ negated(r),
        lambda m, x, r: F.conv1d(negated(x.mT), negated(m.fc.weight[..., None])),
    ],
)
def test_lazily_negated_operands(body, device):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        layers = run(body, device, rtol=1e-4, atol=1e-4)
    assert any(layer.kernel for layer in layers.values())


@pytest.mark.parametrize("axes", [16, 17])
@pytest.mark.parametrize("batched", [False, True])
def test_too_many_axes_are_left_to_pytorch(axes, batched, device):
    def body(m, x, r):
        x, r = (each.view(*[1] * (axes - 3), *each.shape) for each in (x, r))
        return (x.mT @ r if batched else m.fc(x) + r).relu()

    layer = next(iter(run(body, device).values()))
    too_many = "its result has 17 axes, and Sateen takes at most 16"
    assert layer.reason == (too_many if axes == 17 else None)
