"""Models in memory that torchao or compressed-tensors has quantised."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close
from torchao import quantization as ao
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig

from quantized_checkpoints import LAYERS, calibrated, llama, save_compressed
from sateen.torch import build, optimize, report, sparsify

pytestmark = pytest.mark.usefixtures("inference")

# Else torchao changes the precision of float32 products for the whole process.
QUIET = {"set_inductor_config": False}
INT8 = ao.Int8WeightOnlyConfig(**QUIET)
W4A16 = {"weights": {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": False}}


def mlp(config, device="cpu"):
    model = nn.Sequential(nn.Linear(64, 160), nn.GELU(), nn.Linear(160, 48)).to(device).eval()
    if config is not None:
        ao.quantize_(model, config)
    return model, torch.randn(5, 64, device=device)


def rows(fast):
    return [(x.name, x.format if x.kernel else x.reason) for x in report(fast).layers]


def is_near(found, expected, tolerance=1e-5):
    return (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(
    ("config", "format", "rounds"),
    [
        (INT8, "int8", False),
        (ao.Int8DynamicActivationInt8WeightConfig(**QUIET), "int8", True),
        (ao.Float8WeightOnlyConfig(**QUIET), "fp8", False),
        (
            ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), ao.MappingType.ASYMMETRIC),
            "int4",
            False,
        ),
        (PrototypeInt4WeightOnlyConfig(group_size=32, **QUIET), "int4", False),
    ],
    ids=lambda x: type(x).__name__,
)
def test_torchao(device, config, format, rounds):
    if device != "cpu" and isinstance(config, PrototypeInt4WeightOnlyConfig):
        pytest.skip("torchao has this layout only on the CPU")
    model, x = mlp(config, device)
    weight, tolerance = model[0].weight, 0.02 if rounds else 1e-5  # torchao divides by 127.5
    fast = optimize(model, (x,))
    assert is_near(fast(x), model(x), tolerance)
    assert rows(fast) == [("0", format), ("2", format)]
    assert {each.activations for each in report(fast).layers} == {rounds}
    assert_close(build(model, x)(x), fast(x))
    assert model[0].weight is weight


def test_torchao_with_static_and_smoothed_activations(device):
    layer, x = nn.Linear(64, 48, device=device).eval(), torch.randn(5, 64, device=device)
    scale = torch.full((1, 1), 2.0**-6, device=device)
    ao.quantize_(
        layer, ao.Int8StaticActivationInt8WeightConfig(scale, granularity=ao.PerTensor(), **QUIET)
    )
    layer.weight.act_pre_scale = torch.rand(64, device=device) + 0.5
    fast = optimize(layer, (x,))
    for _ in range(2):
        assert is_near(fast(x), layer(x))
        assert is_near(build(layer, x)(x), layer(x))
        assert rows(fast) == [("weight", "int8")]
        layer.weight.act_quant_scale.mul_(4)


def test_changes_to_torchao_weights_are_seen(device, lent):
    model, x = mlp(INT8, device)
    fast, count = optimize(model, (x,)), len(lent)
    fast(x)
    assert len(lent) == count
    fp8, _ = mlp(ao.Float8WeightOnlyConfig(**QUIET), device)
    for change in (
        lambda: model[0].weight.qdata[3, 5:40].neg_(),
        lambda: model[2].weight.scale.data[7].mul_(9),
        lambda: model.load_state_dict(mlp(INT8, device)[0].state_dict()),
        lambda: setattr(model[0], "weight", fp8[0].weight),
    ):
        before = fast(x)
        change()
        assert is_near(fast(x), model(x))
        assert not is_near(fast(x), before)
    assert rows(fast) == [("0", "fp8"), ("2", "int8")]


def test_torchao_under_the_named_back_end(device):
    model, x = mlp(INT8, device)
    compiled = torch.compile(model, backend="sateen")
    compiled(x)
    with torch.profiler.profile(acc_events=True) as trace:
        y = compiled(x)
    assert not [x.name for x in trace.events() if "mm" in x.name or "linear" in x.name]
    assert is_near(y, model(x))


def test_a_torchao_layout_that_sateen_lacks(device):
    model, x = mlp(None, device)
    ao.quantize_(model[0], ao.Float8WeightOnlyConfig(torch.float8_e5m2, **QUIET))
    ao.quantize_(model[2], INT8)
    fast = optimize(model, (x,))
    assert is_near(fast(x), model(x))
    assert rows(fast) == [("0", "Sateen lacks the type float8_e5m2"), ("2", "int8")]
    with pytest.raises(ValueError, match="build: in 0, Sateen lacks the type float8_e5m2"):
        build(model, x)


@pytest.mark.parametrize("has_run", [False, True])
def test_compressed_tensors_as_transformers_loads_them(tmp_path, device, has_run):
    save_compressed(tmp_path, llama(), W4A16)
    model, reference = (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device) for _ in range(2)
    )
    inputs = {"input_ids": torch.arange(12, device=device).view(2, 6), "use_cache": False}
    expected = (model if has_run else reference)(**inputs).logits
    fast = optimize(model, inputs)
    assert is_near(fast(**inputs).logits, expected)
    assert [format for name, format in rows(fast) if name.endswith("_proj")] == ["int4"] * LAYERS
    assert all(each.kernel for each in report(fast).layers)
    assert hasattr(model.model.layers[0].mlp.up_proj, "weight_packed") != has_run


def compressed(device, scheme=W4A16):
    from compressed_tensors import ModelCompressor

    model, x = mlp(None, device)
    ModelCompressor.from_pretrained_model(calibrated(model, scheme)).compress_model(model)
    return model, x


def test_changes_to_a_compressed_model_are_seen(device):
    model, x = compressed(device)
    fast = optimize(model, (x,))
    assert_close(build(model, x)(x), fast(x))
    model[0].weight_packed.data[5].zero_()
    before = fast(x)
    model[2].register_forward_hook(lambda layer, inputs, y: y + 1)
    assert is_near(fast(x), before + 1)
    assert is_near(fast(x), model(x))  # which decompresses it
    assert not hasattr(model[0], "weight_packed")
    assert is_near(fast(x), model(x))
    assert rows(fast) == [("0", "int4"), ("2", "int4")]
    model[2].weight.data[3, 4] += 0.001
    with pytest.warns(UserWarning, match="in 2, its weight has been changed since it was"):
        assert torch.equal(fast(x), model(x))


def test_a_write_to_compressed_codes_is_seen(device):
    model, x = compressed(device, {"weights": {"type": "float", "strategy": "channel"}})
    fast = copy.copy(optimize(model, (x,)))
    fast(x)
    model[0].weight.data.view(torch.uint8)[5].zero_()
    assert is_near(fast(x), model(x))


def test_a_compressed_scheme_that_sateen_lacks(device):
    model, x = compressed(device, {"weights": {"num_bits": 3, "strategy": "channel"}})
    with pytest.raises(ValueError, match="build: in 0, Sateen lacks weights of 3 bits"):
        build(model, x)
    with pytest.warns(UserWarning, match="in 0, Sateen lacks weights of 3 bits"):
        fast = optimize(model, (x,))
    assert hasattr(model[0], "weight_packed")
    assert torch.equal(fast(x), model(x))
    assert ["3 bits" in reason for _, reason in rows(fast)] == [True, True]


def test_sparsify_refuses_them():
    for model, _ in mlp(INT8), compressed("cpu"):
        with pytest.raises(ValueError, match=r"sparsify: the model is quantised \('0'"):
            sparsify(model, "2:4")
