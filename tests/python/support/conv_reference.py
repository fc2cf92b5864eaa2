"""Convolutions in float64, with their bounds. Parameters are integers, or one for each axis."""

import torch
import torch.nn.functional as F

import sateen as st
from reference import STEP, Bounded, exact

# Winograd's transforms mix a whole tile, so an element's error follows the tile's largest inputs
# and not its own terms. These are relative to the L2 norm of the terms at those inputs: six
# standard deviations of the largest tile in float32, and of F(2,3) with operands in 16 bits.
WINOGRAD_FLOAT32 = 2.0**-14
WINOGRAD_EPSILONS = 4


def _pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


def _sides(padding):
    return [_pair(each) for each in _pair(0 if padding == "valid" else padding)]


def _same(size, taps, stride, dilation):
    total = max((-(-size // stride) - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
    return total // 2, total - total // 2


def _forward(x, w, *, stride=1, padding=0, dilation=1, groups=1, input_dilation=1):
    down, across = _pair(input_dilation)
    spread = x.new_zeros(*x.shape[:2], (x.shape[2] - 1) * down + 1, (x.shape[3] - 1) * across + 1)
    spread[..., ::down, ::across] = x
    if padding == "same":
        padding = map(_same, spread.shape[2:], w.shape[2:], _pair(stride), _pair(dilation))
    height, width = _sides(padding)
    return F.conv2d(F.pad(spread, (*width, *height)), w, None, stride, 0, dilation, groups)


def _transposed(x, w, *, stride=1, padding=0, output_padding=0, dilation=1, groups=1):
    (top, bottom), (left, right) = _sides(padding)
    below, beside = _pair(output_padding)
    full = F.pad(
        F.conv_transpose2d(x, w, None, stride, 0, 0, groups, dilation), (0, beside, 0, below)
    )
    return full[..., top : full.shape[2] - bottom, left : full.shape[3] - right]


def _one_row(x, w, *, stride=1, padding=0, dilation=1, groups=1, input_dilation=1):
    steps = {"stride": stride, "dilation": dilation, "input_dilation": input_dilation}
    steps = {name: (1, value) for name, value in steps.items()}
    padding = padding if isinstance(padding, str) else (0, padding)
    return _forward(x[:, :, None], w[:, :, None], padding=padding, groups=groups, **steps)[:, :, 0]


_DEFINITIONS = {st.conv2d: _forward, st.conv_transpose2d: _transposed, st.conv1d: _one_row}


def winograd_unit(dtype, device):
    """Only a GPU rounds the transformed operands to 16 bits."""
    narrow = device == "cuda" and dtype != torch.float32
    return WINOGRAD_EPSILONS * torch.finfo(dtype).eps if narrow else WINOGRAD_FLOAT32


def convolution(operation, x, w, bias=None, *, winograd=0, flip=False, **parameters):
    """`winograd` is a `winograd_unit` if that algorithm may run."""
    define, x, w = _DEFINITIONS[operation], exact(x).value, exact(w).value
    spatial = tuple(range(2, w.ndim))
    unbatched = x.ndim < w.ndim
    x, w = x[None] if unbatched else x, w.flip(spatial) if flip else w

    value = define(x, w, **parameters)
    terms = w.numel() // value.shape[1]
    error = (terms + 1) * STEP * define(x.abs(), w.abs(), **parameters)
    if winograd:
        peaks, norms = x.square().amax(spatial, True), w.square().sum(spatial, True)
        error += winograd * define(peaks, norms, groups=parameters.get("groups", 1)).sqrt()
    y = Bounded(value[0], error[0]) if unbatched else Bounded(value, error)
    return y if bias is None else y + exact(bias).value.view(-1, *[1] * len(spatial))
