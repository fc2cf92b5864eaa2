"""Random quantised weights, and their elements and rounded tokens as the manual defines them."""

import numpy as np
import torch

import sateen as st
from cases import LinearCase
from reference import STEP, Bounded

BITS = {"int8": 8, "fp8": 8, "int4": 4, "float16": 16, "bfloat16": 16}
SMALL_FORMATS = ["int8", "fp8", "int4"]
_TYPES = {
    "int8": torch.int8,
    "fp8": torch.float8_e4m3fn,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
}


def to_bytes(values, format):
    """The codes of whole numbers, or of values that the format holds."""
    if format != "int4":
        return values.to(_TYPES[format]).contiguous().view(torch.uint8)
    nibbles = torch.nn.functional.pad(values + 8, (0, values.shape[1] % 2)).to(torch.uint8)
    return nibbles[:, ::2] | nibbles[:, 1::2] << 4


def code_values(parts):
    codes = torch.as_tensor(parts["codes"])
    if parts["format"] != "int4":
        return codes.view(_TYPES[parts["format"]]).double()
    return torch.stack([codes & 15, codes >> 4], -1).flatten(1)[:, : parts["shape"][1]] - 8.0


def elements(parts):
    """The weight in float64, and the magnitudes that its products add up."""
    codes, k = code_values(parts).double(), parts["shape"][1]

    def spread(table):
        return torch.as_tensor(table).double()[:, torch.arange(k) // parts["group_size"]]

    scales = spread(parts["scales"])
    zero_points = 0 if parts["zero_points"] is None else spread(parts["zero_points"])
    back = slice(None) if parts["order"] is None else np.argsort(parts["order"])
    magnitudes = (codes.abs() + abs(zero_points)) * scales.abs()
    return ((codes - zero_points) * scales)[:, back], magnitudes[:, back]


def rounded_tokens(x, format, scale=None):
    x, largest = x.float(), 448 if format == "fp8" else 127
    if scale is None:
        scale = (x.abs().amax(-1, keepdim=True) / largest).clamp(min=2.0**-126)
    scale = torch.as_tensor(scale, dtype=torch.float32)
    if format == "fp8":
        return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).double() * scale
    return (x / scale).round().clamp(-128, 127).double() * scale


def _gpu_roundings(q, parts, dtype):
    """Of a group's scale and of its products with the codes; and the sums of FP8 tensor cores."""
    groups, has_zero_points = parts["scales"].shape[1], parts["zero_points"] is not None
    in_halves = q.activations and (dtype != torch.float32 or groups == 1)
    exact = groups == 1 and not has_zero_points and BITS[q.format] <= 8
    rounding = 0 if exact else 1.51 * torch.finfo(torch.float16 if in_halves else dtype).eps
    promoted = q.activations and q.format == "fp8" and dtype != torch.float32
    return rounding + 2.0**-9 * promoted


def _with_floor(magnitudes):
    """In float16, what is far below a row's largest element has fewer bits."""
    return (
        magnitudes + 2.0**-14 * magnitudes.amax(1, keepdim=True)
        if magnitudes.numel()
        else magnitudes
    )


def quantized_product(x, q, bias=None, device="cpu"):
    parts, dtype = q.parts(), x.dtype
    w, magnitudes = elements(parts)
    x = x.cpu()
    x = rounded_tokens(x, q.format, parts["activation_scale"]) if q.activations else x.double()
    error = (x.shape[-1] + 4) * STEP * (x.abs() @ magnitudes.T)
    if device != "cpu":
        error += _gpu_roundings(q, parts, dtype) * (x.abs() @ _with_floor(magnitudes).T)
    y = Bounded(x @ w.T, error)
    return y if bias is None else y + bias


def random_weight(rng, n, k):
    """Any format and features, with codes of the full range and some rows of zeros."""
    format = rng.choice([*SMALL_FORMATS, "int8", "int4", "float16", "bfloat16"])
    integer, small = format.startswith("int"), format in SMALL_FORMATS
    largest = {"int8": 128, "int4": 8, "fp8": 448}.get(format, 4)
    values = (torch.rand(n, k) * 2 - 1) * largest
    if format == "fp8":
        values *= 2.0 ** -torch.randint(0, 20, (n, k))
    values = values.floor() if integer else values
    values[torch.rand(n) < 0.1] = 0
    pattern = "2:4" if small and rng.random() < 0.25 else None
    if pattern:
        values = st.sparse.prune(values, pattern, torch.rand(n, k)).to_dense()
    group_size = rng.choice([k, k, 8, 16, 32, 64, 128, 256, *(g for g in (24, 40) if k % g == 0)])
    table = n, -(-k // group_size)
    has_zero_points = integer and not pattern and rng.random() < 0.5
    activations = small and rng.random() < 0.5
    return st.QuantizedTensor.from_parts(
        format,
        (n, k),
        to_bytes(values, format),
        torch.randn(table) / largest * k**-0.5,
        zero_points=torch.randn(table) * largest / 4 if has_zero_points else None,
        group_size=group_size,
        order=torch.randperm(k).int() if not pattern and rng.random() < 0.2 else None,
        pattern=pattern,
        activations=activations,
        activation_scale=0.015 if activations and rng.random() < 0.25 else None,
    )


class QuantizedCase(LinearCase):
    def __repr__(self):
        return f"{self.weight}; {super().__repr__()}"

    def choose_factors(self):
        super().choose_factors()
        x, w, bias = (each and each.read() for each in self.inputs)
        self.weight, self.packed = random_weight(self.rng, *w.shape), False
        return quantized_product(x, self.weight, bias, self.device)

    def arguments(self):
        x, _, bias = super().arguments()
        other = "numpy" if self.device == "cpu" else "cupy"
        return x, self.weight.to(self.device, framework="torch" if self.tensors else other), bias
