"""Which layers of a model are pruned, and to which pattern."""

from __future__ import annotations

import difflib
import sys
from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatchcase

import torch

import sateen as st
from sateen._arrays.torch_adapter import ADAPTER
from sateen.torch._importer.operands import type_name
from sateen.torch._report import without_indices

AUTO = "auto"
_CONV1D_HOME = "transformers.pytorch_utils"
_HEAD = "the output head, which is pruned only by its exact name"


def is_transposed(layer: torch.nn.Module) -> bool:
    """Whether it is Hugging Face's Conv1D, a linear layer whose weight is [K, N]."""
    utilities = sys.modules.get(_CONV1D_HOME)
    return utilities is not None and isinstance(layer, utilities.Conv1D)


def is_pointwise(layer: torch.nn.Module) -> bool:
    """Whether it is a convolution that is a linear layer on each pixel."""
    return (
        isinstance(layer, torch.nn.Conv2d)
        and (layer.kernel_size, layer.stride, layer.groups) == ((1, 1), (1, 1), 1)
        and layer.padding in ((0, 0), "same", "valid")
    )


def is_plain_linear(layer: torch.nn.Module) -> bool:
    """Whether it does nothing but the product along its input's last axis, and the bias."""
    bases = (each for each in type(layer).__mro__ if "forward" in vars(each))
    home = next(bases).__module__
    return "forward" not in vars(layer) and home in ("torch.nn.modules.linear", _CONV1D_HOME)


def linear_layers(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) or is_transposed(module) or is_pointwise(module)
    }


def as_matrix(weight: torch.Tensor, transposed: bool) -> torch.Tensor:
    """An [N, K] view."""
    return weight.T if transposed else weight[:, :, 0, 0] if weight.ndim == 4 else weight


def weight_of(layer: torch.nn.Module) -> torch.Tensor:
    """The weight as an [N, K] view that needs no gradient."""
    return as_matrix(layer.get_parameter("weight").detach(), is_transposed(layer))


def channels_last(layer: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The layer's input or output, with its channels as the last axis."""
    return x.movedim(-3, -1) if is_pointwise(layer) else x


def checked_pattern(pattern: str) -> str:
    """The pattern as the core spells it. The core refuses a bad one."""
    return st.sparse.prune(torch.zeros(1, 1, dtype=torch.float32, device="cpu"), pattern).pattern


def block_shape(pattern: str) -> tuple[int, int]:
    """V and M of a checked pattern."""
    *v, _, m = map(int, pattern.split(":"))
    return v[0] if v else 1, m


def select(
    model: torch.nn.Module, patterns: str | Mapping[str, str | None]
) -> tuple[dict[str, str], dict[str, str]]:
    """The pattern of each layer to prune, and the reason for each other linear layer, by name."""
    layers = linear_layers(model)
    if not layers:
        raise ValueError(
            "sparsify: the model has no nn.Linear or Conv1D layer to prune, and no 1x1 convolution"
        )
    obstacles = _obstacles(model, layers)
    chosen: dict[str, str | None] = {}
    for key, pattern in ({"*": patterns} if isinstance(patterns, str) else patterns).items():
        matches = [key] if key in layers else [name for name in layers if fnmatchcase(name, key)]
        if not matches:
            nearest = difflib.get_close_matches(key, layers, n=1, cutoff=0)[0]
            raise ValueError(
                f"sparsify: '{key}' matches no linear layer; use a name from named_modules(), "
                f"such as '{nearest}', or a glob"
            )
        if pattern is None:
            chosen |= dict.fromkeys(matches)
            continue
        if obstacles.get(key) == _HEAD:
            del obstacles[key]
        free = [name for name in matches if name not in obstacles]
        if not free:
            raise ValueError(
                f"sparsify: '{key}' matches no layer that can be pruned ('{matches[0]}' is "
                f"{obstacles[matches[0]]}); name other layers"
            )
        chosen |= dict.fromkeys(free, AUTO if pattern == AUTO else checked_pattern(pattern))

    pruned = {name: each for name in layers if (each := chosen.get(name))}
    if not pruned:
        raise ValueError("sparsify: no layer has a pattern; give one, such as {'*': '2:4'}")
    others = (name for name in layers if name not in pruned)
    return pruned, {name: obstacles.get(name, "given no pattern") for name in others}


def _obstacles(model: torch.nn.Module, layers: dict[str, torch.nn.Module]) -> dict[str, str]:
    owners = Counter(
        id(each) for module in model.modules() for each in module.parameters(recurse=False)
    )
    obstacles = dict.fromkeys(_heads(model, layers), _HEAD)
    for name, layer in layers.items():
        weight = layer.weight
        if hasattr(layer, "weight_mask"):
            obstacles[name] = "masked by torch.nn.utils.prune, until its remove(layer, 'weight')"
        elif not ADAPTER.is_plain(type(weight)):
            obstacles[name] = f"held as {type(weight).__name__}, not as plain floats"
        elif not isinstance(weight, torch.nn.Parameter):
            obstacles[name] = "computed from other parameters"
        elif owners[id(weight)] > 1:
            obstacles[name] = "tied to another module's weight"
        elif weight.is_meta or torch.nn.parameter.is_lazy(weight) or not weight.numel():
            obstacles[name] = "without values"
        elif weight.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            obstacles[name] = f"{type_name(weight.dtype)}, not float32, float16 or bfloat16"
    return obstacles


def _heads(model: torch.nn.Module, layers: dict[str, torch.nn.Module]) -> list[str]:
    """The layer that the model declares as its head, and the last one unless it is repeated."""
    declared = getattr(model, "get_output_embeddings", lambda: None)()
    heads = [name for name, layer in layers.items() if layer is declared]
    # A classifier's last linear layer may have convolutions after it in `named_modules`.
    for kind in (layers, {name: x for name, x in layers.items() if not is_pointwise(x)}):
        forms = [(without_indices(name), _sizes(layer)) for name, layer in kind.items()]
        if len(forms) > 1 and forms[-1] not in forms[:-1]:
            heads.append(next(reversed(kind)))
    return heads


def _sizes(layer: torch.nn.Module) -> tuple[object, object]:
    """K and N, which a lazy or computed weight could not be asked for."""
    if is_pointwise(layer):
        return layer.in_channels, layer.out_channels
    return (layer.nx, layer.nf) if is_transposed(layer) else (layer.in_features, layer.out_features)
