"""Loads a quantised Hugging Face checkpoint without its library, and without float weights.

transformers gets a placeholder for each quantised weight: one element, with strides of 0. It then
renames, checks and ties as for any checkpoint, and where a placeholder ends up, its layer goes.
"""

from __future__ import annotations

import contextlib
import copy
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from sateen.torch import _private as private
from sateen.torch._operators.quantized import BITS
from sateen.torch._pruning.selection import is_plain_linear, is_transposed
from sateen.torch._quantization.foreign import compressed
from sateen.torch._quantization.foreign.fp8 import read_fp8
from sateen.torch._quantization.foreign.gptq import read_awq, read_gptq
from sateen.torch._quantization.foreign.parts import FLOATS, LayoutError, Parts, Stored, lacks
from sateen.torch._quantization.layers import QuantizedLinear, QuantizedTransposed, settings_key

_READERS: dict[str, Callable[[Mapping[str, Any], str, Stored], Parts]] = {
    "compressed-tensors": compressed.read_saved,
    "gptq": read_gptq,
    "awq": read_awq,
    "fp8": read_fp8,
}
# A layer with any of these is quantised.
_SIGNS = {"qweight", "qzeros", "g_idx", "weight_packed", "weight_scale", "weight_scale_inv"}
_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"


def load_quantized(
    name: str | os.PathLike[str],
    *,
    model_class: Any = None,
    dtype: torch.dtype | None = None,
    activations: bool = True,
    revision: str | None = None,
) -> Any:
    """Returns a Hugging Face model whose quantised layers are `QuantizedLinear`, on the CPU.

    It reads the safetensors files of compressed-tensors, GPTQ, AWQ and FP8 checkpoints itself, and
    never makes their weights floats. No code that comes with the checkpoint is run. It also
    reads what `save_pretrained` wrote of a model that Sateen has quantised.

    Args:
        name: A folder, or a model on the hub.
        model_class: A class of transformers, such as `AutoModel`; by default the saved one.
        dtype: That of the activations and the other weights; by default the checkpoint's.
        activations: False leaves the activations unrounded, whatever the scheme says.
        revision: A branch, a tag or a commit on the hub.

    Raises:
        ValueError: Sateen lacks the scheme, or a tensor is wrong. The message names the layer.
        OSError: A file cannot be found.
    """
    import transformers

    if not isinstance(name, str | os.PathLike):
        raise TypeError(f"load_quantized: name is {name!r}; pass a folder or a model's name")
    if dtype not in (None, *FLOATS):
        raise TypeError(f"load_quantized: dtype is {dtype!r}; pass float32, float16 or bfloat16")
    name = os.fspath(name)
    if os.path.isabs(name) and not os.path.isdir(name):
        raise FileNotFoundError(f"load_quantized: there is no folder {name}")
    config = transformers.AutoConfig.from_pretrained(
        name, revision=revision, trust_remote_code=False
    )
    loader = model_class or saved_class(config) or transformers.AutoModel
    dtype = dtype or (config.dtype if config.dtype in FLOATS else torch.float32)
    try:
        model, missing = load(name, loader, config, dtype, activations, revision)
    except LayoutError as error:
        raise ValueError(f"load_quantized: cannot load {name}: {error}") from None
    if missing:
        raise ValueError(
            f"load_quantized: {name} lacks {len(missing)} weights of {type(model).__name__}, such "
            f"as {missing[0]}, which would be random"
        )
    return model


def saved_class(config: Any) -> Any:
    """None unless transformers includes it."""
    import transformers

    found = getattr(transformers, (config.architectures or [""])[0], None)
    is_model = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
    return found if is_model else None


def settings_of(config: Any) -> Any:
    holders = config, config.get_text_config(decoder=True)
    return next(filter(None, (getattr(x, "quantization_config", None) for x in holders)), None)


