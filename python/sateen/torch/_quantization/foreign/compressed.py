"""The layers of compressed-tensors, in a checkpoint or in memory."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sateen._quantized_tensor import Format
from sateen.torch._operators.quantized import BITS, RANGES, nearest_codes, packed
from sateen.torch._quantization.foreign.parts import (
    FLOATS,
    LayoutError,
    Parts,
    Stored,
    block_of,
    count,
    fields,
    from_signed,
    from_words,
    integer_format,
    lacks,
    pieces,
)

Settings = Mapping[str, Any]
_LAYOUTS = "pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "dense"
_INDICES = torch.int32, torch.int64


def check_model(settings: Settings) -> None:
    """Refuses what a model's settings ask for outside its layers' weights."""
    if settings.get("kv_cache_scheme"):
        raise lacks("a quantised KV cache (kv_cache_scheme)")
    if settings.get("transform_config"):
        raise lacks("transforms (transform_config)")
    if (layout := (settings.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise lacks(f"the layout {layout} (sparsity_config)")
    for name, scheme in (settings.get("config_groups") or {}).items():
        if not isinstance(scheme, Mapping):
            raise LayoutError(f"the config group {name} does not spell out its scheme")
        if not scheme.get("weights"):
            raise lacks(f"quantised activations without quantised weights ({name})")


def read_saved(settings: Settings, name: str, stored: Stored) -> Parts:
    scheme = _scheme_for(settings, name)
    layout = scheme.get("format") or settings.get("format")
    status = settings.get("quantization_status", "compressed")
    # Whatever the status says, this layout holds floats that are still to be rounded.
    return read({**scheme, "format": layout}, "frozen" if layout == "dense" else status, stored)


def read(scheme: Settings, status: str, stored: Stored) -> Parts:
    weights = scheme["weights"]
    format = _format(weights)
    if scheme.get("format") not in (None, *_LAYOUTS):
        raise lacks(f"the layout {scheme['format']}")
    if scheme.get("output_activations"):
        raise lacks("quantised outputs (output_activations)")
    if status not in ("frozen", "compressed", "decompressed"):
        raise LayoutError(f"its quantization_status is {status!r}, so its scales are not final")

    bits, weight = BITS[format], None
    is_packed = "weight_packed" in stored or (
        scheme.get("format") == "pack-quantized" and status == "compressed"
    )
    if is_packed:
        if format == "fp8":
            raise lacks("packed fp8")
        rows, columns = stored.take("weight_shape", _INDICES, 2).tolist()
        words = stored.take("weight_packed", (torch.int32,), rows, pieces(columns * bits, 32))
        codes = from_words(words, bits, columns)
    else:
        stored.drop("weight_shape")
        own = torch.float8_e4m3fn if format == "fp8" else torch.int8
        # transformers may have widened the codes, which keeps their values.
        codes = stored.take("weight", (own, *FLOATS), None, None)
        rows, columns = codes.shape
        if codes.dtype != own and status != "compressed":
            weight = codes
        else:
            codes = _checked_codes(codes, own, format)

    block_rows, group_size = _block(weights, rows, columns)
    table = pieces(rows, block_rows), pieces(columns, group_size)
    parts = Parts(format, columns, codes, stored.scales("weight_scale", *table))
    parts.block_rows, parts.group_size = block_rows, group_size
    if weights.get("symmetric", True):
        stored.drop("weight_zero_point")
    elif format == "fp8":
        raise lacks("zero points for fp8")
    elif is_packed and weights.get("strategy") in ("group", "channel"):
        words = stored.take("weight_zero_point", (torch.int32,), pieces(rows * bits, 32), table[1])
        parts.zero_points = fields(words.T, bits)[:, :rows].T.float() - 2 ** (bits - 1)
    else:
        parts.zero_points = stored.take("weight_zero_point", (torch.int8, *FLOATS), *table).float()

    groups = None
    if "weight_g_idx" in stored or weights.get("actorder") in (True, "group", "dynamic"):
        groups = stored.take("weight_g_idx", _INDICES, columns)
        groups = None if (groups == -1).all() else groups  # never set
    if weight is not None:
        parts.codes = _rounded(weight, parts, groups, exactly=status == "decompressed")
    if groups is not None:
        parts.sort_columns(groups)
    _read_activations(scheme.get("input_activations"), stored, parts)
    return parts


def _scheme_for(settings: Settings, name: str) -> Settings:
    """A layer's name goes before an expression that matches it, and that before its class."""

    def matches(target: str) -> bool:
        try:
            return bool(re.match(target[3:], name)) if target[:3] == "re:" else target == name
        except re.error as error:
            raise LayoutError(f"{target!r} is not a regular expression ({error})") from None

    if any(map(matches, settings.get("ignore") or ())):
        raise LayoutError("it has quantised tensors, but the list `ignore` names it")
    groups: list[Settings] = list((settings.get("config_groups") or {}).values())
    schemes = {target: scheme for scheme in groups for target in scheme.get("targets") or ()}
    targets = sorted(filter(matches, schemes), key=lambda target: (target != name, target))
    for target in (*targets, "Linear"):
        if target in schemes:
            return schemes[target]
    if len(groups) != 1:  # transformers may have renamed the layer as it saved
        raise LayoutError("it has quantised tensors, but no config group has it as a target")
    return groups[0]


