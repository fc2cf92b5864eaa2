"""Operators agree with eager PyTorch. Exporting is slow, so each model holds many."""

import math

import pytest
import torch
import torch.nn.functional as F

from torch_engines import Model, checked

# Translation is the same for every device, and on a GPU each case costs a kernel.
CASES_ON_A_GPU = 3

# Expressions in the tensors of `inputs`. Each names its output, and so its failure.
ARITHMETIC = """
x + y[0]; torch.add(x, y, alpha=2); torch.sub(x, i, alpha=3); 2 - x; x * 0.1; x / y; 3 / y; -x
x.abs() ** 1.5; 2**x; x**2; x.square(); i**2; x % 0.7; torch.fmod(x, 0.7); x // 0.3; x.sign(); i % 3
i // 3; torch.fmod(i, -3); i.div(3, rounding_mode="trunc"); i.div(-3, rounding_mode="floor")
x.div(0.3, rounding_mode="trunc"); torch.max(x, y); torch.minimum(x, i); i.abs(); i.floor(); x.exp()
x.expm1(); y.log(); y.log1p(); y.log2(); y.log10(); x.exp2(); y.sqrt(); y.rsqrt(); x.sin(); x.cos()
(y / 2).tan(); x.tanh(); x.erf(); x.floor(); x.ceil(); x.trunc(); (i / 2).round(); x.relu()
F.relu6(4 * x); F.leaky_relu(x, 0.2); F.prelu(x, y[0, :, 0]); F.gelu(x); F.silu(x)
F.gelu(x, approximate="tanh"); x.sigmoid(); F.hardswish(3 * x); F.hardsigmoid(3 * x); F.mish(x)
F.softplus(x); F.softplus(x, 2, 1); F.elu(x, 0.5); F.hardtanh(x); x.clamp(-0.5); x.clamp(max=y)
i.clamp(-2, 2); i.clamp(0.5); x.clamp_max(0.1); x.log().isnan(); (1 / i).isinf(); x.log().isfinite()
x < y; x <= 0; x > i; i >= 1; i == 2; i != 2.5; b & (i > 0); b | (i > 0); b ^ (i > 0); ~b; ~i; i & 5
torch.logical_and(i, x); torch.logical_not(i); torch.where(b, x, 2); torch.where(b, 1, 0.5)
x.masked_fill(b, -math.inf); x.clone().mul_(y).add_(1).relu_(); x.clone().gt_(0)
F.dropout(x, 0.5, False)
x.sinh(); x.cosh()
"""
TYPES = """
i / 2; i * 0.5; i + x; i + b; b + b; b * b; b + 1; b * 2.5; i.int() + i; i.int() * 3
i.int() + i[0, 0, 0]; h + x; h * 0.1; h + x[0, 0, 0]; h * i; h + x.bfloat16(); h[0, 0, 0] + x
i.sin(); b.exp(); h.clone().add_(x); i.int().add_(i); i.abs().byte() - 3; i.abs().byte() * 100
i.abs().byte() + i.int(); (3 * x).long(); x.bool(); b.float(); i.half(); x.type_as(h)
(x * 1e5).half().float(); h == 0.1; h > x; h.clamp(0.1); b.sum(); i.int().sum(1); b.cumsum(1)
h.sum(dtype=torch.float32); x.sum(0, dtype=torch.int64); i.mean(0, dtype=torch.float32)
h.softmax(1, dtype=torch.float32); torch.cat([h, x, i]); torch.where(b, i, h)
h.masked_fill(b, torch.finfo(h.dtype).min); torch.zeros_like(i); x.new_ones(2, 3)
h.new_full((2,), 0.1); torch.full_like(b, True); torch.ones(3, dtype=torch.int32, device=x.device)
x.clone().fill_(2); torch.arange(2, 11, 3, device=x.device)
torch.arange(0, 1, 0.1, device=x.device); h.clone().copy_(i[0])
torch.tensor([1.5, 2], device=x.device) * x[0, 0, :2]
torch.arange(4, device=x.device, dtype=h.dtype)
"""
LAYOUT = """
x.view(6, -1); x.transpose(0, 2).reshape(-1); x.permute(-1, 0, 1); x[0].t(); x.mT; x[0].T
x.flatten(1); x.unflatten(2, (2, 2)); x[:1].squeeze(); x[:, None]; x[:, :1].expand(5, -1, 3, -1)
x[1]; x[..., -1]; x[:, 1:]; x[..., ::3]; x[:, -2:100]; x[:, 3:]; x.narrow(2, -3, 2); x.split(2, 1)
x.split([1, 3], -1); x.chunk(2, 2); x.unbind(1); torch.cat([x, y], -1)
torch.cat([x.new_empty(0), x], 1); torch.stack([x, y], -1); x.repeat(2, 1, 2, 1)
x.repeat_interleave(2, 1); x.repeat_interleave(2); x.flip(0, 2); x.roll((1, -1), (1, 2)); x.roll(5)
F.pad(x, (1, 2, -1, 1), value=3); F.pad(i, (1, 0)); F.pad(m, (1, 2, 2, 0), "reflect")
F.pad(m, (1, 2, 2, 0), "replicate"); F.pad(x, (2, 1), "circular"); x.triu(1); b.tril()
m.unfold(2, 3, 2); x.diagonal(1, 1, 2); x.diagonal(-1, 2, 0); x.slice_scatter(y[:, :2], 1, 1)
x.select_scatter(y[..., 0], 2, -1); F.embedding(n, x[0]); x[:, n]; x[:, n, n]; m[n % 2, :, n]
x[..., n - 3]; x.index_select(2, n[0]); x.gather(2, n[None]); x.scatter(2, n[None], y)
x.scatter(2, n[None], 7); x.index_copy(2, n[0], y[..., :2]); x.index_fill(1, n[0], 5)
x.index_put((n[0] % 2, n[1]), y[0, 0]); x.index_put((b,), y[0, 0, 0])
x.take(n); torch.permute_copy(x, (1, 0, 2))
"""
REDUCTIONS = """
x.sum(); x.sum((0, -1), True); x.mean(); x.mean(1); y.prod(); y.prod(2); x.amax((1, 2)); x.amin(0)
x.max(); x.max(1); i.min(2, True); x.argmax(); x.argmin(1); b.any(); b.all(1); i.any((0, 1), True)
x.cumsum(-1); x.softmax(1); x.log_softmax(-1); x.var(); x.var(1, unbiased=False)
x.std((0, 2), keepdim=True); x.sum().sum(0); torch.var_mean(x, 2, correction=2); x.norm(dim=1)
x.norm(1); x.norm(3, 2); x.norm(math.inf, 0); F.normalize(x)
"""
LAYERS = """
F.linear(x, y[0], y[1, :, 0]); F.linear(x, y[0, 0]); F.linear(x, y[0], y[1, :, :3]); x @ y.mT
x @ y[0, 0]; torch.addmm(y[0, 0, :3], x[0], y[0].T)
torch.baddbmm(x[..., :3], x, y.mT, beta=0.5, alpha=2); x[0, 0].dot(y[0, 0])
attend(m, m.cos(), m.sin()); attend(m[:, :, :3], m, m, is_causal=True)
attend(m, m, m, m[0, 0, :, :7], scale=0.2); attend(m, m, m, m[:, :1, :1, :7] > 0)
attend(m, m[:, :2], m[:, 2:], enable_gqa=True); attend(x[0], y[0], y[1]); attend(m[:, :1], m, m)
F.layer_norm(x, (4,), y[0, 0], y[0, 1]); F.layer_norm(x, (3, 4), y[0]); F.rms_norm(x, (4,))
F.group_norm(m, 2, y[0, 0], y[0, 1]); F.instance_norm(m)
F.batch_norm(m, x[0, 0], y[0, 0], x[0, 1], x[0, 2]); F.batch_norm(m, None, None, training=True)
F.instance_norm(m, x[0, 0], y[0, 0], use_input_stats=False)
"""
WINDOWS = """
F.conv2d(m, w, y[0, 0], 2, 1); F.conv2d(m, w[:, :2], None, 1, (2, 0), (2, 1), 2)
F.conv2d(m[0], w, padding="valid"); F.conv2d(m, w[..., :2], padding="same")
F.conv1d(m[:, :, 0], w[:, :, 0], None, 2, 1); F.conv_transpose2d(m, w, y[0, 0], 2, 1, 1)
F.conv_transpose1d(m[:, :, 0], w[:, :2, 0], None, 3, groups=2); F.max_pool2d(m, 3, 2, 1)
F.max_pool2d(m, 2, ceil_mode=True); F.max_pool2d(m[0], 2, 1, dilation=2); F.max_pool1d(x, 2)
F.avg_pool2d(m, 3, 2, 1); F.avg_pool2d(m, 3, 2, 1, True, False); F.avg_pool2d(m, 3, 3, 1, True)
F.avg_pool1d(x, 3, 1); F.adaptive_avg_pool2d(m, 1); F.adaptive_avg_pool2d(m, (3, 5))
F.adaptive_avg_pool1d(x, 3); F.adaptive_max_pool2d(m, 3); resize(m, scale_factor=2)
resize(m, (5, 11)); resize(m, scale_factor=1.7); resize(m, (10, 5), mode="nearest-exact")
resize(m, (9, 5), mode="bilinear"); resize(m, (9, 1), mode="bilinear", align_corners=True)
resize(x, 7, mode="linear"); resize(m, scale_factor=1.5, mode="bilinear")
resize(m, (9, 5), mode="bicubic"); resize(m, 3, mode="area")
resize(m, (3, 5), mode="bilinear", antialias=True)
resize(m, (3, 10), mode="bicubic", antialias=True)
"""
DECOMPOSED = """
torch.einsum("abc,adc->abd", x, y); F.glu(x); x.logsumexp(1); F.pixel_shuffle(m, 2); F.unfold(m, 2)
F.selu(x); torch.lerp(x, y, 0.3); torch.addcmul(x, x, y); x.log().nan_to_num(); x.movedim(0, 2)
x.tile(2); F.one_hot(n, 3); F.logsigmoid(x); torch.outer(x[0, 0], y[0, 0])
F.cosine_similarity(x, y); torch.eye(3, device=x.device); x.diff()
torch.linspace(0, 1, 5, device=x.device); torch.meshgrid(n[0], n[1], indexing="ij")
F.channel_shuffle(m, 2); F.layer_norm(x, (4,)); F.group_norm(m, 2)
F.batch_norm(m, x[0, 0], y[0, 0]); F.instance_norm(m); x.softmax(0); F.max_pool2d(m, 2)
F.adaptive_avg_pool2d(m, 2); resize(m, scale_factor=2); attend(m, m, m); x.chunk(2, 2)
F.batch_norm(m, None, None, training=True); F.conv2d(m, w); F.rms_norm(x, (4,))
F.dropout(x, 0.5, False)
"""


