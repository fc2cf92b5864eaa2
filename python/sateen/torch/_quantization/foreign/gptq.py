"""GPTQ's and AWQ's checkpoints: unsigned codes and zero points, packed in int32."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sateen.torch._quantization.foreign.parts import (
    LayoutError,
    Parts,
    Stored,
    count,
    fields,
    from_words,
    integer_format,
    lacks,
    paired,
    pieces,
)

_WORDS = (torch.int32,)
# The field of an AWQ word in which each of its eight rows lies.
_AWQ_FIELDS = [0, 4, 1, 5, 2, 6, 3, 7]


def read_gptq(settings: Mapping[str, Any], name: str, stored: Stored) -> Parts:
    layout = settings.get("checkpoint_format") or settings.get("format") or "gptq"
    if settings.get("is_marlin_format"):
        layout = "marlin"
    if layout not in ("gptq", "gptq_v2"):
        raise lacks(f"GPTQ's {layout} layout")
    for key in ("adapter", "rotation"):
        if settings.get(key):
            raise lacks(f"GPTQ's {key}")
    # With `dynamic`, a layer may have other settings than the model. Its tensors show them.
    varies = bool(settings.get("dynamic"))
    if not varies:
        integer_format(settings.get("bits"))
    words = stored.take("qweight", _WORDS, None, None)
    rows, groups = words.shape[1], None
    if varies:
        groups = stored.take("g_idx", (torch.int32, torch.int64), None)
        bits, group_size = 32 * len(words) // len(groups), max(int((groups == 0).sum()), 1)
    else:
        bits = count(settings, "bits")
        group_size = _group_size(settings, len(words) * 32 // bits)
    format, columns = integer_format(bits), len(words) * 32 // bits
    if not varies and (settings.get("desc_act") or "g_idx" in stored):
        groups = stored.take("g_idx", (torch.int32, torch.int64), columns)

    table = pieces(columns, group_size)
    scales = stored.scales("scales", table, rows)
    zeros = stored.take("qzeros", _WORDS, table, pieces(rows * bits, 32))
    zeros = fields(zeros, bits) if layout == "gptq_v2" else _plus_one(zeros, bits, settings)
    points = zeros[:, :rows].T.float() - 2 ** (bits - 1)
    codes = from_words(words.T, bits, columns)
    parts = Parts(format, columns, codes, scales.T, points if points.any() else None, group_size)
    if groups is not None:
        parts.sort_columns(groups)
    return parts


def _plus_one(words: Tensor, bits: int, settings: Mapping[str, Any]) -> Tensor:
    """The first version stores each zero point less one."""
    # GPTQModel subtracts from whole words, so a zero point of 0 borrows from its neighbour.
    if "gptqmodel" in str((settings.get("meta") or {}).get("quantizer")).lower():
        return fields(words + (0x11111111 if bits == 4 else 0x01010101), bits)
    return (fields(words, bits) + 1) & (15 if bits == 4 else 255)


def read_awq(settings: Mapping[str, Any], name: str, stored: Stored) -> Parts:
    for key in ("version", "format", "checkpoint_format"):
        if (layout := str(settings.get(key) or "gemm").lower()) != "gemm":
            raise lacks(f"AWQ's {layout} layout")
    if settings.get("backend") == "llm-awq":
        raise lacks("AWQ's llm-awq layout")
    if (bits := settings.get("bits", 4)) != 4:
        raise lacks(f"AWQ weights of {bits} bits")
    if not settings.get("zero_point", True):
        raise lacks("AWQ weights without zero points")
    if "qweight" not in stored and "scales" in stored:
        raise LayoutError("qweight is missing, or this is a scaled activation, which Sateen lacks")
    words = stored.take("qweight", _WORDS, None, None)
    columns, group_size = len(words), _group_size(settings, len(words))
    table = pieces(columns, group_size)
    scales = stored.scales("scales", table, 8 * words.shape[1])
    points = _awq_rows(stored.take("qzeros", _WORDS, table, words.shape[1])).float() - 8
    return Parts("int4", columns, paired(_awq_rows(words)), scales.T, points, group_size)


def _awq_rows(words: Tensor) -> Tensor:
    return fields(words, 4).view(len(words), -1, 8)[:, :, _AWQ_FIELDS].flatten(1).T


def _group_size(settings: Mapping[str, Any], columns: int) -> int:
    return columns if settings.get("group_size") == -1 else count(settings, "group_size")
