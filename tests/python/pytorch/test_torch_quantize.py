"""`quantize` and `restore_quantization`."""

import copy

import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch import nn

import sateen as st
from sateen.torch import (
    QuantizedLinear,
    load_quantized,
    optimize,
    quantize,
    recover,
    report,
    restore_quantization,
    sparsify,
)
from sateen.torch._optimize import OptimizedModel
from torch_engines import Model, checked

pytestmark = pytest.mark.usefixtures("inference")


def mlp(device="cpu"):
    layers = nn.Linear(72, 160), nn.GELU(), nn.Linear(160, 40), nn.GELU(), nn.Linear(40, 5)
    return nn.Sequential(*layers).to(device).eval()


def gpt2():
    sizes = {"vocab_size": 50, "n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 32}
    config = transformers.GPT2Config(**sizes, initializer_range=0.3, eos_token_id=None)
    return transformers.GPT2LMHeadModel(config).eval()


def correlated(device="cpu"):
    """Inputs to learn from, and others like them."""
    mixing = torch.randn(72, 72) * torch.logspace(0, -2, 72)[:, None]
    return (torch.randn(2, 512, 72) @ mixing).to(device)


def assert_same_state(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)
    assert repr(model) == repr(other)


@pytest.mark.parametrize("format", ["int8", "fp8", "int4", "float16"])
def test_without_calibration_the_codes_are_the_nearest(device, format):
    model = mlp(device)
    dense, seen = copy.deepcopy(model), []
    model[0].register_forward_hook(lambda *_: seen.append("hook"))
    found = quantize(model, format, group_size=32, progress=lambda *each: seen.append(each[1:]))
    for at, layer in zip((0, 2), found.layers, strict=False):
        weight = dense[at].weight
        assert torch.equal(model[at].weight, st.quantize(weight, format, group_size=32).to_dense())
        error = (model[at].weight - weight).norm() / weight.norm()
        assert layer.error == pytest.approx(float(error), 1e-3)
    assert [name for name, _ in model.named_parameters() if "weight" in name] == ["4.weight"]
    assert found.bytes_after < 0.6 * found.bytes_before
    assert "output head" in str(found)
    model(torch.ones(72, device=device))
    assert seen == [(1, 2), (2, 2), "hook"]


@pytest.mark.parametrize(
    ("format", "pattern"), [("int4", None), ("int4", "2:4"), ("int8", None), ("fp8", "2:4")]
)
def test_calibration_beats_plain_rounding_on_other_data(device, format, pattern):
    dense, (learn, score) = mlp(device), correlated(device)
    dense[0].weight[3] = 0
    if pattern:
        sparsify(dense, pattern)
    plain, fitted = copy.deepcopy(dense), copy.deepcopy(dense)
    held = fitted[0].weight
    quantize(plain, format)
    found = quantize(fitted, format, calibration=learn.split(256))
    assert [(x.calibrated, x.pattern) for x in found.layers[:2]] == [(True, pattern)] * 2
    errors = [(x[:3](score) - dense[:3](score)).norm() for x in (plain, fitted)]
    assert errors[1] < (0.95 if pattern else 0.7) * errors[0]
    assert torch.equal(held, dense[0].weight)
    assert not fitted[0].weight[held == 0].any()
    assert fitted[0].pattern == pattern
    assert (fitted[0].zero_points is not None) == (format == "int4" and not pattern)


def test_layers_that_are_left_alone():
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    names = "plain", "vnm", "found", "tied", "twin", "spared"
    layers = {name: nn.Linear(64, 64) for name in names} | {"own": Doubling(64, 64)}
    model = nn.ModuleDict(layers)
    model.twin.weight = model.tied.weight
    model.found.weight.copy_(st.sparse.prune(model.found.weight, "2:4").to_dense())
    sparsify(model, {"vnm": "16:2:8"})
    found = {x.name: x for x in quantize(model, {"*": "int8", "spared": None}).layers}
    assert [name for name, x in model.items() if isinstance(x, QuantizedLinear)] == [
        "plain",
        "found",
    ]
    assert model.found.pattern == "2:4"
    for name, why in {"vnm": "16:2:8", "tied": "tied", "own": "forward", "spared": "no"}.items():
        assert why in found[name].reason
    again = quantize(model, "int4").layers
    assert [x.name for x in again if x.format] == ["spared"]
    assert (model.plain.format, again[1].reason) == ("int8", "quantised already")


def test_pointwise_convolutions_keep_their_layout(device):
    def forward(self, x):
        return self.pointwise(self.wide(x))

    model = Model(forward, pointwise=nn.Conv2d(16, 24, 1), wide=nn.Conv2d(3, 16, 3)).to(device)
    dense, x = copy.deepcopy(model), torch.randn(2, 3, 9, 8, device=device)
    quantize(model, "int8", calibration=[x])
    assert model.pointwise.weight.shape == (24, 16, 1, 1)
    for each in (x, x[0], x.contiguous(memory_format=torch.channels_last)):
        torch.testing.assert_close(model(each), dense(each), rtol=0, atol=0.02, check_stride=True)
    checked(model, x)


def test_an_optimised_model_runs_its_new_layers(device):
    model, x = mlp(device), torch.randn(3, 72, device=device)
    fast = optimize(model, (x,))
    quantize(fast, "int4")
    torch.testing.assert_close(fast(x), model(x), rtol=0, atol=1e-3)
    assert [layer.format for layer in report(fast).layers] == ["int4", "int4", None]


def test_generate(device):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        **sizes, vocab_size=50, num_hidden_layers=1, initializer_range=0.3, eos_token_id=None
    )
    model = transformers.LlamaForCausalLM(config).to(device).eval()
    quantize(model, "int4", calibration=[torch.randint(50, (8, 32), device=device)])
    fast, ids = OptimizedModel(model), torch.ones(1, 1, dtype=torch.int64, device=device)
    ours, theirs = (x.generate(ids, max_new_tokens=4, pad_token_id=0) for x in (fast, model))
    assert torch.equal(ours, theirs)
    assert report(fast).share == 1
    assert sum(layer.format == "int4" for layer in report(fast).layers) == 7


