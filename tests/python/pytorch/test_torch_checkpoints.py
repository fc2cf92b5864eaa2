"""`load_quantized` and the command line, on other libraries' checkpoints."""

import json

import pytest
import torch
import transformers
from torch.testing import assert_close

from checkpoints import save_model
from quantized_checkpoints import (
    LAYERS,
    llama,
    rewrite,
    save_awq,
    save_compressed,
    save_fp8,
    save_gptq,
)
from sateen.cli import main
from sateen.torch import QuantizedLinear, _private, load_quantized

pytestmark = pytest.mark.usefixtures("inference")

IDS = torch.arange(12).view(2, 6)
UP, DOWN = "model.layers.0.mlp.up_proj", "model.layers.0.mlp.down_proj"
INT4 = {"num_bits": 4, "strategy": "group", "group_size": 32}
INT8, FP8 = {"strategy": "channel"}, {"type": "float", "strategy": "channel"}
BY_TOKEN, STATIC = {"strategy": "token", "dynamic": True}, {"strategy": "tensor"}


def quantized(model):
    return {name: x for name, x in model.named_modules() if isinstance(x, QuantizedLinear)}


def check(model, reference, device, layers=LAYERS):
    assert len(quantized(model)) == layers
    for name, layer in quantized(model).items():
        assert_close(layer.weight, reference.get_submodule(name).weight, atol=1e-7, rtol=1e-6)
    assert_close(model.to(device)(IDS.to(device))[0].cpu(), reference(IDS)[0], atol=1e-4, rtol=0)


def decompressed(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model(IDS)
    return model


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"desc_act": True},
        {"desc_act": True, "group_size": 64},  # the last group is short
        {"group_size": -1, "checkpoint_format": "gptq_v2"},
        {"bits": 8, "desc_act": True},
        {"bits": 8, "checkpoint_format": "gptq_v2"},
        {"meta": {"quantizer": ["gptqmodel:2.2.0"]}},
        {"meta": {"quantizer": ["gptqmodel:2.2.0"]}, "bits": 8},
    ],
    ids=str,
)
def test_gptq(tmp_path, device, settings):
    reference = save_gptq(tmp_path, llama(), **settings)
    check(load_quantized(tmp_path), reference, device)


def test_gptq_layers_with_settings_of_their_own(tmp_path, device):
    reference = save_gptq(tmp_path, llama(), bits=8, group_size=16)
    own = {"+:.*": {"bits": 8, "group_size": 16}}
    rewrite(tmp_path, settings=lambda x: x.update(bits=4, group_size=128, dynamic=own))
    check(load_quantized(tmp_path), reference, device)


def test_awq(tmp_path, device):
    reference = save_awq(tmp_path, llama())
    check(load_quantized(tmp_path), reference, device)


@pytest.mark.parametrize(("block", "input_scale"), [((128, 128), None), (None, 0.25)])
def test_fp8(tmp_path, device, block, input_scale):
    reference = save_fp8(tmp_path, llama(160, 272), block, input_scale)
    check(load_quantized(tmp_path, activations=False), reference, device)
    layer = load_quantized(tmp_path).get_submodule(UP)
    assert (layer.format, layer.activations, layer.activation_scale) == ("fp8", True, input_scale)


@pytest.mark.parametrize(
    ("weights", "layout"),
    [
        (INT4, None),
        (INT4 | {"symmetric": False}, None),
        (INT4, "naive-quantized"),
        (INT4 | {"symmetric": False}, "dense"),
        (INT8 | {"symmetric": False}, None),
        ({"strategy": "tensor", "symmetric": False}, "int-quantized"),
        (FP8, None),
        (FP8 | {"strategy": "block", "block_structure": [64, 64]}, None),
    ],
    ids=str,
)
def test_compressed_tensors(tmp_path, device, weights, layout):
    model = llama()
    save_compressed(tmp_path, model, {"weights": weights}, layout=layout)
    if layout == "dense":
        from compressed_tensors.quantization import fake_quantize

        for layer in filter(lambda x: hasattr(x, "weight_scale"), model.modules()):
            table = layer.weight_scale, layer.weight_zero_point
            layer.weight.copy_(
                fake_quantize(layer.weight, *table, layer.quantization_scheme.weights)
            )
    check(load_quantized(tmp_path), model if layout == "dense" else decompressed(tmp_path), device)


