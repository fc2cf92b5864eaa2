"""Rewrites that span layers: merging, normalisation, layouts, and products with batch axes."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.t5.modeling_t5 import T5LayerNorm

from sateen.bench._model_architectures import _BertBlock, _VisionBlock
from sateen.torch import optimize, report, sparsify

pytestmark = pytest.mark.usefixtures("inference")


@pytest.fixture
def dtype(device):
    return torch.float16 if device == "cuda" else torch.float32


class Layers(nn.Module):
    def __init__(self, body, **parts):
        super().__init__()
        self.body = body
        self.q, self.k, self.v = nn.Linear(32, 32), nn.Linear(32, 32, bias=False), nn.Linear(32, 32)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.body(self, *inputs)


def attention(m, x):
    q, k, v = (each(x).unflatten(-1, (2, 16)).transpose(1, 2) for each in (m.q, m.k, m.v))
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


def assert_agrees(fast, model, *inputs):
    # Both round each layer's result, PyTorch more than once.
    allowed = 32 * torch.finfo(inputs[0].dtype).eps
    torch.testing.assert_close(
        fast(*inputs), model(*inputs), rtol=allowed, atol=allowed, check_stride=True
    )


def checked(model, *inputs):
    fast = optimize(model.to(inputs[0]).eval(), inputs)
    assert_agrees(fast, model, *inputs)
    return fast


def merged(fast):
    return {layer.name for layer in report(fast).layers if "merged" in layer.fused}


def steps(fast):
    return [step.name for step in report(fast).steps]


def test_attention_reads_merged_layers_in_place():
    assert steps(checked(Layers(attention), torch.randn(2, 5, 32))) == ["attention"]


def test_siblings_merge_and_follow_their_weights(device, dtype):
    model, x = Layers(attention), torch.randn(2, 5, 32, device=device, dtype=dtype)
    fast = checked(model, x)
    changes = [
        lambda: model.k.weight.mul_(2),
        lambda: model.v.bias.data.add_(1),
        lambda: setattr(model.q, "weight", nn.Parameter(-model.q.weight)),
    ]
    for change in changes:
        change()
        assert_agrees(fast, model, x)
    assert_agrees(fast, model, torch.cat((x, x), 1))
    assert merged(fast) == {"q", "k", "v"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda m, x: (m.q(x), m.k(x).view(-1), m.v(x).cumsum(0)), "qkv"),
        (lambda m, x: (m.q(x) * 2, m.k(x), m.v(x)), "qkv"),
        (lambda m, x: (m.q(x), m.k(x), m.q(x + 1)), "qk"),
        (lambda m, x: m.v(m.k(x) * F.silu(m.q(x))), "qk"),
        (lambda m, x: (F.gelu(m.q(x)) + x) * m.v(x), "qv"),
        (lambda m, x: (m.q(x) * (up := m.k(x).relu()), up), "qk"),
    ],
    ids=["returned", "scaled", "shared weight", "up first", "operand", "gate used again"],
)
def test_what_merges(body, expected, device, dtype):
    x = torch.randn(2, 5, 32, device=device, dtype=dtype)
    assert merged(checked(Layers(body), x)) == set(expected)


@pytest.mark.parametrize(
    ("body", "patterns", "merges"),
    [
        (attention, ["16:2:8"] * 3, True),
        (attention, ["2:4"] * 3, True),
        (attention, ["64:2:8"] * 3, False),
        (attention, ["2:4", "16:2:8", None], False),
        (lambda m, x: m.v(F.silu(m.q(x)) * m.k(x)), ["2:4", "2:4", None], True),
    ],
)
def test_pruned_layers_merge_if_their_blocks_line_up(body, patterns, merges):
    model, x = Layers(body), torch.randn(2, 5, 32)
    fast = checked(model, x)
    sparsify(model, dict(zip("qkv", patterns, strict=True)))
    assert_agrees(fast, model, x)
    assert [layer.pattern for layer in report(fast).layers] == patterns
    assert bool(merged(fast)) == merges


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.RMSNorm, T5LayerNorm, LlamaRMSNorm])
def test_norm_is_one_call(kind, dtype, device):
    model = Layers(lambda m, x: m.norm(m.q(x) + x), norm=kind(32))
    nn.init.normal_(model.norm.weight)
    assert len(steps(checked(model, torch.randn(2, 5, 32, device=device, dtype=dtype)))) == 1


def test_norms_over_other_axes_and_with_their_statistics_read():
    def body(m, x):
        root = x.pow(2).mean(-1, keepdim=True).add(1e-6).rsqrt()
        across = x * x.pow(2).mean(1, keepdim=True).add(1e-6).rsqrt()
        return F.layer_norm(x, (5, 32)), x * root, root, across

    checked(Layers(body), torch.randn(2, 5, 32))


def test_norm_of_a_strided_input_and_of_one_token(device, dtype):
    def body(m, x):
        return m.norm(x.transpose(0, 1)).view(-1), m.q(m.norm(x)[:, 0])

    x = torch.randn(2, 5, 32, device=device, dtype=dtype)
    checked(Layers(body, norm=nn.LayerNorm(32)), x)


def test_one_token_of_a_norm_has_its_strides_for_whatever_reads_them(device, dtype):
    def body(m, x):
        return m.norm(x)[:, 0].as_strided((2, 32), (32, 1)) + 1, m.norm(x + 1)[:, 1]

    checked(Layers(body, norm=nn.LayerNorm(32)), torch.randn(2, 4, 32, device=device, dtype=dtype))


@pytest.mark.parametrize(
    "body",
    [
        lambda m, y: m.q(y.transpose(1, 2).reshape(2, 5, 32)),
        lambda m, y: m.q(y.permute(2, 0, 1, 3).contiguous().view(10, 32)),
    ],
    ids=["token-major", "sequence first"],
)
def test_attention_is_read_in_any_layout(body):
    def attend(m, x):
        return body(m, F.scaled_dot_product_attention(x, x, x.flip(0)))

    x = torch.randn(2, 2, 5, 16)
    checked(Layers(attend), x)


@pytest.mark.parametrize(
    ("block", "pattern"), [(_VisionBlock, "64:2:8"), (_BertBlock, "64:2:8"), (_BertBlock, "2:4")]
)
def test_norms_write_for_pruned_readers(block, pattern, device, dtype):
    x = torch.randn(2, 40, 128, device=device, dtype=dtype)
    model = nn.Sequential(block(128), block(128)).to(x).eval()
    sparsify(model, pattern)
    for layer in report(checked(model, x)).layers:
        assert layer.pattern == pattern or f"faster than {pattern}" in layer.fused


# For a of [2, 3, 5, 8], whose middle axes are swapped in memory, and b of [3, 8, 6].
PRODUCTS = {
    "broadcast": (lambda a, b: (a @ b).relu(), "relu"),
    "scores": (lambda a, b: a @ a.mT / 3 + a[..., :1], "div add"),
    "repeat": (lambda a, b: a @ b[:1].repeat(2, 3, 1, 1), ""),
    "repeat, transposed": (lambda a, b: a @ b.mT.repeat(2, 1, 1, 1).mT, ""),
    "repeated matrix": (lambda a, b: (a @ b[0].repeat(2, 3, 1, 1)).tanh(), "tanh"),
    "expanded copy": (lambda a, b: torch.bmm(a[0], b[:1].expand(3, 8, 6).contiguous()), ""),
    "copied matrix": (lambda a, b: a @ b[0, :, :4].contiguous(), ""),
    "einsum": (lambda a, b: torch.einsum("bhik,bhjk->bhij", a, a) * 2, "mul"),
    "einsum with a matrix": (lambda a, b: torch.einsum("bhik,kj->bhij", a, b[0]).abs(), "abs"),
    "baddbmm": (lambda a, b: torch.baddbmm(b[:, :1], a[0], b, beta=2, alpha=3), "mul add"),
    "beta of 0": (lambda a, b: torch.baddbmm(b[:, :1].log(), a[0], b, beta=0), ""),
    "addmm": (lambda a, b: torch.addmm(b[1, :5], a[0, 0], b[0]).relu(), "add relu"),
    "addmm with beta": (lambda a, b: torch.addmm(b[1, 0], a[0, 0], b[0], beta=0.5), "add"),
    "rows flattened": (lambda a, b: torch.bmm(a[0], b).relu().view(-1, 6), "relu"),
}


@pytest.mark.parametrize(("body", "fused"), PRODUCTS.values(), ids=PRODUCTS)
def test_product(body, fused, device):
    def operands(rows):
        a = torch.randn(2, rows, 3, 8, device=device).transpose(1, 2)
        return a, torch.randn(3, 8, 6, device=device)

    model = Layers(lambda m, a, b: body(a, b))
    fast = checked(model, *operands(5))
    product = report(fast).layers[0]
    assert product.kernel
    assert product.fused == tuple(fused.split())


def test_batched_products_of_varying_sizes(device):
    def body(m, a, b):
        scores = torch.einsum("bhik,bhjk->bhij", a, a).softmax(-1)
        return (scores @ a @ b.repeat(a.shape[0], 1, 1, 1)).view(-1, 3, a.shape[2], 6).relu()

    model, b = Layers(body).to(device).eval(), torch.randn(3, 8, 6, device=device)
    inputs = [torch.randn(n, 3, m, 8, device=device) for n, m in ((2, 5), (4, 7), (5, 9))]
    fast = optimize(model, (inputs[0], b))
    for a in inputs:
        assert_agrees(fast, model, a, b)
    assert all(layer.kernel for layer in report(fast).layers[:3])
