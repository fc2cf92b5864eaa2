"""The operators on a quantised weight's parts, as PyTorch computes them outside the engine."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

BITS = {"int8": 8, "fp8": 8, "int4": 4, "float16": 16, "bfloat16": 16}
CODE_TYPES = {
    "int8": torch.int8,
    "fp8": torch.float8_e4m3fn,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
}
# The least and the greatest code.
RANGES = {"int8": (-128, 127), "fp8": (-448, 448), "int4": (-8, 7)}


def nearest_codes(values: Tensor, format: str) -> Tensor:
    """As floats."""
    clamped = values.clamp(*RANGES[format])
    return clamped.to(CODE_TYPES[format]).float() if format == "fp8" else clamped.round_()


def packed(codes: Tensor, format: str) -> Tensor:
    """The bytes of codes [N, K] that are given as floats."""
    if format != "int4":
        return codes.to(CODE_TYPES[format]).contiguous().view(torch.uint8)
    halves = (torch.nn.functional.pad(codes, (0, codes.shape[1] % 2)) + 8).to(torch.uint8)
    return halves[:, ::2] | halves[:, 1::2] << 4


def _unpacked(codes: Tensor, format: str, columns: int) -> Tensor:
    if format == "int4":
        return torch.stack((codes & 15, codes >> 4), 2).flatten(1)[:, :columns].float().sub_(8)
    return codes.contiguous().view(CODE_TYPES[format]).float()


def _check(codes: Tensor, format: str, group_size: int, columns: int) -> None:
    if format not in BITS:
        raise ValueError(f"quantized_linear: format is {format!r}; pass one of {', '.join(BITS)}")
    if group_size < 1:
        raise ValueError(f"quantized_linear: group_size is {group_size}; it must be at least 1")
    size = (columns * BITS[format] + 7) // 8
    if codes.dtype != torch.uint8 or codes.ndim != 2 or codes.shape[1] != size:
        raise ValueError(
            f"quantized_linear: the codes are {codes.dtype} of shape {list(codes.shape)}; "
            f"{columns} columns of {format} need uint8 of shape [N, {size}]"
        )


@torch.library.custom_op("sateen::dequantize", mutates_args=())
def dequantize(
    codes: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    order: Tensor | None,
    format: str,
    group_size: int,
    two_of_four: bool,
    columns: int,
    dtype: torch.dtype,
) -> Tensor:
    """The weight, [N, columns]."""
    _check(codes, format, group_size, columns)
    weight, groups = _unpacked(codes, format, columns), -(-columns // group_size)
    if short := groups * group_size - columns:
        weight = torch.nn.functional.pad(weight, (0, short))
    grouped = weight.view(len(codes), groups, group_size)
    if zero_points is not None:
        grouped -= zero_points[..., None]
    grouped *= scales[..., None]
    weight = weight[:, :columns] if order is None else weight[:, order.argsort()]
    return weight.to(dtype).contiguous()


@dequantize.register_fake
def _(codes: Tensor, *rest: Any) -> Tensor:
    *_, format, group_size, _, columns, dtype = rest
    _check(codes, format, group_size, columns)
    return codes.new_empty((codes.shape[0], columns), dtype=dtype)


@torch.library.custom_op("sateen::quantized_linear", mutates_args=())
def quantized_linear(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    order: Tensor | None,
    bias: Tensor | None,
    format: str,
    group_size: int,
    activations: bool,
    activation_scale: float,
    two_of_four: bool,
) -> Tensor:
    """An `activation_scale` of 0 gives each token its own."""
    _check_tokens(x, format, activations)
    parts = codes, scales, zero_points, order
    weight = dequantize(*parts, format, group_size, two_of_four, x.shape[-1], torch.float32)
    tokens = x.float()
    if activations and x.numel():
        tokens = _rounded(tokens, "fp8" if format == "fp8" else "int8", activation_scale)
    with torch.autocast(x.device.type, enabled=False):
        y = torch.nn.functional.linear(tokens, weight, None if bias is None else bias.float())
    return y.to(x.dtype).contiguous()


@quantized_linear.register_fake
def _(x: Tensor, codes: Tensor, *rest: Any) -> Tensor:
    *_, format, group_size, activations, _, _ = rest
    _check_tokens(x, format, activations)
    _check(codes, format, group_size, x.shape[-1])
    return x.new_empty((*x.shape[:-1], codes.shape[0]))


def _check_tokens(x: Tensor, format: str, activations: bool) -> None:
    if x.ndim == 0 or x.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise TypeError(
            f"quantized_linear: x is {x.dtype} of shape {list(x.shape)}; it must have an axis, "
            "and be float32, float16 or bfloat16"
        )
    if activations and BITS.get(format) == 16:
        raise ValueError(f"quantized_linear: activations are not rounded beside {format}")


def _rounded(tokens: Tensor, format: str, fixed_scale: float) -> Tensor:
    # PyTorch may divide by a Python number through its reciprocal, which would move ties.
    scale = tokens.new_full((), fixed_scale or RANGES[format][1])
    if not fixed_scale:
        scale = (tokens.abs().amax(-1, keepdim=True) / scale).clamp_(torch.finfo(scale.dtype).tiny)
    return nearest_codes(tokens / scale, format).mul_(scale)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, *parts, _, format, group_size, _, _, two_of_four = inputs
    ctx.save_for_backward(*parts)
    ctx.settings = format, group_size, two_of_four, x.shape[-1], x.dtype


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """Of x, as if it had not been rounded, and of the bias."""
    of_x = of_bias = None
    if ctx.needs_input_grad[0]:
        of_x = gradient @ dequantize(*ctx.saved_tensors, *ctx.settings)
    if ctx.needs_input_grad[5]:
        of_bias = gradient.sum_to_size(gradient.shape[-1:])
    return of_x, *[None] * 4, of_bias, *[None] * 5


quantized_linear.register_autograd(_backward, setup_context=_remember)
