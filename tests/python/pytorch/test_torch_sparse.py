"""Pruned models on the sparse kernels."""

import copy

import pytest
import torch
import transformers
from torch import nn

import sateen as st
from sateen.torch import _handover, optimize, report, sparsify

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


@pytest.fixture
def inputs(monkeypatch):
    """The x of each call of `st.linear`, with the GPU's handover on the CPU too."""
    seen, linear, explain = [], st.linear, st.explain
    monkeypatch.setattr(st, "linear", lambda x, *a, **k: seen.append(x) or linear(x, *a, **k))
    monkeypatch.setattr(st, "explain", lambda _, *a, **k: explain(linear, *a, **k))
    monkeypatch.setattr(_handover, "_DEVICES", ("cpu", "cuda"))
    return seen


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


def test_layers_that_gather_get_feature_major_input(model, x, inputs):
    fast = optimize(model, (x,))
    for each, stride in ((x, 128), (x[:, :9].contiguous(), 64)):
        assert_agrees(fast(each), model(each))
        assert inputs[-1].stride() == (each.shape[1], 1, stride)
    assert fast(x[:0]).shape == (0, 35, 64)


class Chain(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(16, 16) for _ in range(3))
        self.body = body

    def forward(self, x):
        return self.body(self, x)


@pytest.mark.parametrize(
    ("body", "last", "feature_major"),
    [
        (lambda m, x: m.c(m.a(x)), "16:2:8", True),
        (lambda m, x: m.c(m.a(x).relu() * m.b(x)), "16:2:8", True),
        (lambda m, x: m.b(h := m.a(x).relu()) + m.c(h), "16:2:8", True),
        (lambda m, x: m.b(h := m.a(x).relu()) + m.c(h), "2:4", False),
        (lambda m, x: m.c(m.a(x).relu()), None, False),
        (lambda m, x: m.c(h := m.a(x).relu()) + h.view(-1).cumsum(0).view_as(h), "16:2:8", False),
    ],
)
def test_feature_major_only_if_every_reader_gathers(body, last, feature_major, inputs):
    model, x = Chain(body).eval(), torch.randn(2, 5, 16)
    sparsify(model, {"*": "16:2:8", "c": last})
    assert_agrees(optimize(model, (x,))(x), model(x))
    assert inputs[-1].is_contiguous() != feature_major


def test_weights_are_compressed_once(model, x, monkeypatch):
    fast, other = optimize(model, (x,)), optimize(model, (x,))
    monkeypatch.delattr(st.sparse, "from_dense")
    assert_agrees(fast(x), other(x))
    assert patterns(fast) == ["64:2:8"] * 2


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