@pytest.mark.parametrize(
    ("weights", "inputs", "rounds", "tolerance"),
    [
        (INT8, STATIC, True, 1e-5),
        (FP8, STATIC | {"type": "float"}, True, 1e-5),
        (FP8, BY_TOKEN | {"type": "float"}, True, 1e-5),
        (INT4, BY_TOKEN, True, 0.02),  # the package divides by 127.5
        (INT8, BY_TOKEN | {"symmetric": False}, False, 0.02),
        (INT8, BY_TOKEN | {"strategy": "group", "group_size": 32}, False, 0.02),
    ],
    ids=str,
)
def test_activations(tmp_path, weights, inputs, rounds, tolerance):
    save_compressed(tmp_path, llama(), {"weights": weights, "input_activations": inputs})
    ours, theirs = (x(tmp_path).get_submodule(UP) for x in (load_quantized, decompressed))
    assert ours.activations == rounds
    x = torch.randn(1, 9, 64) * 2  # some of it lies beyond a static scale's range
    assert (ours(x) - theirs(x)).norm() < tolerance * theirs(x).norm()


def test_config_groups_in_shards(tmp_path, device):
    groups = (
        {"weights": INT4},
        {"weights": FP8, "targets": ["re:.*mlp"]},
        {"weights": INT8, "targets": [DOWN]},
    )
    save_compressed(tmp_path, llama(), *groups, max_shard_size=4000)
    files = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    assert files[f"{UP}.weight"] != files[f"{UP}.weight_scale"]
    model = load_quantized(tmp_path)
    assert [x.format for x in quantized(model).values()] == ["int4"] * 4 + ["fp8", "fp8", "int8"]
    check(model, decompressed(tmp_path), device)
    (tmp_path / files[f"{UP}.weight"]).unlink()
    with pytest.raises(OSError, match=files[f"{UP}.weight"]):
        load_quantized(tmp_path)


def test_compressed_tensors_in_activation_order(tmp_path):
    """The package no longer writes it."""
    save_compressed(tmp_path, llama(), {"weights": INT4})
    plain, groups = decompressed(tmp_path).get_submodule(UP), torch.randperm(64) // 32
    rewrite(tmp_path, lambda x: x.update({f"{UP}.weight_g_idx": groups.int()}))
    codes = plain.weight / plain.weight_scale.repeat_interleave(32, 1)
    found = load_quantized(tmp_path).get_submodule(UP).weight
    assert_close(found, codes * plain.weight_scale[:, groups])


def test_transposed_layers_a_tied_head_and_another_class(tmp_path, device):
    config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=1, n_head=2)
    gpt = transformers.GPT2LMHeadModel(config).eval()
    gpt.generation_config.max_new_tokens = 3
    reference, model = save_gptq(tmp_path, gpt), load_quantized(tmp_path)
    assert model.lm_head.weight is model.transformer.wte.weight
    assert model.generation_config.max_new_tokens == 3
    check(model, reference, device, 4)
    body = load_quantized(tmp_path, model_class=transformers.AutoModel)
    check(body, reference.transformer, device, 4)


