"""Checkpoints whose method is "fp8": a scale for each block, or one for the layer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from sateen.torch._quantization.foreign.parts import (
    Parts,
    Stored,
    block_of,
    from_signed,
    lacks,
    pieces,
)


def read_fp8(settings: Mapping[str, Any], name: str, stored: Stored) -> Parts:
    if (kind := settings.get("fmt") or "e4m3") != "e4m3":
        raise lacks(f"the type {kind}")
    if (rounding := settings.get("activation_scheme", "dynamic")) not in ("dynamic", "static"):
        raise lacks(f"the activation_scheme {rounding!r}")
    codes = stored.take("weight", (torch.float8_e4m3fn,), None, None)
    (rows, columns), block = codes.shape, tuple(codes.shape)
    if settings.get("weight_block_size") is not None:
        block = block_of(settings, "weight_block_size")
    # Both multiply, whatever their names say.
    key = "weight_scale" if "weight_scale" in stored else "weight_scale_inv"
    scales = stored.scales(key, pieces(rows, block[0]), pieces(columns, block[1]))
    parts = Parts("fp8", columns, from_signed(codes, "fp8"), scales, activations=True)
    parts.block_rows, parts.group_size = block
    if rounding == "static":
        key = "activation_scale" if "activation_scale" in stored else "input_scale"
        parts.activation_scale = stored.scales(key)
    return parts
