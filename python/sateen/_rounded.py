"""Products of tokens that are rounded already, as an engine's are, for the benchmark."""

from typing import TYPE_CHECKING

from sateen import _core
from sateen._linear import bind_linear
from sateen._quantized_tensor import QuantizedTensor

if TYPE_CHECKING:
    import torch


def round_tokens(x: "torch.Tensor", q: QuantizedTensor) -> "torch.Tensor":
    """The bytes of a 16-bit matrix like `x`, filled with its codes and then each token's scale."""
    import torch

    fp8 = q.format == "fp8"
    scales = (x.float().abs().amax(1, keepdim=True) / (448 if fp8 else 127)).clamp(min=2.0**-126)
    codes = (x / scales).to(torch.float8_e4m3fn) if fp8 else (x / scales).round().to(torch.int8)
    used = torch.cat([codes.view(torch.uint8).flatten(), scales.view(torch.uint8).flatten()])
    return torch.nn.functional.pad(used, (0, 2 * x.numel() - len(used))).view(len(x), -1)


def linear_of_rounded(
    rounded: "torch.Tensor", q: QuantizedTensor, out: "torch.Tensor", config: str | None = None
) -> "torch.Tensor":
    """Writes the product of `round_tokens`'s result to `out`, which has x's type."""
    call = bind_linear(rounded.view(out.dtype), q, None, None, out, None, config)
    call.run(_core.linear_of_rounded)
    return out
