"""Which layers of a model are pruned or quantised, and how."""

from __future__ import annotations

import difflib
import sys
from collections import Counter
from collections.abc import Callable, Container, Mapping
from fnmatch import fnmatchcase

import torch

import sateen as st
from sateen._arrays.torch_adapter import ADAPTER
from sateen.torch._importer.operands import type_name
from sateen.torch._pruning.checks import PRUNING, Words
from sateen.torch._quantization.foreign.twin import is_foreign
from sateen.torch._quantization.layers import QuantizedLinear, QuantizedPointwise
from sateen.torch._report import without_indices

AUTO = "auto"
_CONV1D_HOME = "transformers.pytorch_utils"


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


def linear_layers(model: torch.nn.Module, *also: type) -> dict[str, torch.nn.Module]:
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, (torch.nn.Linear, *also))
        or is_transposed(module)
        or is_pointwise(module)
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
    """The pattern as the core spells it. The error for a bad one names no function."""
    one = torch.zeros(1, 1, dtype=torch.float32, device="cpu")
    try:
        return st.sparse.prune(one, pattern).pattern
    except ValueError as error:
        raise ValueError(str(error).removeprefix("prune: ")) from None


def block_shape(pattern: str) -> tuple[int, int]:
    """V and M of a checked pattern."""
    *v, _, m = map(int, pattern.split(":"))
    return v[0] if v else 1, m


def refuse_quantized(function: str, model: torch.nn.Module) -> None:
    for name, layer in model.named_modules():
        if isinstance(layer, QuantizedLinear) or is_foreign(layer):
            how = layer.format if isinstance(layer, QuantizedLinear) else "another library's"
            raise ValueError(
                f"{function}: the model is quantised ('{name}' is {how}); prune and "
                "recover a float one, and quantise that afterwards"
            )


def select_patterns(
    model: torch.nn.Module, patterns: str | Mapping[str, str | None]
) -> tuple[dict[str, str], dict[str, str]]:
    refuse_quantized("sparsify", model)

    def checked(pattern: str) -> str:
        try:
            return AUTO if pattern == AUTO else checked_pattern(pattern)
        except ValueError as error:
            raise ValueError(f"sparsify: {error}") from None

    return select(PRUNING, model, patterns, checked)


def select(
    words: Words,
    model: torch.nn.Module,
    settings: str | Mapping[str, str | None],
    checked: Callable[[str], str],
    obstacle: Callable[[torch.nn.Module], str | None] = lambda _: None,
    unties: bool = False,
) -> tuple[dict[str, str], dict[str, str]]:
    """The setting of each layer to change, and the reason for each other linear layer, by name.

    `obstacle` gives the caller's own reason to leave a layer alone. With `unties`, a tied layer is
    taken by its exact name, since the caller gives it a weight of its own.
    """
    function, verb, participle, kind, example, _ = words
    layers = linear_layers(model, QuantizedLinear)
    if not layers:
        raise ValueError(
            f"{function}: the model has no nn.Linear or Conv1D layer to {verb}, and no 1x1 "
            "convolution"
        )
    head = f"the output head, which is {participle} only by its exact name"
    untied = settings if unties and not isinstance(settings, str) else {}
    obstacles = dict.fromkeys(_heads(model, layers), head)
    obstacles |= _obstacles(model, layers, obstacle, untied)
    chosen: dict[str, str | None] = {}
    for key, setting in ({"*": settings} if isinstance(settings, str) else settings).items():
        matches = [key] if key in layers else [name for name in layers if fnmatchcase(name, key)]
        if not matches:
            nearest = difflib.get_close_matches(key, layers, n=1, cutoff=0)[0]
            raise ValueError(
                f"{function}: '{key}' matches no linear layer; use a name from named_modules(), "
                f"such as '{nearest}', or a glob"
            )
        if setting is None:
            chosen |= dict.fromkeys(matches)
            continue
        if obstacles.get(key) == head:
            del obstacles[key]
        free = [name for name in matches if name not in obstacles]
        if not free:
            raise ValueError(
                f"{function}: '{key}' matches no layer that can be {participle} ('{matches[0]}' is "
                f"{obstacles[matches[0]]}); name other layers"
            )
        chosen |= dict.fromkeys(free, checked(setting))

    taken = {name: each for name in layers if (each := chosen.get(name))}
    if not taken:
        raise ValueError(
            f"{function}: no layer has a {kind}; give one, such as {{'*': '{example}'}}"
        )
    others = (name for name in layers if name not in taken)
    return taken, {name: obstacles.get(name, f"given no {kind}") for name in others}


def _obstacles(
    model: torch.nn.Module,
    layers: dict[str, torch.nn.Module],
    own: Callable[[torch.nn.Module], str | None],
    untied: Container[str],
) -> dict[str, str]:
    owners = Counter(
        id(each) for module in model.modules() for each in module.parameters(recurse=False)
    )
    obstacles = {}
    for name, layer in layers.items():
        if isinstance(layer, QuantizedLinear) or is_foreign(layer):
            obstacles[name] = "quantised already"
            continue
        weight = layer.weight
        if hasattr(layer, "weight_mask"):
            obstacles[name] = "masked by torch.nn.utils.prune, until its remove(layer, 'weight')"
        elif not ADAPTER.is_plain(type(weight)):
            obstacles[name] = f"held as {type(weight).__name__}, not as plain floats"
        elif not isinstance(weight, torch.nn.Parameter):
            obstacles[name] = "computed from other parameters"
        elif owners[id(weight)] > 1 and name not in untied:
            obstacles[name] = "tied to another module's weight"
        elif weight.is_meta or torch.nn.parameter.is_lazy(weight) or not weight.numel():
            obstacles[name] = "without values"
        elif weight.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            obstacles[name] = f"{type_name(weight.dtype)}, not float32, float16 or bfloat16"
        elif reason := own(layer):
            obstacles[name] = reason
    return obstacles


def _heads(model: torch.nn.Module, layers: dict[str, torch.nn.Module]) -> list[str]:
    """The layer that the model declares as its head, and the last one unless it is repeated."""
    declared = getattr(model, "get_output_embeddings", lambda: None)()
    heads = [name for name, layer in layers.items() if layer is declared]
    # A classifier's last linear layer may have convolutions after it in `named_modules`.
    convolutions = torch.nn.Conv2d, QuantizedPointwise
    for kind in (layers, {k: x for k, x in layers.items() if not isinstance(x, convolutions)}):
        forms = [(without_indices(name), _sizes(layer)) for name, layer in kind.items()]
        if len(forms) > 1 and forms[-1] not in forms[:-1]:
            heads.append(next(reversed(kind)))
    return heads


def _sizes(layer: torch.nn.Module) -> tuple[object, object]:
    """K and N, which a lazy or computed weight could not be asked for."""
    if is_pointwise(layer):
        return layer.in_channels, layer.out_channels
    return (layer.nx, layer.nf) if is_transposed(layer) else (layer.in_features, layer.out_features)
