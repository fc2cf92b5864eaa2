"""torchao's tensor subclasses.

Their parts are computed without reading any value, by operators that the engine folds. So the same
code serves real tensors and traced ones.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sateen._quantized_tensor import Format
from sateen.torch import _private as private
from sateen.torch._importer.operands import type_name
from sateen.torch._operators.quantized import quantized_linear
from sateen.torch._quantization.foreign.parts import FLOATS, Parts, from_signed, paired

# How PyTorch packs int4 for AVX-512, AVX2 and other CPUs: the rows of a block, and whether a byte
# joins rows from the block's two halves or neighbouring ones.
_CPU_PACKINGS = (64, True), (32, True), (32, False), (64, False)
# Stands for a scale of 0, where the offset that is added must become a zero point.
_LEAST_SCALE = 2.0**-40


def is_torchao(tensor: object) -> bool:
    return isinstance(tensor, Tensor) and type(tensor).__module__.startswith("torchao.")


def inner_tensors(tensor: Any) -> list[Tensor]:
    """The plain tensors in which it is held."""
    if not (is_torchao(tensor) and hasattr(tensor, "__tensor_flatten__")):
        return [tensor]
    names, _ = tensor.__tensor_flatten__()
    return [x for name in names for x in inner_tensors(getattr(tensor, name))]


def refusal(weight: Any) -> str | None:
    """Why a linear layer with this weight cannot run on Sateen's kernels, if it cannot."""
    kind = type(weight).__name__
    if kind not in _READERS:
        return f"Sateen lacks torchao's {kind}"
    if weight.ndim != 2 or weight.dtype not in FLOATS:
        return f"Sateen lacks torchao's {kind} of {weight.ndim} axes in {type_name(weight.dtype)}"
    if kind == "Float8Tensor" and weight.qdata.dtype != torch.float8_e4m3fn:
        return f"Sateen lacks the type {type_name(weight.qdata.dtype)}"
    if kind == "Int4OpaqueTensor" and (weight.qdata.ndim != 2 or _cpu_packing() is None):
        return f"Sateen lacks this packing of torchao's {kind}"
    if (group := _block(weight)[1]) % 8 and group != weight.shape[1]:
        return f"Sateen lacks groups of {group} columns"
    return None


def parts_of(weight: Any) -> Parts:
    parts = _READERS[type(weight).__name__](weight)
    parts.group_size = _block(weight)[1]
    return parts


def input_scales(weight: Any) -> Tensor | None:
    """Those by which AWQ and SmoothQuant multiply the layer's input."""
    return getattr(weight, "act_pre_scale", None)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Takes the place of `F.linear` in a graph."""
    parts, dtype = parts_of(weight), x.dtype
    if (factors := input_scales(weight)) is not None:
        x = x * factors
    # As a number in the graph, it would go stale.
    if (fixed := parts.activation_scale) is not None:
        x, parts.scales = x.float() / fixed, parts.scales * fixed
    y: Tensor = quantized_linear(
        *(x, parts.codes, parts.scales, parts.zero_points, None, bias, parts.format),
        *(parts.group_size, parts.activations, 0.0 if fixed is None else 1.0, False),
    )
    return y.to(dtype)


def _block(weight: Any) -> tuple[int, int]:
    rows, columns = weight.block_size or weight.shape
    return rows, columns


def _by_row(weight: Any, table: Tensor) -> Tensor:
    """Floats [N, groups], from one for each block."""
    (rows, columns), (height, width) = weight.shape, _block(weight)
    if table.dtype == torch.int8:  # which the engine reads only as bytes
        table = (table.view(torch.uint8) ^ 128).float() - 128
    table = table.float().reshape(rows // height, 1, columns // width)
    return table.expand(-1, height, -1).reshape(rows, -1)


def _plain(weight: Any, format: Format) -> Parts:
    codes = from_signed(weight.qdata, format)
    return Parts(format, weight.shape[1], codes, _by_row(weight, weight.scale))


def _int8(weight: Any) -> Parts:
    parts, rounding = _plain(weight, "int8"), weight.act_quant_kwargs
    if rounding is None:
        # torchao reads the zero points only here.
        if _block(weight)[1] < parts.columns and weight.zero_point is not None:
            parts.zero_points = _by_row(weight, weight.zero_point)
    elif rounding.mapping_type.name != "ASYMMETRIC":
        parts.activations, fixed = True, getattr(weight, "act_quant_scale", None)
        if fixed is not None and fixed.numel() == 1:
            parts.activation_scale = fixed.float().reshape(())
    return parts


def _float8(weight: Any) -> Parts:
    parts = _plain(weight, "fp8")
    parts.activations = weight.act_quant_kwargs is not None
    return parts


def _unpacked(weight: Any) -> Parts:
    """Any rounding of its activations is asymmetric, and so is left out."""
    bits = int(type_name(weight.target_dtype).removeprefix("int"))
    parts = _plain(weight, "int4" if bits <= 4 else "int8")
    parts.zero_points = _by_row(weight, weight.zero_point)
    return parts


def _int4_for_cpu(weight: Any) -> Parts:
    """An element is (code - 8) * scale + offset."""
    scales, offsets = (weight.scale_and_zero[:, :, at].T.float() for at in (0, 1))
    scales = torch.where(scales == 0, _LEAST_SCALE, scales)
    codes = paired(_cpu_codes(weight.qdata, *_cpu_packing() or ()))
    return Parts("int4", weight.shape[1], codes, scales, -offsets / scales)


def _cpu_codes(data: Tensor, height: int, by_halves: bool) -> Tensor:
    """[N, K] from bytes [N, K / 2], which hold each block of rows column by column."""
    rows, columns = len(data), 2 * data.shape[1]

    def unpacked(part: Tensor, height: int, by_halves: bool) -> Tensor:
        blocks = part.reshape(-1, columns, height // 2).transpose(1, 2)
        return torch.stack((blocks & 15, blocks // 16), 1 if by_halves else 2).reshape(-1, columns)

    whole = rows - rows % height
    found = [unpacked(data[:whole], height, by_halves)] if whole else []
    found += [unpacked(data[whole:], rows - whole, False)] if whole < rows else []
    return torch.cat(found)


@functools.cache
def _cpu_packing() -> tuple[int, bool] | None:
    """Found by having PyTorch pack a sample, with whole blocks and a short one."""
    with private.real_tensors():
        random = torch.Generator("cpu").manual_seed(0)
        codes = torch.randint(16, (176, 32), generator=random, dtype=torch.int32, device="cpu")
        data = private.pack_int4_for_cpu(codes)
        return next((x for x in _CPU_PACKINGS if _cpu_codes(data, *x).int().equal(codes)), None)


_READERS: dict[str, Callable[[Any], Parts]] = {
    "Int8Tensor": _int8,
    "Float8Tensor": _float8,
    "IntxUnpackedToInt8Tensor": _unpacked,
    "Int4OpaqueTensor": _int4_for_cpu,
}
