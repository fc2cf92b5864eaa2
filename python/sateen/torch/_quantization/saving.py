"""Loads a quantised model's state dict into a model that is not quantised yet."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sateen.torch import _private as private
from sateen.torch._operators.quantized import BITS
from sateen.torch._optimize import OptimizedModel
from sateen.torch._pruning.saving import is_pattern, key_of, restore_sparsity
from sateen.torch._pruning.selection import linear_layers, weight_of
from sateen.torch._quantization.layers import PARTS, QuantizedLinear, read_settings, settings_key
from sateen.torch._quantization.replacement import class_for, replacing


def restore_quantization(model: nn.Module, state_dict: Mapping[str, Tensor]) -> None:
    """Quantises the layers of `model` that `state_dict` has codes for, and loads all of it.

    Args:
        model: Any model of the quantised one's architecture. It keeps its device and its type.
        state_dict: The quantised model's. Of tied weights, one is enough.

    Raises:
        ValueError: Nothing in `state_dict` is quantised, or an entry, which the message names,
            does not fit. The model has not been changed.
    """
    if not isinstance(model, nn.Module) or not isinstance(state_dict, Mapping):
        raise TypeError(
            f"restore_quantization: got a {type(model).__name__} and a "
            f"{type(state_dict).__name__}; pass a torch.nn.Module and a state dict"
        )
    if isinstance(model, OptimizedModel):
        model = model.model
    formats = {settings_key(format): format for format in BITS}
    split = (key.rpartition(".") for key in state_dict)
    saved = {name: formats[entry] for name, _, entry in split if entry in formats}
    if not saved:
        raise ValueError(
            "restore_quantization: nothing in state_dict is quantised; pass that of a model on "
            "which sateen.torch.quantize has run"
        )
    if any(x.is_meta for x in model.parameters()):
        raise ValueError("restore_quantization: the model is on the meta device; give it memory")
    layers = set(linear_layers(model, QuantizedLinear).values())
    modules, new = dict(model.named_modules(remove_duplicate=False)), {}
    for name, format in saved.items():
        try:
            if (layer := modules.get(name)) is None or layer not in layers:
                raise ValueError("the model has no such linear layer")
            new[layer] = _layer(layer, name, format, state_dict)
        except (TypeError, ValueError) as error:
            cause = str(error).removeprefix("from_parts: ")
            raise ValueError(f"restore_quantization: '{name}' does not fit: {cause}") from None

    with replacing(model, new):
        complete = _completed(model, state_dict)
        if any(map(is_pattern, complete)):
            restore_sparsity(model, complete)
        else:
            model.load_state_dict(complete)


def _layer(
    layer: nn.Module, name: str, format: str, saved: Mapping[str, Tensor]
) -> QuantizedLinear:
    settings = read_settings(saved[key_of(name, settings_key(format))])
    if isinstance(layer, QuantizedLinear):
        shape = layer.out_features, layer.in_features
        dtype, device = layer.dtype, layer.codes.device
    else:
        weight = weight_of(layer)
        shape, dtype, device = (len(weight), weight.shape[1]), weight.dtype, weight.device
    if (columns := settings.pop("columns")) != shape[1]:
        raise ValueError(f"it was saved with {columns} inputs, and has {shape[1]}")
    parts = {part: saved[key] for part in PARTS if (key := key_of(name, part)) in saved}
    if lacking := {"codes", "scales"} - parts.keys():
        raise ValueError(f"state_dict lacks its {' and '.join(sorted(lacking))}")
    parts["codes"] = parts["codes"].to(device)
    bias = private.parameters_of(layer).get("bias")
    settings |= parts | {"format": format}
    return class_for(layer)(shape=shape, dtype=dtype, bias=bias, **settings)


def _completed(model: nn.Module, saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """With all names of tied tensors. `load_state_dict` would refuse only after loading a part."""
    own = {key: x for key, x in model.state_dict(keep_vars=True).items() if not is_pattern(key)}
    by_tensor = {id(own[key]): x for key, x in saved.items() if key in own}
    faults = [f"the model has no {key}" for key in saved if key not in own and not is_pattern(key)]
    for key, tensor in own.items():
        given = saved.get(key, by_tensor.get(id(tensor)))
        if given is None:
            faults.append(f"state_dict lacks {key}")
        elif isinstance(tensor, torch.Tensor) and given.shape != tensor.shape:
            faults.append(f"{key} has shape {list(given.shape)}, not {list(tensor.shape)}")
    if faults:
        more = f", and {len(faults) - 1} more entries do not fit" if len(faults) > 1 else ""
        raise ValueError(
            f"restore_quantization: {faults[0]}{more}; use the architecture that was quantised"
        )
    return {key: by_tensor[id(x)] for key, x in own.items()} | dict(saved)
