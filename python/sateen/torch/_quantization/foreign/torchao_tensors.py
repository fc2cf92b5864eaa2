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
from sateen.torch._quantization.foreign.parts import FLOATS, Parts, from_signed, paired, pieces

# How PyTorch packs int4 for AVX-512, AVX2 and other CPUs: the rows of a block, and whether a byte
# joins rows from the block's two halves or neighbouring ones.
_CPU_PACKINGS = (64, True), (32, True), (32, False), (64, False)
# Stands for a smaller scale, where the offset that is added must become a finite zero point.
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
    if kind in _PACKING_CHECKS and not _PACKING_CHECKS[kind](weight):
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


def input_bound(weight: Any) -> float | None:
    """The magnitude at which FP8 activations saturate, since it caps their scale."""
    return getattr(getattr(weight, "act_quant_kwargs", None), "hp_value_ub", None)


def prepared(x: Tensor, factors: Tensor | None, bound: float | None) -> Tensor:
    x = x if factors is None else x * factors
    return x if bound is None else x.clamp(-bound, bound)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Takes the place of `F.linear` in a graph."""
    parts, dtype = parts_of(weight), x.dtype
    x = prepared(x, input_scales(weight), input_bound(weight))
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
    codes = paired(_cpu_codes(weight.qdata, *_cpu_packing() or ()))
    return _with_offsets(weight, codes, *weight.scale_and_zero.unbind(2))


def _int4_in_tiles(weight: Any) -> Parts:
    return _with_offsets(weight, _tile_codes(weight.qdata), *weight.scale_and_zero.unbind(2))


def _int4(weight: Any) -> Parts:
    """Its codes are signed. Any rounding of its activations is to FP8, and so is left out."""
    codes = weight.qdata.view(torch.uint8) ^ 0x88
    return _with_offsets(weight, codes, weight.scale, weight.zero_point)


def _with_offsets(weight: Any, codes: Tensor, *tables: Tensor) -> Parts:
    """An element is (code - 8) * scale + offset. Those are [groups, N], and all may be padded."""
    rows, columns = weight.shape
    scales, offsets = (x[: columns // _block(weight)[1], :rows].T.float() for x in tables)
    scales = torch.where(scales.abs() < _LEAST_SCALE, _LEAST_SCALE, scales)
    return Parts("int4", columns, codes[:rows, : columns // 2], scales, -offsets / scales)


def _is_grouped(weight: Any, rows: int, columns: int, *tables: Tensor) -> bool:
    """Whether each table has an entry for each group of the weight, padded to this size."""
    height, width = _block(weight)
    whole = height == 1 and weight.shape[1] % width == 0 and columns % width == 0
    return whole and all(x.shape[:2] == (columns // width, rows) for x in tables)


def _has_plain_pairs(weight: Any) -> bool:
    (rows, columns), data = weight.shape, weight.qdata
    fits = data.dtype in (torch.int8, torch.uint8) and data.shape == (rows, columns / 2)
    return fits and _is_grouped(weight, rows, columns, weight.scale, weight.zero_point)


def _has_nvidia_tiles(weight: Any) -> bool:
    """ROCm orders the codes differently in a tensor of the same shape, and pads N to 16."""
    rows, columns = 8 * pieces(weight.shape[0], 8), 1024 * pieces(weight.shape[1], 1024)
    data = weight.qdata
    return (
        data.dtype == torch.int32
        and data.shape == (rows // 8, columns // 128, 32, 4)
        and _is_grouped(weight, rows, columns, weight.scale_and_zero)
        and torch.version.hip is None
        and _packs_known_tiles(data.device if data.is_cuda else torch.device("cuda"))
    )


def _tile_codes(data: Tensor) -> Tensor:
    """Bytes [N, K / 2] from int32 [N / 8, K / 128, 32, 4].

    Four lanes in turn hold the pairs of a row's columns. A word has one lane's four pairs out of 32
    columns: the even columns in its low half, and the odd ones in its high half.
    """
    words = torch.unflatten(data, 2, (8, 4)).permute(0, 2, 1, 4, 3)
    shifted = (words // 16**at for at in range(4))
    pairs = [((x & 15) + (x // 4096 & 240)).to(torch.uint8) for x in shifted]
    return torch.stack(pairs, 4).reshape(8 * len(data), -1)


@functools.cache
def _packs_known_tiles(device: torch.device) -> bool:
    """Found by having PyTorch pack a sample. Where it cannot, the weight was packed elsewhere."""
    if not torch.cuda.is_available() or torch.cuda.get_device_capability(device) < (8, 0):
        return True
    with private.real_tensors():
        codes = _sample(32, 1024).byte()
        data = private.pack_int4_for_gpu(codes[:, ::2] * 16 + codes[:, 1::2], device)
        return data.shape == (4, 8, 32, 4) and _tile_codes(data).equal(paired(codes))


def _sample(*shape: int) -> Tensor:
    random = torch.Generator("cpu").manual_seed(0)
    return torch.randint(16, shape, generator=random, dtype=torch.int32, device="cpu")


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
        codes = _sample(176, 32)
        data = private.pack_int4_for_cpu(codes)
        return next((x for x in _CPU_PACKINGS if _cpu_codes(data, *x).int().equal(codes)), None)


_READERS: dict[str, Callable[[Any], Parts]] = {
    "Int8Tensor": _int8,
    "Float8Tensor": _float8,
    "IntxUnpackedToInt8Tensor": _unpacked,
    "Int4OpaqueTensor": _int4_for_cpu,
    "Int4TilePackedTo4dTensor": _int4_in_tiles,
    "Int4Tensor": _int4,
}
_PACKING_CHECKS: dict[str, Callable[[Any], bool]] = {
    "Int4OpaqueTensor": lambda weight: weight.qdata.ndim == 2 and _cpu_packing() is not None,
    "Int4TilePackedTo4dTensor": _has_nvidia_tiles,
    "Int4Tensor": _has_plain_pairs,
}
