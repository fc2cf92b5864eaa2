"""scaled_dot_product_attention in optimised models."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from reference import FLOATS, type_name
from sateen.torch import optimize, report

pytestmark = pytest.mark.usefixtures("inference")

attend = F.scaled_dot_product_attention


class Function(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.eval()

    def forward(self, *inputs):
        return self.body(*inputs)


@pytest.fixture
def dtype(device):
    return torch.float16 if device == "cuda" else torch.float32


def factors(dtype, device, queries=20, keys=20):
    q = torch.randn(2, queries, 4, 64).to(device, dtype).transpose(1, 2)
    return q, *(torch.randn(2, 4, keys, 64).to(q) for _ in range(2))


def assert_agrees(fast, model, *inputs):
    """The values are float64's, since PyTorch's GPU kernels differ on rows that see no key."""
    result, eager = fast(*inputs), model(*inputs)
    wide = (each.cpu().double() if each.is_floating_point() else each.cpu() for each in inputs)
    allowed = max(4 * torch.finfo(eager.dtype).eps, 2e-5)
    assert_close(result.cpu().double(), model(*wide), rtol=allowed, atol=allowed, equal_nan=True)
    assert (result.dtype, result.stride()) == (eager.dtype, eager.stride())


def checked(body, *inputs):
    model = Function(body)
    fast = optimize(model, inputs)
    assert_agrees(fast, model, *inputs)
    return report(fast)


def ours(described):
    return [step.fused for step in described.steps if step.name == "attention" and step.kernel]


def test_every_type_takes_every_kind_of_mask(device):
    for dtype in FLOATS if device == "cpu" else FLOATS[2:]:
        shown = torch.rand(2, 1, 20, 20, device=device) < 0.7
        shown[1, :, 3] = False
        added = torch.randn(20, 20).to(device, dtype).where(shown[0, 0], -math.inf)
        for mask in (shown, added):
            described = checked(lambda *given: attend(*given), *factors(dtype, device), mask)
            assert ours(described) == [()], type_name(dtype)


FORMS = {
    "scale": lambda q, k, v: attend(q, k, v, scale=0.3),
    "grouped": lambda q, k, v: attend(q, k[:, :2], v[:, :2], enable_gqa=True),
    "one key head": lambda q, k, v: attend(q, k[:, :1], v[:, :1]),
    "shared keys": lambda q, k, v: attend(q, k[0], v[0]),
    "three axes": lambda q, k, v: attend(q[0], k[0], v[0]),
    "five axes": lambda *qkv: attend(*(each.unflatten(1, (2, 2)) for each in qkv)),
    "narrow values": lambda q, k, v: attend(q, k, v[..., :32]),
    "keywords": lambda q, k, v: attend(query=q, value=v, key=k, attn_mask=None, dropout_p=0.0),
    "copies": lambda *qkv: attend(*(each.contiguous() for each in qkv)),
    "transposed": lambda *qkv: attend(*(each.flip(0) for each in qkv)).transpose(1, 2),
    "summed along": lambda q, k, v: attend(k, q, v).transpose(1, 2).sum(0),
}


@pytest.mark.parametrize("body", FORMS.values(), ids=FORMS)
def test_form(body, device, dtype):
    described = checked(body, *factors(dtype, device))
    assert ours(described) == [()]
    assert described.layers == ()


def test_the_causal_diagonal_starts_at_the_first_key_for_any_lengths(device, dtype):
    model = Function(lambda *qkv: attend(*qkv, is_causal=True))
    fast = optimize(model, factors(dtype, device))
    for queries, keys in [(20, 20), (7, 30), (30, 7), (9, 9), (5, 12), (12, 5)]:
        assert_agrees(fast, model, *factors(dtype, device, queries, keys))
        assert ours(report(fast)) == [()]


def test_whatever_reads_strides_sees_those_of_pytorch(device, dtype):
    def body(q, k, v):
        return attend(k, q, v).transpose(1, 2).as_strided((40, 64), (128, 1)) * 2

    model, inputs = Function(body), factors(dtype, device)
    assert_close(optimize(model, inputs)(*inputs), model(*inputs), rtol=1e-2, atol=1e-2)


def test_values_that_are_not_finite():
    q, k, v = factors(torch.float32, "cpu")
    k[..., 0] = k[..., 0].abs()
    q[0, 1, 2, 3], q[1, 0, 5, 0] = math.nan, -math.inf
    assert ours(checked(lambda *qkv: attend(*qkv), q, k, v)) == [()]


def test_autocast_chooses_the_type(device):
    model, inputs = Function(lambda *qkv: attend(*qkv)), factors(torch.float32, device)
    with torch.autocast(device, torch.float16):
        fast = optimize(model, inputs)
        assert_close(fast(*inputs), model(*inputs), rtol=4e-3, atol=4e-3)
    assert ours(report(fast)) == [()]


def test_multihead_attention_is_taken(device, dtype):
    layer = nn.MultiheadAttention(128, 2).to(device, dtype).eval()
    model = Function(lambda x: layer(x, x, x, need_weights=False)[0])
    x = torch.randn(20, 3, 128).to(device, dtype)
    fast, allowed = optimize(model, (x,)), 16 * torch.finfo(dtype).eps
    assert_close(fast(x), model(x), rtol=allowed, atol=allowed)
    assert ours(report(fast)) == [()]


def test_what_stays_with_pytorch_has_a_reason():
    (layer,) = checked(lambda x: attend(x, x, x), torch.randn(1, 2, 5, 8).double()).layers
    assert (layer.kernel, layer.reason) == (None, "Sateen lacks the type float64, in attention")


def test_a_large_head_is_written_out():
    assert ours(checked(lambda x: attend(x, x, x), torch.randn(1, 2, 5, 264))) == []


@pytest.mark.parametrize("lengths", [(200, 131), (0, 17)])
def test_padding_is_never_read(lengths, device, dtype):
    q, k, v = factors(dtype, device, 20, 200)
    mask = torch.arange(200, device=device) < torch.tensor(lengths, device=device).view(2, 1, 1, 1)
    mask[..., 3] = False
    model = Function(lambda *given: attend(*given))
    fast = optimize(model, (q, k, v, mask))
    assert_agrees(fast, model, q, k, v, mask)
    expected = fast(q, k, v, mask)
    v[1, :, lengths[1] :] = math.nan
    assert torch.equal(fast(q, k, v, mask), expected)


def test_dropout_stays_with_pytorch():
    inputs = factors(torch.float32, "cpu")
    fast = optimize(Function(lambda *qkv: attend(*qkv, dropout_p=0.5)), inputs)
    assert not torch.equal(fast(*inputs), fast(*inputs))
    assert ours(report(fast)) == []


def test_a_graph_that_needs_gradients_still_has_them():
    def body(q, k, v, gain):
        return attend(q, k[:, :2], v[:, :2], enable_gqa=True) * attend(q * gain, k, v)

    inputs = (*factors(torch.float32, "cpu"), torch.tensor(0.5, requires_grad=True))
    torch.compiler.reset()
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients"):
        results = torch.compile(body, backend="sateen")(*inputs), body(*inputs)
    assert_close(*results)
    gradients = (torch.autograd.grad(each, inputs[3], torch.ones_like(each)) for each in results)
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_the_report_names_and_times_the_steps():
    model = Function(lambda q, k, v: attend(model.norm(q), k, v, is_causal=True))
    model.norm, inputs = nn.LayerNorm(64).eval(), factors(torch.float32, "cpu")
    described = report(optimize(model, inputs), timed_on=inputs)
    assert [step.name for step in described.steps] == ["norm", "attention", "copy"]
    assert all(step.microseconds > 0 and step.config in str(described) for step in described.steps)
    assert "3 of 3 steps between layers run in Sateen" in str(described)


@pytest.mark.gpu
def test_a_replay_reads_the_new_mask():
    model, inputs = Function(lambda *given: attend(*given)), factors(torch.bfloat16, "cuda")
    masks = torch.rand(6, 2, 1, 20, 20, device="cuda") < 0.7
    fast = optimize(model, (*inputs, masks[0].clone()))
    for mask in masks:
        assert_agrees(fast, model, *inputs, mask.clone())
    assert report(fast).replays == 1
