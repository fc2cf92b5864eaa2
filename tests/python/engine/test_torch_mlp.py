"""Engines that run both layers of a narrow, pruned MLP in one launch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sateen as st
from sateen.torch import build, optimize, report, sparsify
from torch_engines import Model

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("inference")]


@pytest.fixture(autouse=True)
def _hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the kernel needs a Hopper card")


def block(m, x):
    return x + m.scale * m.down(F.gelu(m.up(x)))


def pruned(width, dtype, forward=block):
    layers = {"up": nn.Linear(width, 4 * width), "down": nn.Linear(4 * width, width)}
    # The scale makes the layers' share of the result as large as the residual's.
    model = Model(forward, **layers, scale=nn.Parameter(torch.rand(width) * 8 + 4))
    sparsify(model, {"up": "2:4", "down": "2:4"})
    return model.to("cuda", dtype)


def tokens_for(model, *shape):
    return torch.randn(*shape, model.up.in_features).to(model.scale)


def assert_near_float32(y, model, x):
    expected = copy.deepcopy(model).float()(x.float())
    allowed = 2 * torch.finfo(x.dtype).eps * float(expected.abs().max())
    torch.testing.assert_close(y.float(), expected, rtol=0, atol=allowed)


def operations(engine, x):
    return [step.operation for step in engine.report(x).steps]


def test_one_step_holds_both_layers_and_no_hidden_memory(tmp_path):
    model = pruned(384, torch.bfloat16)
    x = tokens_for(model, 64, 197)
    engine = build(model, (x,))
    assert_near_float32(engine(x), model, x)

    made = engine.report(x)
    (step,) = made.steps
    assert (step.operation, step.kernel, step.shape) == ("mlp", "mlp:96x128", (64, 197, 384))
    assert "up" in step.name
    assert "down" in step.name
    assert step.fused[:2] == ("gelu", "linear")
    assert made.arena_bytes < 2.1 * x.nbytes
    assert made.weight_bytes == pytest.approx(2 * model.up.weight.nbytes * 9 / 16, rel=0.02)

    engine.save(tmp_path / "mlp.engine")
    loaded = st.Engine.load(tmp_path / "mlp.engine", device="cuda")
    assert torch.equal(loaded(x), engine(x))


def test_any_token_count_and_new_weights():
    model, other = pruned(192, torch.float16), pruned(192, torch.float16)
    x = tokens_for(model, 197)
    engine = build(model, (x,), dynamic_shapes=(({0: torch.export.Dim("tokens")},),))
    for tokens in (197, 2, 25001):
        x = tokens_for(model, tokens)
        # For so few tokens, so small a layer may run dense.
        assert tokens == 2 or operations(engine, x) == ["mlp"]
        # The second call records a graph, and the third replays it.
        for _ in range(3):
            assert_near_float32(engine(x), model, x)
    engine.update_weights(dict(other.named_parameters()))
    assert_near_float32(engine(x), other, x)


def test_tuning(tmp_path, monkeypatch):
    monkeypatch.setenv("SATEEN_TUNING_FILE", str(tmp_path / "tuning.json"))
    model = pruned(128, torch.float16)
    x = tokens_for(model, 400)
    engine = build(model, (x,), tune=True)
    assert [(step.operation, step.tuned) for step in engine.report(x).steps] == [("mlp", True)]
    assert_near_float32(engine(x), model, x)


def test_a_hidden_layer_that_is_returned_keeps_two_steps():
    model = pruned(192, torch.float16, lambda m, x: (m.down(h := m.up(x).relu()), h))
    x = tokens_for(model, 197)
    assert operations(build(model, (x,)), x) == ["linear", "linear"]


def test_optimize_reports_each_layer():
    model = pruned(192, torch.float16)
    x = tokens_for(model, 197)
    fast = optimize(model, (x,))
    assert_near_float32(fast(x), model, x)
    up, down = report(fast).layers
    assert (up.name, up.kernel, up.pattern) == ("up", "mlp", "2:4")
    assert (down.name, down.kernel, down.pattern) == ("down", "mlp", "2:4")
    assert "gelu" in up.fused
    assert "mlp" in down.fused