def load(
    name: str,
    loader: Any,
    config: Any,
    dtype: torch.dtype,
    activations: bool = True,
    revision: str | None = None,
) -> tuple[nn.Module, list[str]]:
    """The model, and the weights that the checkpoint lacks. Raises LayoutError."""
    if is_saved_by_sateen(name, config, revision):
        return _restored(name, loader, config, dtype, revision), []
    settings, config = _checked(settings_of(config)), copy.deepcopy(config)
    for holder in (config, config.get_text_config(decoder=True)):
        vars(holder).pop("quantization_config", None)
    with torch.device("meta"):
        skeleton = getattr(loader, "from_config", loader)(copy.deepcopy(config))
    transposed = {x.rpartition(".")[2] for x, y in skeleton.named_modules() if is_transposed(y)}
    merges = any("experts" in x and y.ndim == 3 for x, y in skeleton.named_parameters())

    state: dict[str, Tensor] = {}
    layers: dict[int, tuple[str, QuantizedLinear]] = {}  # by their placeholders' memory
    for owner, tensors in _modules(name, revision):
        prefix = f"{owner}." if owner else ""
        if not _is_quantized(tensors, settings):
            # Mapped from their file, they could change unseen, and would not be packed.
            state |= {prefix + key: each.clone() for key, each in tensors.items()}
            continue
        kind = QuantizedTransposed if owner.rpartition(".")[2] in transposed else QuantizedLinear
        with _in_layer(owner):
            if merges and "experts" in owner.split("."):
                raise lacks("quantised experts, which transformers merges into one tensor")
            layer = _layer(settings, owner, tensors, kind, dtype, activations)
        shape = layer.out_features, layer.in_features
        placeholder = torch.full((), torch.nan, dtype=dtype, device="cpu").expand(shape)
        state[f"{prefix}weight"] = placeholder.T if kind is QuantizedTransposed else placeholder
        if layer.bias is not None:
            state[f"{prefix}bias"] = layer.bias.detach()
        layers[private.storage_of(placeholder)] = owner, layer
    if not layers:
        raise LayoutError("it has a quantization_config, but no quantised layer")

    model, found = type(skeleton).from_pretrained(
        None,
        config=config,
        state_dict=dict(state),
        dtype=dtype,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # they are refused here, by name
    )
    for key, saved, wanted in sorted(found["mismatched_keys"]):
        raise LayoutError(f"{key} has shape {list(saved)}, and the model needs {list(wanted)}")
    _place(model, layers)
    return _finished(model, name, revision), sorted(found["missing_keys"])


def _finished(model: Any, name: str, revision: str | None) -> nn.Module:
    import transformers

    model.name_or_path = model.config.name_or_path = name
    if model.can_generate():
        with contextlib.suppress(OSError):
            saved = transformers.GenerationConfig.from_pretrained(name, revision=revision or "main")
            model.generation_config = saved
    ready: nn.Module = model.eval()
    return ready


def is_saved_by_sateen(name: str, config: Any, revision: str | None = None) -> bool:
    """Whether it is what `save_pretrained` wrote of a model with `QuantizedLinear` layers."""
    own = {settings_key(format) for format in BITS}
    return not settings_of(config) and any(own & x.keys() for _, x in _modules(name, revision))


def _restored(
    name: str, loader: Any, config: Any, dtype: torch.dtype, revision: str | None
) -> nn.Module:
    from transformers.core_model_loading import revert_weight_conversion

    from sateen.torch._quantization.saving import restore_quantization  # it imports this package

    model = getattr(loader, "from_config", loader)(copy.deepcopy(config))
    for parameter in model.parameters():  # buffers such as rotary frequencies keep their type
        parameter.data = parameter.data.to(dtype)
    # `save_pretrained` gives some modules the names that they had in older releases.
    own = model.state_dict()
    modules = {id(x): key.rpartition(".")[0] for key, x in own.items()}
    saved = revert_weight_conversion(model, own)
    names = {key.rpartition(".")[0]: modules.get(id(x)) for key, x in saved.items()}
    state = {
        f"{names.get(owner) or owner}.{key}".lstrip("."): tensor.clone()
        for owner, tensors in _modules(name, revision)
        for key, tensor in tensors.items()
    }
    try:
        restore_quantization(model, state)
    except ValueError as error:
        raise LayoutError(str(error).removeprefix("restore_quantization: ")) from None
    return _finished(model, name, revision)


