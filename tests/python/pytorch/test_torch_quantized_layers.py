"""`QuantizedLinear`: in PyTorch, in engines, and as a part of a model."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import sateen as st
from sateen.torch import QuantizedLinear, build, optimize, quantize, report
from torch_engines import Model, checked

pytestmark = pytest.mark.usefixtures("inference")


def parts_of(format, device="cpu", *, sparse=False, shape=(24, 203), **settings):
    weight = torch.randn(shape) / 8
    given = st.sparse.prune(weight, "2:4") if sparse else weight
    parts = st.quantize(given, format, **settings).parts().items()
    return {k: torch.tensor(x, device=device) if isinstance(x, np.ndarray) else x for k, x in parts}


@pytest.mark.parametrize(
    ("format", "settings", "changes"),
    [
        ("int8", {"activations": True}, {}),
        ("int8", {"activations": True, "sparse": True}, {"activation_scale": 0.02}),
        ("fp8", {"activations": True, "group_size": 64}, {}),
        ("int4", {}, {"order": torch.arange(203, dtype=torch.int32) * 5 % 203}),
        ("bfloat16", {}, {}),
    ],
)
def test_pytorch_and_the_engine_compute_what_the_kernels_do(device, format, settings, changes):
    parts = parts_of(format, device, **settings) | changes
    if parts["order"] is not None:
        parts["order"] = parts["order"].to(device)
    bias, x = torch.randn(24, device=device), torch.randn(2, 5, 203, device=device)
    x[0, 0] = 0
    layer, tensor = QuantizedLinear(**parts, bias=bias), st.QuantizedTensor.from_parts(**parts)
    assert torch.equal(layer.weight, tensor.to_dense())
    torch.testing.assert_close(layer(x), st.linear(x, tensor, bias), rtol=0, atol=1e-4)
    assert layer(x[:0]).shape == (0, 5, 24)
    checked(layer.eval(), x)


def test_optimize_reports_each_layer_once_and_follows_new_codes(device):
    def make():
        first = QuantizedLinear(**parts_of("int4", device))
        second = QuantizedLinear(**parts_of("int8", device, sparse=True, shape=(8, 24)))
        return nn.Sequential(first, nn.ReLU(), second).eval()

    model, x = make(), torch.randn(3, 203, device=device)
    fast = optimize(model, (x,))
    # Other buffers that change so often, or that share their memory, are read in place.
    for assign in (False, False, False, True):
        saved = {k: torch.stack((v, v))[1] for k, v in make().state_dict().items()}
        model.load_state_dict(saved, assign=assign)
        torch.testing.assert_close(fast(x), model(x), rtol=0, atol=1e-3)
        rows = [(x.name, x.format, x.pattern, x.fused, x.reason) for x in report(fast).layers]
        assert rows == [("0", "int4", None, ("relu",), None), ("2", "int8", "2:4", (), None)]
    assert "int4" in str(report(fast))
    compiled = torch.compile(model, backend="sateen")
    torch.testing.assert_close(compiled(x), fast(x))


def test_a_model_may_read_the_weight(device):
    def forward(self, x):
        attended = self.attention(x, x, x, need_weights=False)[0]
        return attended.to(self.last.weight.dtype) @ self.last.weight.T

    model = Model(forward, attention=nn.MultiheadAttention(32, 2), last=nn.Linear(32, 8)).to(device)
    x = torch.randn(5, 2, 32, device=device)
    dense = model(x)
    quantize(model, {"attention.out_proj": "int8", "last": "int8"})
    assert 0 < (model(x) - dense).abs().max() < 0.02
    checked(model, x)
    fast = optimize(model, (x,))
    torch.testing.assert_close(fast(x), model(x), rtol=0, atol=1e-3)
    assert [x.format for x in report(fast).layers if x.name == "attention.out_proj"] == ["int8"]


@pytest.mark.parametrize(
    "convert", [nn.Module.half, lambda x: x.to(torch.bfloat16), lambda x: x.type(torch.half)]
)
def test_another_type_leaves_the_parts_alone(device, convert):
    layer = QuantizedLinear(**parts_of("int4"), bias=torch.randn(24))
    changed = convert(pickle.loads(pickle.dumps(copy.deepcopy(layer)))).to(device)
    for before, after in zip(layer.buffers(), changed.buffers(), strict=True):
        torch.testing.assert_close(after.cpu(), before, rtol=0, atol=0)
    assert changed.weight.dtype == changed.bias.dtype != torch.float32
    x = torch.randn(3, 203).to(changed.bias.dtype)
    y = changed(x.to(device))
    torch.testing.assert_close(y.cpu(), layer(x.float()).to(x.dtype), rtol=0.02, atol=0.02)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x.float()).dtype == torch.bfloat16


def test_gradients_reach_the_input_and_the_bias():
    layer = QuantizedLinear(**parts_of("int8", activations=True), bias=nn.Parameter(torch.ones(24)))
    x, outer = torch.randn(2, 3, 203, requires_grad=True), torch.randn(2, 3, 24)
    with torch.enable_grad():
        layer(x).backward(outer)
    torch.testing.assert_close(x.grad, outer @ layer.weight)
    torch.testing.assert_close(layer.bias.grad, outer.sum((0, 1)))


def test_codes_of_another_kind_are_not_loaded():
    layer, x = QuantizedLinear(**parts_of("int8")).eval(), torch.randn(2, 203)
    engine, before = build(layer, x), layer(x)
    fp8 = QuantizedLinear(**parts_of("fp8")).state_dict()
    for saved in (fp8, QuantizedLinear(**parts_of("int8", activations=True)).state_dict()):
        with pytest.raises(RuntimeError, match="restore_quantization"):
            layer.load_state_dict(saved, strict=False)
    assert torch.equal(layer(x), before)
    with pytest.raises(ValueError, match="fp8_settings"):
        engine.update_weights(fp8)
    layer.load_state_dict(QuantizedLinear(**parts_of("int8")).state_dict())
    engine.update_weights(layer.state_dict())
    torch.testing.assert_close(engine(x), layer(x))


def test_refusals():
    parts = parts_of("int4")
    for message, changes in (
        ("scales has shape", {"scales": torch.ones(24, 3)}),
        ("must be finite", {"scales": torch.full((), torch.nan)}),
        ("codes is a ndarray", {"codes": parts["codes"].numpy()}),
        ("bias has shape", {"bias": torch.ones(23)}),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            QuantizedLinear(**parts | changes)
    with pytest.raises(ValueError, match="takes 203 features"):
        QuantizedLinear(**parts)(torch.ones(204))  # which the same bytes could hold
    with pytest.raises(TypeError, match="int64"):
        QuantizedLinear(**parts)(torch.ones(203, dtype=torch.int64))
