"""Pruned models on the sparse kernels."""

import copy

import pytest
import torch
import transformers
from torch import nn

from sateen.torch import build, optimize, report, restore_sparsity, sparsify

pytestmark = pytest.mark.usefixtures("inference")


@pytest.fixture
def dtype(device):
    return torch.float16 if device == "cuda" else torch.float32


@pytest.fixture
def x(device, dtype):
    return torch.randn(2, 35, 64, device=device, dtype=dtype)


@pytest.fixture
def model(x):
    model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64)).to(x).eval()
    sparsify(model, {"0": "64:2:8", "2": "64:2:8"})
    return model


def assert_agrees(ours, theirs):
    # Both round each layer's result, PyTorch more than once.
    allowed = 16 * torch.finfo(theirs.dtype).eps * float(theirs.abs().max())
    torch.testing.assert_close(ours, theirs, rtol=0, atol=allowed, check_stride=True)


def patterns(fast):
    return [layer.pattern for layer in report(fast).layers]


def test_gpt2_keeps_its_fusions():
    config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=1, n_head=2)
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.randint(50, (2, 9))
    fast = optimize(model, (ids,))
    fused = [layer.fused for layer in report(fast).layers]
    sparsify(model, {"*": "16:2:5", "*.attn.*": "2:4"}, calibration=[ids])
    assert_agrees(fast(ids).logits, model(ids).logits)
    assert patterns(fast) == ["2:4", "2:4", "16:2:5", "16:2:5", None]
    assert [layer.fused for layer in report(fast).layers] == fused
    assert "16:2:5" in str(report(fast))


class Chain(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(16, 16) for _ in range(3))
        self.body = body

    def forward(self, x):
        return self.body(self, x)


@pytest.mark.parametrize(
    ("body", "last"),
    [
        (lambda m, x: m.c(m.a(x)), "16:2:8"),
        (lambda m, x: m.c(m.a(x).relu() * m.b(x)), "16:2:8"),
        (lambda m, x: m.b(h := m.a(x).relu()) + m.c(h), "16:2:8"),
        (lambda m, x: m.b(h := m.a(x).relu()) + m.c(h), "2:4"),
        (lambda m, x: m.c(m.a(x).relu()), None),
        (lambda m, x: m.c(h := m.a(x).relu()) + h.view(-1).cumsum(0).view_as(h), "16:2:8"),
    ],
)
def test_layers_that_gather_read_what_others_write(body, last, device, dtype):
    model, x = Chain(body).to(device, dtype).eval(), torch.randn(2, 5, 16).to(device, dtype)
    sparsify(model, {"*": "16:2:8", "c": last})
    fast = optimize(model, (x,))
    assert_agrees(fast(x), model(x))
    assert fast(x[:0]).shape == (0, 5, 16)


def test_weights_are_compressed_once(lent, model, x):
    fast, other = optimize(model, (x,)), optimize(model, (x,))
    assert_agrees(fast(x), other(x))
    assert patterns(fast) == ["64:2:8"] * 2
    assert lent.count((128, 64)) == 1


def test_changes_are_picked_up(model, x):
    twins, layer = [optimize(model, (x,)) for _ in range(2)], model[0]
    kept = tuple(layer.sparsity.mask.nonzero()[7])
    changes = [
        lambda: layer.weight.mul_(2),
        lambda: layer.weight.data[kept].add_(3),
        lambda: setattr(layer.weight, "data", -layer.weight),
        lambda: setattr(layer, "weight", nn.Parameter(-layer.weight)),
        lambda: model.load_state_dict(model.state_dict() | {"0.weight": layer.weight / 2}),
    ]
    for change in changes:
        change()
        for fast in twins:
            assert_agrees(fast(x), model(x))
            assert patterns(fast) == ["64:2:8"] * 2


def test_a_nonzero_outside_the_pattern_is_never_dropped(model, x):
    fast = optimize(model, (x,))
    model[0].weight.data[tuple((~model[0].sparsity.mask).nonzero()[7])] = 3
    for _ in range(2):
        with pytest.raises(ValueError, match="lost that pattern"):
            fast(x)
    del model[0].sparsity
    assert_agrees(fast(x), model(x))
    assert patterns(fast) == [None, "64:2:8"]


def test_copy_runs_sparse_on_its_own_weights(model, x):
    twin, expected = copy.deepcopy(optimize(model, (x,))), model(x)
    model[0].weight.zero_()
    assert_agrees(twin(x), expected)
    assert patterns(twin) == ["64:2:8"] * 2


def test_product_along_the_other_axis_runs_dense():
    model, x = Chain(lambda m, x: m.a(x) @ m.a.weight).eval(), torch.randn(3, 16)
    sparsify(model, {"a": "2:4"})
    assert_agrees((fast := optimize(model, (x,)))(x), model(x))
    assert patterns(fast)[:2] == ["2:4", None]


def test_pointwise_convolutions_are_pruned_and_run_sparse(device, dtype):
    pointwise = [nn.Conv2d(64, 64, 1) for _ in range(2)]
    others = nn.Conv2d(64, 64, 1, stride=2), nn.Conv2d(64, 64, 3)
    model = nn.Sequential(pointwise[0], nn.BatchNorm2d(64), nn.ReLU(), pointwise[1], *others)
    x = torch.randn(2, 64, 7, 9, device=device, dtype=dtype)
    pruned = sparsify(model.to(x).eval(), "64:2:16", calibration=[x])
    assert [(each.name, each.calibrated) for each in pruned.layers] == [("0", True), ("3", True)]
    assert all(each.weight.count_nonzero() == 64 * 8 for each in pointwise)
    assert_agrees((fast := optimize(model, (x,)))(x), model(x))
    assert patterns(fast) == ["64:2:16", "64:2:16", None, None]


def test_zeros_that_others_made_are_found(model, x):
    theirs = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64)).to(x).eval()
    theirs.load_state_dict(model.state_dict(), strict=False)
    assert_agrees((fast := optimize(theirs, (x,)))(x), theirs(x))
    assert patterns(fast) == ["64:2:8"] * 2
    theirs[0].weight.normal_(std=0.1)
    assert_agrees(fast(x), theirs(x))
    assert patterns(fast) == [None, "64:2:8"]
    restore_sparsity(theirs)
    assert torch.equal(theirs[2].sparsity.mask, model[2].sparsity.mask)
    assert not hasattr(theirs[0], "sparsity")


@pytest.mark.gpu
@pytest.mark.parametrize("pattern", ["2:4", "64:2:5", "64:2:8", "128:2:16"])
def test_a_block_with_many_tokens(pattern):
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=512, num_hidden_layers=2, num_attention_heads=8
    )
    model = transformers.BertModel(config, add_pooling_layer=False).to("cuda", torch.half).eval()
    sparsify(model, pattern)
    for shape in ((24, 256), (30, 197)):
        ids = torch.randint(50, shape, device="cuda")
        assert_agrees(build(model, ids)(ids), model(ids).last_hidden_state)