def test_no_float_weight_is_made(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # other threads would not be watched
    save_gptq(tmp_path, llama(), desc_act=True)
    sizes = []

    def see(operator, arguments, result):
        if isinstance(result, torch.Tensor) and result.is_floating_point() and not result.is_meta:
            sizes.append(result.untyped_storage().nbytes() // result.element_size())

    with _private.Watcher(see):
        model = load_quantized(tmp_path, dtype=torch.bfloat16)
    assert max(sizes) == model.lm_head.weight.numel() < 64 * 64
    assert model(IDS).logits.dtype == torch.bfloat16


def changed(key, change):
    return {"tensors": lambda state: state.update({f"{UP}.{key}": change(state[f"{UP}.{key}"])})}


def without(*keys):
    return {"tensors": lambda state: [state.pop(f"{UP}.{key}") for key in keys]}


def having(**settings):
    return {"settings": lambda each: each.update(settings)}


def weights_having(**settings):
    return {"settings": lambda each: each["config_groups"]["group_0"]["weights"].update(settings)}


def save_w4a16(folder, model):
    save_compressed(folder, model, {"weights": INT4})


@pytest.mark.parametrize(
    ("save", "damage", "message"),
    [
        (save_gptq, having(bits=3), "_proj, Sateen lacks weights of 3 bits"),
        (save_gptq, having(checkpoint_format="marlin"), "_proj, Sateen lacks GPTQ's marlin"),
        (save_gptq, having(group_size=16), r"_proj, scales has shape \[3, 64\], .* \[6, 64\]"),
        (save_gptq, having(group_size="all"), "group_size is 'all'"),
        (save_gptq, having(meta=7), "a setting has the wrong type"),
        (save_gptq, having(quant_method="hqq"), "lacks the method hqq"),
        (save_gptq, having(load_in_4bit=True, bnb_4bit_quant_type="nf4"), r"bitsandbytes \(nf4"),
        (save_gptq, without("qzeros"), "up_proj, qzeros is missing"),
        (save_gptq, without("qzeros", "qweight", "scales", "g_idx"), "up_proj.weight, which"),
        (save_gptq, changed("scales", lambda x: x / 0), "up_proj, scales has a value that is NaN"),
        (save_gptq, changed("g_idx", torch.zeros_like), "up_proj, g_idx does not make groups"),
        (save_gptq, changed("qweight", torch.Tensor.short), "up_proj, qweight is int16"),
        (save_awq, having(version="GEMV"), "_proj, Sateen lacks AWQ's gemv layout"),
        (save_fp8, changed("weight", lambda x: x.to(torch.float8_e5m2)), "up_proj, .*e5m2"),
        (save_fp8, changed("weight", lambda x: x[:80]), r"up_proj.weight has shape \[80, 64\]"),
        (save_fp8, changed("weight", lambda x: torch.full_like(x, torch.nan)), "up_proj, .*NaN"),
        (save_fp8, without("weight_scale_inv"), "up_proj, weight_scale_inv is missing"),
        (save_w4a16, weights_having(type="float"), "_proj, Sateen lacks FP4"),
        (save_w4a16, weights_having(symmetric=False), "weight_zero_point is missing"),
        (save_w4a16, weights_having(actorder="group"), "weight_g_idx is missing"),
        (save_w4a16, having(kv_cache_scheme=FP8), "a quantised KV cache"),
        (save_w4a16, having(transform_config={"config_groups": {}}), "lacks transforms"),
        (save_w4a16, having(sparsity_config={"format": "sparse-24-bitmask"}), "24-bitmask"),
        (save_w4a16, having(ignore=["re:.*up_proj"]), "up_proj, .* `ignore` names it"),
        (
            save_w4a16,
            {"tensors": lambda x: x.update({f"{UP}.weight_global_scale": torch.ones(1)})},
            "up_proj, its scheme has no use for weight_global_scale",
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_refusals(tmp_path, save, damage, message):
    save(tmp_path, llama())
    rewrite(tmp_path, **damage)
    with pytest.raises(ValueError, match=message):
        load_quantized(tmp_path)


def test_other_checkpoints_are_refused(tmp_path):
    llama().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="no quantization_config; use from_pretrained"):
        load_quantized(tmp_path)
    save_compressed(tmp_path, llama(), {"weights": INT8, "targets": ["Embedding"]})
    with pytest.raises(ValueError, match="embed_tokens, Sateen lacks quantised weights in"):
        load_quantized(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged"):
        load_quantized(tmp_path)


def test_merged_experts_are_refused(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 50}
    config = transformers.MixtralConfig(num_attention_heads=8, num_local_experts=2, **sizes)
    transformers.MixtralForCausalLM(config).save_pretrained(tmp_path)

    def to_fp8(state):
        for key in [key for key in state if ".experts." in key]:
            state |= {key: state[key].to(torch.float8_e4m3fn), f"{key}_scale": torch.ones(())}

    rewrite(tmp_path, to_fp8, lambda each: each.update(quant_method="fp8"))
    with pytest.raises(ValueError, match=r"experts\.0\.w1, Sateen lacks quantised experts"):
        load_quantized(tmp_path)


def test_command_line(tmp_path, device, capsys):
    folder, engine = tmp_path / "model", tmp_path / "model.sateen"
    model = transformers.BertModel.from_pretrained(save_model(folder, "BertModel"))
    floats = (folder / "model.safetensors").stat().st_size
    save_gptq(folder, model, desc_act=True)
    command = ["build", str(folder), "-o", str(engine), "--device", device]
    assert main(command) == 0
    assert "agrees with PyTorch" in capsys.readouterr().out
    assert engine.stat().st_size < floats / 3
    rewrite(folder, settings=lambda each: each.update(bits=2))
    assert main([*command[:3], str(tmp_path / "other.sateen")]) != 0
    assert "Sateen lacks weights of 2 bits" in capsys.readouterr().err
