"""Carries the patterns of a pruned model through a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from sateen._found_pattern import found_pattern
from sateen.torch import _private as private
from sateen.torch._masks import Sparsity, hold, mask_of, spelled
from sateen.torch._pruning.selection import checked_pattern, is_transposed, linear_layers, weight_of

_CONFIG_ENTRY = "sateen_patterns"
_STATE_ENTRY = "sparsity.pattern"


def restore_sparsity(
    model: torch.nn.Module, state_dict: Mapping[str, torch.Tensor] | None = None
) -> None:
    """Gives a reloaded model its patterns and masks back, in place.

    Args:
        model: A model that `from_pretrained` read from a pruned one's folder, or one whose
            zeros show that something else has pruned it; or, with
            `state_dict`, any model of the pruned one's architecture.
        state_dict: The pruned model's. It is loaded, weights included.

    Raises:
        ValueError: There are no patterns, or they do not fit the layers or their weights. The
            model has not been changed.
        RuntimeError: `load_state_dict` refuses the rest of `state_dict`, having loaded what fits.
    """
    if not isinstance(model, torch.nn.Module) or not isinstance(state_dict, Mapping | None):
        raise TypeError(
            f"restore_sparsity: got a {type(model).__name__} and a {type(state_dict).__name__}; "
            "pass a torch.nn.Module, and a state dict or None"
        )
    patterns = recorded_patterns(model) if state_dict is None else _patterns_in(state_dict)
    if not patterns and state_dict is None:
        patterns = _found_patterns(model)
    if not patterns or not isinstance(patterns, dict):
        raise ValueError(
            "restore_sparsity: found no patterns; pass the state_dict of a pruned model, or a "
            f"model whose config.json has '{_CONFIG_ENTRY}' or whose weights have a pattern's zeros"
        )
    layers = linear_layers(model)
    found = []
    for name, pattern in patterns.items():
        layer = layers.get(name) if state_dict is not None else _find(model, layers, name)
        weight = getattr(layer, "weight", None)
        if state_dict is not None:
            weight = state_dict.get(key_of(name, "weight"))
        if layer is None and name.removeprefix("model.") in layers:
            raise ValueError(
                f"restore_sparsity: '{name}' has the prefix of an optimised model, or of one with "
                "a head; pass the state_dict() of its .model"
            )
        if layer is None or weight is None:
            raise ValueError(
                f"restore_sparsity: '{name}' has a pattern, but is no linear layer with a weight; "
                "use the architecture that was pruned"
            )
        try:
            mask = mask_of(weight, is_transposed(layer), checked_pattern(pattern))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"restore_sparsity: the weight of '{name}' is not {pattern} ({error}); if it was "
                "trained without its mask, prune it again with sparsify"
            ) from None
        found.append((layer, pattern, mask))

    if state_dict is not None:
        for layer in layers.values():
            if isinstance(getattr(layer, "sparsity", None), Sparsity):
                del layer.sparsity
        model.load_state_dict({k: v for k, v in state_dict.items() if not is_pattern(k)})
    for layer, pattern, mask in found:
        hold(layer, pattern, mask.to(layer.get_parameter("weight").device))
    record_patterns(model)


def held_patterns(model: torch.nn.Module) -> dict[str, str]:
    return {
        name: sparsity.name
        for name, layer in model.named_modules()
        if isinstance(sparsity := getattr(layer, "sparsity", None), Sparsity)
    }


def recorded_patterns(model: torch.nn.Module) -> Any:
    """What a Hugging Face model's configuration says, which may be anything."""
    return getattr(getattr(model, "config", None), _CONFIG_ENTRY, None)


def record_patterns(model: Any) -> None:
    """Has `save_pretrained` write the patterns to config.json, and not among the weights.

    `from_pretrained` keeps unknown entries of the one, but warns of and drops those of the other.
    """
    if hasattr(model, "save_pretrained") and hasattr(model, "config"):
        patterns = held_patterns(model)
        setattr(model.config, _CONFIG_ENTRY, patterns)
        ignored = getattr(model, "_keys_to_ignore_on_save", None) or ()
        model._keys_to_ignore_on_save = {
            *ignored,
            *(key_of(name, _STATE_ENTRY) for name in patterns),
        }


def _find(model: Any, layers: dict[str, torch.nn.Module], name: str) -> torch.nn.Module | None:
    """`from_pretrained` may add or leave out a head, which changes how names begin."""
    prefix = f"{getattr(model, 'base_model_prefix', '')}."
    names = (name, prefix + name, name.removeprefix(prefix))
    return next((layers[each] for each in names if each in layers), None)


def _found_patterns(model: torch.nn.Module) -> dict[str, str]:
    layers = linear_layers(model).items()
    found = {
        name: found_pattern(weight_of(x))
        for name, x in layers
        if "weight" in private.parameters_of(x)
    }
    return {name: each[0] for name, each in found.items() if each and not each[1]}


def _patterns_in(state_dict: Mapping[str, torch.Tensor]) -> dict[str, str]:
    return {
        key.removesuffix(_STATE_ENTRY).removesuffix("."): spelled(numbers)
        for key, numbers in state_dict.items()
        if is_pattern(key)
    }


def is_pattern(key: str) -> bool:
    return f".{key}".endswith(f".{_STATE_ENTRY}")


def key_of(layer: str, entry: str) -> str:
    return f"{layer}.{entry}" if layer else entry
