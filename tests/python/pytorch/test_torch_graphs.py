"""Rewrites that span layers: merging, normalisation, layouts, and products with batch axes."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.profiler import ProfilerActivity, profile
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.t5.modeling_t5 import T5LayerNorm

import sateen as st
from sateen.bench._model_architectures import _BertBlock, _VisionBlock
from sateen.torch import _borrowing, _handover, _linear_layer, optimize, report, sparsify
from sateen.torch._norm_layer import NormLayer

COPIES = {"aten::copy_", "aten::cat", "aten::repeat", "aten::add", "aten::mul"}


pytestmark = pytest.mark.usefixtures("inference")


@pytest.fixture
def dtype(device):
    return torch.float16 if device == "cuda" else torch.float32


@pytest.fixture
def norms(monkeypatch):
    """What each call of the kernel does, with the GPU's rewrite on the CPU too."""
    seen, bind = [], NormLayer._bind

    def note(layer, out, *arguments):
        seen.append({"centred": layer.name == "layer_norm", "feature_major": out.stride(-1) != 1})
        return bind(layer, out, *arguments)

    monkeypatch.setattr(_handover, "_DEVICES", ("cpu", "cuda"))
    monkeypatch.setattr(NormLayer, "_bind", note)
    return seen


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


def copies(fast, *inputs):
    """Those that PyTorch makes in a call on the CPU."""
    with profile(activities=[ProfilerActivity.CPU], acc_events=True) as recorded:
        fast(*inputs)
    return [each.name for each in recorded.events() if each.name in COPIES]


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


def test_merged_weight_is_the_only_copy_and_attention_reads_slices(monkeypatch):
    packed, pack, x = [], st.pack, torch.randn(2, 5, 32)
    monkeypatch.setattr(st, "pack", lambda w: packed.append(w.shape) or pack(w))
    assert copies(checked(Layers(attention), x), x) == []
    assert packed == [(96, 32)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda m, x: (m.q(x), m.k(x).view(-1), m.v(x).cumsum(0)), "qkv"),
        (lambda m, x: (m.q(x) * 2, m.k(x), m.v(x)), "kv"),
        (lambda m, x: (m.q(x), m.k(x), m.q(x + 1)), ""),
        (lambda m, x: m.v(m.k(x) * F.silu(m.q(x))), "qk"),
        (lambda m, x: (F.gelu(m.q(x)) + x) * m.v(x), "qv"),
        (lambda m, x: (m.q(x) * (up := m.k(x).relu()), up), ""),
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
        (lambda m, x: m.v(F.silu(m.q(x)) * m.k(x)), ["2:4", "2:4", None], False),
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
def test_norm_is_one_call(kind, dtype, device, norms):
    model = Layers(lambda m, x: m.norm(m.q(x) + x), norm=kind(32))
    nn.init.normal_(model.norm.weight)
    checked(model, torch.randn(2, 5, 32, device=device, dtype=dtype))
    assert norms[0] == {"centred": kind is nn.LayerNorm, "feature_major": False}


def test_norms_that_the_kernel_lacks_stay(norms):
    def body(m, x):
        root = x.pow(2).mean(-1, keepdim=True).add(1e-6).rsqrt()
        across = x * x.pow(2).mean(1, keepdim=True).add(1e-6).rsqrt()
        return F.layer_norm(x, (5, 32)), x * root, root, across

    checked(Layers(body), torch.randn(2, 5, 32))
    assert norms == []


def test_norm_of_a_strided_input_and_of_one_token(device, dtype, norms):
    def body(m, x):
        return m.norm(x.transpose(0, 1)).view(-1), m.q(m.norm(x)[:, 0])

    x = torch.randn(2, 5, 32, device=device, dtype=dtype)
    checked(Layers(body, norm=nn.LayerNorm(32)), x)
    assert len(norms) >= 2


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
def test_attention_writes_the_layout_that_is_wanted_next(body):
    def attend(m, x):
        return body(m, F.scaled_dot_product_attention(x, x, x.flip(0)))

    x = torch.randn(2, 2, 5, 16)
    assert set(copies(checked(Layers(attend), x), x)) <= set(copies(torch.flip, x, (0,)))


@pytest.mark.parametrize(
    ("block", "pattern", "feature_major"),
    [
        (_VisionBlock, "64:2:8", [True, True, True, True]),
        (_BertBlock, "64:2:8", [True, True, True, False]),
        (_BertBlock, "2:4", [False] * 4),
    ],
)
def test_norms_write_for_their_readers(block, pattern, feature_major, device, dtype, norms):
    x = torch.randn(2, 40, 128, device=device, dtype=dtype)
    model = nn.Sequential(block(128), block(128)).to(x).eval()
    sparsify(model, pattern)
    checked(model, x)
    assert [each["feature_major"] for each in norms[:4]] == feature_major


@pytest.mark.parametrize("dense_wins", [True, False])
def test_pruned_layer_runs_dense_if_that_is_faster(dense_wins, norms, monkeypatch):
    explain = st.explain

    def estimate(operation, x, w, *rest, **keywords):
        wins = isinstance(w, st.SparseTensor) != dense_wins
        plan = explain(operation, x, w, *rest, **keywords)
        return dataclasses.replace(plan, microseconds=1 if wins else 2)

    monkeypatch.setattr(st, "explain", estimate)
    monkeypatch.setattr(_borrowing, "borrow", st.pack)
    model = Layers(lambda m, x: m.v(m.k(m.q(x).cumsum(0))))
    sparsify(model, dict.fromkeys("qkv", "16:2:8"))
    first, second, third = report(checked(model, torch.randn(2, 5, 32))).layers
    assert first.pattern == third.pattern == "16:2:8"
    expected = (None, ("faster than 16:2:8",)) if dense_wins else ("16:2:8", ())
    assert (second.pattern, second.fused) == expected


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
def test_product_copies_nothing(body, fused, device):
    def operands(rows):
        a = torch.randn(2, rows, 3, 8, device=device).transpose(1, 2)
        return a, torch.randn(3, 8, 6, device=device)

    model = Layers(lambda m, a, b: body(a, b))
    fast = checked(model, *operands(5))
    product = report(fast).layers[0]
    assert product.kernel
    assert product.fused == tuple(fused.split())
    assert device == "cuda" or copies(fast, *operands(5)) == []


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


def test_the_layer_that_merging_leaves_first_does_not_read_early(monkeypatch):
    def body(m, x):
        gate, up = m.q(x), m.k(x)
        return m.v(x.cos()), F.silu(gate) * up, m.last(x.sin())

    early = []
    monkeypatch.setattr(_handover, "_DEVICES", ("cpu", "cuda"))
    monkeypatch.setattr(_linear_layer, "borrowed", early.append)
    model = Layers(body, last=nn.Linear(32, 32))
    checked(model, torch.randn(5, 32))
    assert set(map(id, early)) == {id(model.last.weight)}
