"""Writes quantised checkpoints: with compressed-tensors, or from a layout's description."""

import json

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from transformers.pytorch_utils import Conv1D

LAYERS = 7  # of `llama`, beside its head


def llama(width=64, hidden=96):
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=width,
        intermediate_size=hidden,
        num_hidden_layers=1,
        num_attention_heads=2,
        attention_bias=True,
        initializer_range=0.1,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    nn.init.normal_(model.model.layers[0].self_attn.q_proj.bias)
    return model


def rewrite(folder, tensors=lambda _: None, settings=lambda _: None):
    """Each function may change its dict."""
    file, config = folder / "model.safetensors", json.loads((folder / "config.json").read_text())
    state = {name: each.clone() for name, each in load_file(file).items()}
    tensors(state)
    settings(config.setdefault("quantization_config", {}))
    save_file({name: each.contiguous() for name, each in state.items()}, file)
    (folder / "config.json").write_text(json.dumps(config))


def save_with(folder, model, write, settings):
    """`write(N, K)` gives a layer's tensors and the weight that they mean, which `model` gets."""
    model.save_pretrained(folder)

    def replace(state):
        for name, layer in model.named_modules():
            if isinstance(layer, nn.Linear | Conv1D) and layer is not model.get_output_embeddings():
                weight = layer.weight.data.T if isinstance(layer, Conv1D) else layer.weight.data
                tensors, meant = write(*weight.shape)
                weight.copy_(meant)
                del state[f"{name}.weight"]
                state |= {f"{name}.{key}": each for key, each in tensors.items()}

    rewrite(folder, replace, lambda each: each.update(settings))
    return model


def words(values, bits, places=None):
    """Packs the last axis into int32. Field i of a word holds the value at `places[i]`."""
    values = values.numpy().astype(np.uint32).reshape(*values.shape[:-1], -1, 32 // bits)
    total = sum(values[..., at] << bits * i for i, at in enumerate(places or range(32 // bits)))
    return torch.from_numpy(total.view(np.int32))


def _unsigned(rows, columns, bits, group_size, shuffled=False):
    """Codes [K, N], zero points and scales [groups, N], each column's group, and the weight."""
    groups = torch.arange(columns) // (columns if group_size == -1 else group_size)
    table = int(groups[-1]) + 1, rows
    groups = groups[torch.randperm(columns)] if shuffled else groups
    codes, zeros = torch.randint(2**bits, (columns, rows)), torch.randint(2**bits, table)
    scales = ((torch.rand(table) + 0.5) / 2**bits / 4).half()
    return codes, zeros, scales, groups, ((codes - zeros[groups]) * scales[groups].float()).T


def save_gptq(folder, model, bits=4, group_size=32, desc_act=False, **more):
    def write(rows, columns):
        codes, zeros, scales, groups, weight = _unsigned(rows, columns, bits, group_size, desc_act)
        if more.get("checkpoint_format") == "gptq_v2":
            stored = words(zeros, bits)
        elif "meta" in more:
            stored = words(zeros, bits) - words(torch.ones_like(zeros), bits)
        else:
            stored = words((zeros - 1) % 2**bits, bits)
        packed = words(codes.T, bits).T
        return {
            "qweight": packed,
            "qzeros": stored,
            "scales": scales,
            "g_idx": groups.int(),
        }, weight

    settings = {"bits": bits, "group_size": group_size, "desc_act": desc_act, "sym": False}
    return save_with(folder, model, write, {"quant_method": "gptq", **settings, **more})


def save_awq(folder, model, group_size=32):
    def write(rows, columns):
        codes, zeros, scales, _, weight = _unsigned(rows, columns, 4, group_size)
        packed, stored = (words(x, 4, [0, 2, 4, 6, 1, 3, 5, 7]) for x in (codes, zeros))
        return {"qweight": packed, "qzeros": stored, "scales": scales}, weight

    settings = {"bits": 4, "group_size": group_size, "version": "gemm", "zero_point": True}
    return save_with(folder, model, write, {"quant_method": "awq", **settings})


def save_fp8(folder, model, block=(128, 128), input_scale=None):
    def write(rows, columns):
        height, width = block or (rows, columns)
        codes = (torch.randn(rows, columns) * 100).clamp(-448, 448).to(torch.float8_e4m3fn)
        scales = (torch.rand(-(-rows // height), -(-columns // width)) + 0.5) / 1000
        each = scales[torch.arange(rows) // height][:, torch.arange(columns) // width]
        tensors = {"weight_scale_inv": scales} if block else {"weight_scale": scales.reshape(())}
        if input_scale:
            tensors["input_scale"] = torch.tensor(input_scale)
        return {"weight": codes, **tensors}, codes.float() * each

    rounding = "static" if input_scale else "dynamic"
    settings = {"quant_method": "fp8", "activation_scheme": rounding, "weight_block_size": block}
    return save_with(folder, model, write, settings)


def calibrated(model, *groups, ignore=("lm_head",)):
    """Has compressed-tensors prepare the model, and gives it scales in the place of an observer."""
    from compressed_tensors import quantization as q
    from compressed_tensors.quantization.utils import calculate_qparams

    schemes = {f"group_{i}": {"targets": ["Linear"], **each} for i, each in enumerate(groups)}
    config = q.QuantizationConfig(config_groups=schemes, ignore=list(ignore))
    q.apply_quantization_config(model, config, show_progress=False)
    for layer in filter(lambda x: hasattr(x, "quantization_scheme"), model.modules()):
        scheme, layer.quantization_status = layer.quantization_scheme, q.QuantizationStatus.FROZEN
        for name, rule, size in (
            ("weight", scheme.weights, 0.2),
            ("input", scheme.input_activations, 3),
        ):
            if (scale := getattr(layer, f"{name}_scale", None)) is not None:
                least, most = (size * (torch.rand_like(scale) + 0.5) for _ in range(2))
                scales, zero_points = calculate_qparams(-least, most, rule)
                scale.data.copy_(scales)
                getattr(layer, f"{name}_zero_point").data.copy_(zero_points)
    return model


def save_compressed(folder, model, *groups, layout=None, **options):
    from compressed_tensors import ModelCompressor

    compressor = ModelCompressor.from_pretrained_model(calibrated(model, *groups), layout)
    compressor.compress_model(model)
    model.save_pretrained(folder, **options)
    compressor.update_config(folder)
    return folder