def _checked(settings: Any) -> Mapping[str, Any]:
    if not isinstance(settings, Mapping):
        raise LayoutError("its config.json has no quantization_config; use from_pretrained")
    method = settings.get("quant_method")
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        method = f"bitsandbytes ({settings.get('bnb_4bit_quant_type', 'int8')})"
    if str(method) not in _READERS:
        raise lacks(f"the method {method}; it has {', '.join(_READERS)}")
    with _in_layer("quantization_config"):
        compressed.check_model(settings)
    return settings


@contextlib.contextmanager
def _in_layer(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise LayoutError(f"in {name}, {str(error).removeprefix('from_parts: ')}") from None
    except (AttributeError, TypeError) as error:
        raise LayoutError(f"in {name}, a setting has the wrong type ({error})") from error


def _modules(name: str, revision: str | None) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Each module's own tensors, which may lie in several files."""
    from safetensors import SafetensorError, safe_open

    with contextlib.ExitStack() as stack:
        owners: dict[str, dict[str, tuple[Any, str]]] = defaultdict(dict)
        for path in _files(name, revision):
            try:
                file = stack.enter_context(safe_open(path, "pt"))
            except SafetensorError as error:
                raise LayoutError(f"{os.path.basename(path)} is damaged ({error})") from None
            for key in file.keys():  # noqa: SIM118 (it is no dict)
                owner, _, last = key.rpartition(".")
                owners[owner][last] = file, key
        for owner, places in owners.items():
            yield owner, {last: file.get_tensor(key) for last, (file, key) in places.items()}


def _files(name: str, revision: str | None) -> list[str]:
    from transformers.utils.hub import cached_file

    def path_of(file: str) -> str:
        path = cached_file(name, file, revision=revision)
        if path is None:
            raise FileNotFoundError(f"{name} has no {file}")
        return path

    try:
        return [path_of(_SINGLE)]
    except OSError as error:
        try:
            index = path_of(_INDEX)
        except OSError:
            raise error from None
    try:
        with open(index, encoding="utf-8") as file:
            shards = sorted(set(json.load(file)["weight_map"].values()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LayoutError(f"{_INDEX} is damaged ({error!r})") from None
    return [path_of(str(each)) for each in shards]


def _is_quantized(tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> bool:
    signs = _SIGNS | {"scales"} if settings["quant_method"] in ("gptq", "awq") else _SIGNS
    has_codes = "weight" in tensors and tensors["weight"].dtype not in (*FLOATS, torch.float64)
    return has_codes or not signs.isdisjoint(tensors)


def _layer(
    settings: Mapping[str, Any],
    name: str,
    tensors: Mapping[str, Tensor],
    kind: type[QuantizedLinear],
    dtype: torch.dtype,
    activations: bool,
) -> QuantizedLinear:
    stored = Stored(tensors)
    parts = _READERS[settings["quant_method"]](settings, name, stored)
    bias = stored.take("bias", FLOATS, len(parts.codes)).to(dtype) if "bias" in stored else None
    stored.finish()
    if not activations:
        parts = replace(parts, activations=False, activation_scale=None)
    return parts.layer(kind, dtype, bias)


def _place(model: nn.Module, layers: dict[int, tuple[str, QuantizedLinear]]) -> None:
    placed = set()
    for name, module in list(model.named_modules(remove_duplicate=False)):
        for parameter in module.parameters(recurse=False):
            if (key := private.storage_of(parameter)) not in layers:
                continue
            saved_as, layer = layers[key]
            shape = [layer.out_features, layer.in_features][:: -1 if is_transposed(module) else 1]
            with _in_layer(saved_as):
                if not is_plain_linear(module) or list(parameter.shape) != shape:
                    raise lacks(f"quantised weights in a {type(module).__name__} ({name})")
            # AutoGPTQ writes zeros for a layer that has no bias.
            if module.bias is None and layer.bias is not None and not layer.bias.any():
                layer.bias = None
            model.set_submodule(name, layer)
            placed.add(key)
    # Another class of model may have no use for a layer, such as a head. But a placeholder may
    # also have been copied, and then is still NaN.
    for name, parameter in model.named_parameters() if len(placed) < len(layers) else ():
        if parameter.isnan().any():
            raise LayoutError(
                f"in {name}, Sateen lacks quantised weights that transformers converts as it "
                "loads them; if it only widens them, ask for float32"
            )
