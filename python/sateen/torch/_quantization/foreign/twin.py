"""A copy of a model's modules, with Sateen's layers in the place of another library's.

The two share all other tensors, and the model itself is not changed.
"""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor, nn

from sateen.torch import _private as private
from sateen.torch._quantization.foreign import compressed, torchao_tensors
from sateen.torch._quantization.foreign.parts import FLOATS, LayoutError, Stored, lacks
from sateen.torch._quantization.layers import QuantizedLinear


def scheme_of(module: nn.Module) -> Any:
    """That which compressed-tensors has given the module, or None."""
    scheme = vars(module).get("quantization_scheme")
    return scheme if type(scheme).__module__.startswith("compressed_tensors.") else None


def is_foreign(module: nn.Module) -> bool:
    own = module.parameters(recurse=False)
    return scheme_of(module) is not None or any(map(torchao_tensors.is_torchao, own))


def plain_table(table: Any) -> Any:
    """The dict behind a table of tensors that compressed-tensors can offload; else the same."""
    is_cache = type(table).__module__.startswith("compressed_tensors.offload.")
    return getattr(table, "offloaded_values", table) if is_cache else table


def twins(model: nn.Module) -> dict[nn.Module, nn.Module]:
    """Each module's twin. Raises LayoutError, which names a layer that Sateen cannot take."""
    made: dict[nn.Module, nn.Module] = {}

    def twin_of(name: str, module: nn.Module) -> nn.Module:
        if module in made or isinstance(module, torch.jit.ScriptModule):
            return made.setdefault(module, module)
        try:
            _refuse_offloading(module)
            twin = made[module] = _replaced(module) if is_foreign(module) else _copied(module)
        except ValueError as error:
            reason = str(error).removeprefix("from_parts: ")
            raise LayoutError(f"in {name or 'the model'}, {reason}") from None
        for key, child in private.children_of(module).items():
            if child is not None:
                private.children_of(twin)[key] = twin_of(f"{name}.{key}".lstrip("."), child)
        # It would turn the model's own layers into floats.
        if (handle := vars(twin).pop("ct_decompress_hook", None)) is not None:
            private.pre_hooks_of(twin).pop(handle.id, None)
        return twin

    with torch.no_grad():
        twin_of("", model)
    return made


class _PreparedInput(QuantizedLinear):
    input_scales: Tensor | None
    input_bound: float | None

    def forward(self, input: Tensor) -> Tensor:
        x = torchao_tensors.prepared(input, self.input_scales, self.input_bound)
        return super().forward(x).to(input.dtype)


def _refuse_offloading(module: nn.Module) -> None:
    for table in private.members_of(module):
        if plain_table(table) is not table:
            places = {
                str(x).removesuffix(":0") for x in (table.onload_device, table.offload_device)
            }
            if len(places) > 1:
                raise lacks("offloaded layers")


def _copied(module: nn.Module) -> nn.Module:
    if vars(module).get("transform_config"):
        raise lacks("transforms (transform_config)")
    twin = object.__new__(type(module))
    for key, value in vars(module).items():
        value = plain_table(value)
        vars(twin)[key] = copy.copy(value) if isinstance(value, dict | set) else value
    private.redirect(twin, None)
    # As it decompresses, compressed-tensors wraps each module in order to offload it.
    if vars(twin).pop("_original_forward_func", None) is type(module).forward:
        vars(twin).pop("forward", None)
    if "forward" in vars(twin) and any(map(is_foreign, module.modules())):
        raise lacks("quantised layers beneath a replaced forward, as in an offloaded model")
    return twin


def _replaced(module: nn.Module) -> QuantizedLinear:
    if type(module).forward is not nn.Linear.forward:
        raise lacks(f"the quantisation of a {type(module).__name__}")
    if any(module.children()):
        raise lacks("transforms and observers in a quantised layer")
    layer = _from_torchao(module) if scheme_of(module) is None else _from_compressed(module)
    vars(layer).update({x: y.copy() for x, y in private.forward_hooks_of(module).items()})
    return layer.train(module.training)


def _from_torchao(module: Any) -> QuantizedLinear:
    weight = module.weight
    if reason := torchao_tensors.refusal(weight):
        raise LayoutError(reason)
    if "forward" in vars(module):
        raise lacks("quantised layers with a replaced forward")
    parts = torchao_tensors.parts_of(weight)
    factors, bound = torchao_tensors.input_scales(weight), torchao_tensors.input_bound(weight)
    if factors is None and bound is None:
        return parts.layer(QuantizedLinear, weight.dtype, module.bias)
    layer = parts.layer(_PreparedInput, weight.dtype, module.bias)
    layer.register_buffer("input_scales", factors)
    layer.input_bound = bound
    return layer


def _from_compressed(module: Any) -> QuantizedLinear:
    scheme = scheme_of(module).model_dump(mode="json")
    if not scheme.get("weights"):
        raise lacks("quantised activations without quantised weights")
    if not getattr(module, "quantization_enabled", True):
        raise LayoutError("quantisation is switched off")
    tensors = dict((*module.named_parameters(), *module.named_buffers()))
    if any(x.is_meta for x in tensors.values()):
        raise lacks("offloaded layers")
    stored = Stored(tensors)
    stored.drop("bias")
    status = module.quantization_status
    parts = compressed.read(scheme, getattr(status, "value", status), stored)
    stored.finish()
    dtype = module.weight_scale.dtype
    return parts.layer(QuantizedLinear, dtype if dtype in FLOATS else torch.float32, module.bias)