def inputs(device):
    x = torch.randn(2, 3, 4)
    made = {
        "x": x,
        "y": torch.rand(2, 3, 4) + 0.5,
        "h": torch.randn(2, 3, 4).half().index_fill(2, torch.tensor(0), 0.1),
        "i": torch.randint(-7, 8, (2, 3, 4)),
        "b": torch.rand(2, 3, 4) > 0.5,
        "n": torch.tensor([[2, 0], [1, 2]]),
        "m": torch.randn(2, 4, 7, 8),
        "w": torch.randn(4, 4, 3, 3),
    }
    return {name: each.to(device) for name, each in made.items()}


@pytest.mark.parametrize(
    "table",
    [ARITHMETIC, TYPES, LAYOUT, REDUCTIONS, LAYERS, WINDOWS, DECOMPOSED],
    ids=["arithmetic", "types", "layout", "reductions", "layers", "windows", "decomposed"],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_operators_agree_with_eager(device, table):
    cases = [each.strip() for each in table.strip().replace("\n", ";").split(";")]
    if device == "cuda":
        cases = cases[:: math.ceil(len(cases) / CASES_ON_A_GPU)]
    names = {"torch": torch, "F": F, "math": math}
    names |= {"attend": F.scaled_dot_product_attention, "resize": F.interpolate}
    model = Model(lambda _, given: {case: eval(case, names | given) for case in cases})
    checked(model, inputs(device))
