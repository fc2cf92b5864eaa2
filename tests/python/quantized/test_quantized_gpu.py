"""Every GPU candidate of each kind of weight, and engines that round their own tokens."""

import pytest
import torch
from torch import nn

import sateen as st
from candidates import share
from quantized_cases import quantized_product, to_bytes
from reference import assert_equal, assert_within
from sateen.torch import build, quantize

pytestmark = pytest.mark.gpu

SHARDS = 2


def full_range(format, n, k, pattern):
    largest = {"int8": 128, "int4": 8, "fp8": 448}[format]
    values = ((torch.rand(n, k) * 2 - 1) * largest).floor()
    values[3] = 0
    if pattern:
        values = st.sparse.prune(values, pattern, torch.rand(n, k)).to_dense()
    return to_bytes(values, format).cuda()


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize(
    ("format", "activations", "pattern", "group_size", "dtype"),
    [
        ("fp8", True, None, None, torch.bfloat16),
        ("fp8", True, "2:4", None, torch.float16),
        ("int8", True, None, None, torch.float32),
        ("int8", True, "2:4", 256, torch.bfloat16),
        ("int4", False, None, 128, torch.float16),
        ("int4", True, "2:4", 32, torch.bfloat16),
        ("int8", False, None, None, torch.bfloat16),
        ("fp8", False, None, 16, torch.bfloat16),
    ],
)
def test_every_candidate_with_long_rows(format, activations, pattern, group_size, dtype, shard):
    m, n, k = 300, 333, 8200
    q = st.QuantizedTensor.from_parts(
        format,
        (n, k),
        full_range(format, n, k, pattern),
        torch.randn(n, -(-k // (group_size or k))) * 1e-4,
        group_size=group_size,
        pattern=pattern,
        activations=activations,
    )
    x = (torch.randn(m, k) * torch.logspace(-2, 2, m)[:, None]).to("cuda", dtype)
    x[7] = 0
    expected = quantized_product(x, q, device="cuda")
    for config in share(st.explain(st.linear, x, q).candidates, shard, SHARDS):
        y = st.linear(x, q, config=config)
        assert_within(y, expected, config)
        assert not y[7].any()
        assert not y[:, 3].any()


def test_fp8_sums_of_one_sign_lose_nothing_to_their_length():
    x, w = torch.rand(2, 64, 32768, device="cuda", dtype=torch.bfloat16)
    q = st.quantize(w, "fp8", activations=True)
    exact = quantized_product(x, q).value
    y = st.linear(x, q, out_dtype=torch.float32)
    torch.testing.assert_close(y.cpu().double(), exact, rtol=2.0**-8, atol=0)


class Block(nn.Module):
    """With `after`, the norm's result is also the residual, as in BERT."""

    def __init__(self, after):
        super().__init__()
        self.norm, self.after = nn.LayerNorm(256), after
        self.up, self.down = nn.Linear(256, 640), nn.Linear(640, 256)

    def forward(self, x):
        normed = self.norm(x)
        return self.down(nn.functional.gelu(self.up(normed))) + (normed if self.after else x)


def rounded_steps(engine, x):
    return [step.operation for step in engine.report(x).steps if "quantize" in step.fused]


needs_hopper = pytest.mark.skipif(
    torch.cuda.is_available() and torch.cuda.get_device_capability()[0] != 9,
    reason="only Hopper multiplies 8-bit tokens",
)


@needs_hopper
@pytest.mark.usefixtures("inference")
@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("format", ["fp8", "int8"])
@pytest.mark.parametrize("tokens", [5, 400])
def test_an_engine_rounds_tokens_where_it_makes_them(format, after, tokens):
    model = Block(after).to("cuda", torch.bfloat16)
    x = torch.randn(3, tokens, 256, device="cuda", dtype=torch.bfloat16)
    dense = model(x).float()
    quantize(model, {"up": format, "down": format}, activations=True)
    engine = build(model, (x,))
    assert len(rounded_steps(engine, x)) == (2 if (format, tokens) == ("fp8", 400) else 1)
    assert (engine(x) - dense).norm() < 1.1 * (model(x) - dense).norm()

    spoilt = x.clone()
    spoilt[1, 2, 17] = torch.nan
    y = engine(spoilt)
    assert y[1, 2].isnan().all()
    y[1, 2] = engine(x)[1, 2]
    assert_equal(y, engine(x))


class Attending(nn.Module):
    def __init__(self, heads, key_heads, size, causal):
        super().__init__()
        self.counts, self.size, self.causal = (heads, key_heads, key_heads), size, causal
        self.qkv, self.out = nn.Linear(64, sum(self.counts) * size), nn.Linear(heads * size, 96)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (-1, self.size)).transpose(1, 2).split(self.counts, 1)
        y = nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=self.causal, enable_gqa=True
        )
        return self.out(y.transpose(1, 2).flatten(2))


@needs_hopper
@pytest.mark.usefixtures("inference")
@pytest.mark.parametrize(
    ("batch", "tokens", "heads", "key_heads", "size", "causal", "rounds"),
    [
        (70, 197, 6, 6, 64, False, True),
        (3, 531, 6, 2, 64, True, True),
        (1, 1100, 3, 3, 128, True, True),
        (9, 130, 2, 2, 192, False, True),
        (9, 130, 3, 3, 64, False, False),
        (9, 130, 4, 4, 32, False, False),
    ],
)
def test_attention_rounds_its_result(batch, tokens, heads, key_heads, size, causal, rounds):
    model = Attending(heads, key_heads, size, causal).to("cuda", torch.bfloat16)
    model.qkv.weight[-size:] *= 30  # so that blocks differ in their scales
    x = torch.randn(batch, tokens, 64, device="cuda", dtype=torch.bfloat16)
    dense = model(x).float()
    quantize(model, {"out": "fp8"}, activations=True)
    engine = build(model, (x,))
    assert rounded_steps(engine, x) == ["attention"] * rounds
    error, allowed = ((y - dense).norm(dim=-1) for y in (engine(x), model(x)))
    assert error.mean() < 1.1 * allowed.mean()
    assert (error < 0.15 * dense.norm(dim=-1)).all()


@needs_hopper
@pytest.mark.usefixtures("inference")
def test_attention_rounds_with_a_fixed_scale():
    model = Attending(4, 4, 64, causal=True).to("cuda", torch.bfloat16)
    x = torch.randn(5, 210, 64, device="cuda", dtype=torch.bfloat16)
    dense = model(x).float()
    quantize(model, {"out": "fp8"}, activations=True)
    model.out.activation_scale = 0.01
    engine = build(model, (x,))
    assert rounded_steps(engine, x) == ["attention"]
    assert (engine(x) - dense).norm() < 1.1 * (model(x) - dense).norm()