def _format(weights: Settings) -> Format:
    kind, bits = weights.get("type", "int"), weights.get("num_bits", 8)
    if kind == "int":
        return integer_format(bits)
    if (kind, bits) != ("float", 8):
        raise lacks(f"FP{bits} weights" if kind == "float" else f"weights of the type {kind}")
    if "uint8" in str(weights.get("scale_dtype")):
        raise lacks("MXFP8")
    return "fp8"


def _block(weights: Settings, rows: int, columns: int) -> tuple[int, int]:
    """The rows and the columns that share a scale."""
    if weights.get("dynamic"):
        raise lacks("dynamic scales for weights")
    strategy = weights.get("strategy")
    if strategy == "block":
        return block_of(weights, "block_structure")
    if strategy == "group":
        return 1, count(weights, "group_size")
    if strategy not in ("tensor", "channel"):
        raise lacks(f"the strategy {strategy}")
    return rows if strategy == "tensor" else 1, columns


def _checked_codes(codes: Tensor, own: torch.dtype, format: Format) -> Tensor:
    narrow, (least, most) = codes.to(own), RANGES[format]
    if (codes.dtype != own and not narrow.to(codes.dtype).equal(codes)) or (
        format == "int4" and not least <= narrow.min() <= narrow.max() <= most
    ):
        raise LayoutError(f"weight has values that are no {format} codes")
    return from_signed(narrow, format)


def _rounded(weight: Tensor, parts: Parts, groups: Tensor | None, exactly: bool) -> Tensor:
    """The codes of floats. `exactly`: they were made from codes, and must still stand for those."""
    if not weight.isfinite().all():
        raise LayoutError("weight has a value that is NaN or infinite")
    rows, columns = (torch.arange(size, device=weight.device) for size in weight.shape)
    rows //= parts.block_rows
    columns //= parts.group_size or parts.columns
    if groups is not None:
        columns = groups.clamp(0, parts.scales.shape[1] - 1)  # `sort_columns` checks them
    # The package itself rounds a weight in its own type.
    dtype = torch.float32 if exactly else weight.dtype
    scales = parts.scales[rows][:, columns].to(dtype)
    points = 0 if parts.zero_points is None else parts.zero_points[rows][:, columns].to(dtype)
    codes = nearest_codes((weight / scales + points).nan_to_num().float(), parts.format)
    if exactly:
        # The model may have been widened since.
        narrowest = next(x for x in reversed(FLOATS) if weight.to(x).to(weight.dtype).equal(weight))
        limits = torch.finfo(narrowest)
        allowed = limits.eps * (weight.float().abs() + limits.tiny)
        if (((codes - points) * scales - weight).abs() > allowed).any():
            raise LayoutError("its weight has been changed since it was decompressed")
    return packed(codes, parts.format)


def _read_activations(wanted: Settings | None, stored: Stored, parts: Parts) -> None:
    """They are rounded by token or on a fixed scale, or else left as they are."""
    if not wanted:
        return
    if (bits := wanted.get("num_bits", 8)) != 8:
        raise lacks(f"activations of {bits} bits")
    is_fp8, strategy = wanted.get("type", "int") == "float", wanted.get("strategy")
    # An integer scale for a whole token would be coarser than one for each of its groups.
    fine_enough = strategy in ("token", "tensor") or (is_fp8 and wanted.get("dynamic"))
    parts.activations = bool(
        is_fp8 == (parts.format == "fp8") and wanted.get("symmetric", True) and fine_enough
    )
    if parts.activations and not wanted.get("dynamic"):
        parts.activation_scale = stored.scales("input_scale")
    stored.drop("input_scale", "input_zero_point")