def test_a_saved_model_is_restored(tmp_path):
    model, ids = gpt2(), torch.randint(50, (1, 5))
    sparsify(model, {"*.c_fc": "2:4"})
    quantize(model, {"*": "int4", "*.attn.*": "fp8"}, activations=True, group_size=16)
    model.save_pretrained(tmp_path)
    assert not model.config.sateen_patterns
    fresh = gpt2()
    restore_quantization(fresh, load_file(tmp_path / "model.safetensors"))
    assert_same_state(fresh, model)
    assert torch.equal(fresh(ids).logits, model(ids).logits)


def test_a_tied_head_is_quantised_by_name_and_loaded_from_its_folder(tmp_path):
    model, ids = gpt2(), torch.randint(50, (4, 9))
    table = model.transformer.wte.weight.clone()
    with pytest.warns(UserWarning, match="too little"):
        quantize(model, {"*": "int4", "lm_head": "int8"}, calibration=[ids])
    assert model.lm_head.format == "int8"
    assert torch.equal(model.transformer.wte.weight, table)
    model.save_pretrained(tmp_path)
    assert torch.equal(load_quantized(tmp_path)(ids).logits, model(ids).logits)


def test_calibration_of_the_wrong_width_names_the_layer():
    with pytest.raises(ValueError, match="gives '0' 9 features, and it takes 72"):
        quantize(mlp(), "int8", calibration=[torch.randn(99, 9)])


def test_restoring_is_all_or_nothing_and_keeps_patterns(device):
    model, fresh = mlp(), mlp(device)
    sparsify(model, {"2": "16:2:8"})
    quantize(model, "int4")
    saved, before = model.state_dict(), copy.deepcopy(fresh)
    for message, wrong in (
        ("nothing in state_dict", before.state_dict()),
        ("lacks 4.bias", {k: x for k, x in saved.items() if k != "4.bias"}),
        ("4.bias has shape", saved | {"4.bias": torch.ones(6)}),
        ("'0' does not fit: scales", saved | {"0.scales": torch.ones(7, 1)}),
        ("'1' does not fit", saved | {"1.int4_settings": saved["0.int4_settings"]}),
        ("not 16:2:8", saved | {"2.weight": torch.ones(40, 160)}),
    ):
        with pytest.raises(ValueError, match=message):
            restore_quantization(fresh, wrong)
        assert_same_state(fresh, before)
    restore_quantization(fresh, saved)
    assert_same_state(fresh, model.to(device))


def test_an_error_leaves_the_model_as_it_was():
    def interrupt(_layer, done, total):
        if done == total:
            raise KeyboardInterrupt

    model, x = mlp(), correlated()[0]
    before = copy.deepcopy(model)
    for error, message, format, settings in (
        (ValueError, '"int3"', "int3", {}),
        (ValueError, "activations", "float16", {"activations": True}),
        (ValueError, "'2' cannot be int4: group_size is 24", "int4", {"group_size": 24}),
        (ValueError, "'9' matches no linear layer", {"9": "int8"}, {}),
        (ValueError, "the input of '0' is not finite", "int8", {"calibration": [x / 0]}),
        (ValueError, "calibration is empty", "int8", {"calibration": []}),
        (TypeError, "format is a dtype", torch.int8, {}),
        (KeyboardInterrupt, None, "int4", {"calibration": [x], "progress": interrupt}),
    ):
        with pytest.raises(error, match=message):
            quantize(model, format, **settings)
        assert_same_state(model, before)
    model[2].weight[7, 7] = torch.inf
    with pytest.raises(ValueError, match="the weight of '2' is not finite"):
        quantize(model, "int8")
    assert type(model[0]) is nn.Linear


def test_a_quantised_model_is_not_pruned():
    model, dense = mlp(), mlp()
    with pytest.warns(UserWarning, match="quantize: the calibration data is too little"):
        quantize(model, {"0": "int8"}, calibration=[torch.randn(3, 72)])
    with pytest.raises(ValueError, match="sparsify: the model is quantised"):
        sparsify(model, "2:4")
    with pytest.raises(ValueError, match="recover: the model is quantised"):
        recover(model, dense, [torch.randn(3, 72)])
