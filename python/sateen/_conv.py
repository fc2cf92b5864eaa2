"""Convolutions."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, overload

from sateen import _core
from sateen._arrays import Array
from sateen._call import ArrayT, DTypeLike
from sateen._conv_call import CONV1D, CONV2D, CONV_TRANSPOSE2D, Filter
from sateen._epilogue import Epilogue, OneResult, SeveralResults

Steps: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]] | str
Algorithm: TypeAlias = Literal["auto", "gemm", "winograd"]


class _Keywords(TypedDict, total=False):
    stride: Steps
    padding: Padding
    dilation: Steps
    groups: int
    flip: bool
    algorithm: Algorithm
    out: Any
    out_dtype: DTypeLike | None
    config: str | None


class _Forward(_Keywords, total=False):
    input_dilation: Steps


class _Transposed(_Keywords, total=False):
    output_padding: Steps


@overload
def conv2d(
    x: ArrayT,
    w: Filter,
    bias: Array | None = None,
    *,
    epilogue: OneResult | None = None,
    **keywords: Unpack[_Forward],
) -> ArrayT: ...
@overload
def conv2d(
    x: ArrayT,
    w: Filter,
    bias: Array | None = None,
    *,
    epilogue: SeveralResults,
    **keywords: Unpack[_Forward],
) -> tuple[ArrayT, ...]: ...
def conv2d(
    x: Array,
    w: Filter,
    bias: Array | None = None,
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    input_dilation: Steps = 1,
    flip: bool = False,
    algorithm: Algorithm = "auto",
    epilogue: Epilogue | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> Any:
    """Computes `epilogue(conv(x, w) + bias)` as PyTorch defines it, in float32 and rounded once.

    Args:
        x: A NumPy, PyTorch or CuPy array of shape [N, C, H, W] or [C, H, W], with any strides.
        w: An array of shape [K, C / groups, R, S] and of x's type, or the result of `pack`.
        bias: An array of shape [K].
        stride, dilation: An integer, or (height, width).
        padding: Zeros around x: an integer, (height, width), ((top, bottom), (left, right)),
            "valid" for none, or "same" for ceil(size / stride) results, with any odd zero after.
        groups: How many independent convolutions the channels are divided among.
        input_dilation: Spreads x's elements this far apart, with zeros between, before padding.
        flip: Whether to reverse the filter along both axes.
        algorithm: "gemm" adds up every product directly. "winograd" rounds more, and needs a 3x3
            filter whose stride and dilations are 1. "auto" leaves the choice to the planner.
        epilogue, out, out_dtype, config: As for `linear`, but without `chunk` and `sparsify`.

    Returns:
        `out`, or a new array of x's kind and on its device, channels-last if x is and otherwise
        contiguous; a tuple of them if the epilogue returns a tuple. The product has shape
        [N, K, OH, OW], without N if x is. GPU work is queued on the current stream.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
        DeviceError: The GPU, its driver or NVRTC is missing or has failed.
    """
    parameters = (stride, padding, dilation, groups, input_dilation, flip, algorithm)
    call = CONV2D.bind(x, w, bias, parameters, epilogue, out, out_dtype, config)
    return call.run(_core.conv2d)


@overload
def conv1d(
    x: ArrayT,
    w: Filter,
    bias: Array | None = None,
    *,
    epilogue: OneResult | None = None,
    **keywords: Unpack[_Forward],
) -> ArrayT: ...
@overload
def conv1d(
    x: ArrayT,
    w: Filter,
    bias: Array | None = None,
    *,
    epilogue: SeveralResults,
    **keywords: Unpack[_Forward],
) -> tuple[ArrayT, ...]: ...
def conv1d(
    x: Array,
    w: Filter,
    bias: Array | None = None,
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    input_dilation: Steps = 1,
    flip: bool = False,
    algorithm: Algorithm = "auto",
    epilogue: Epilogue | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> Any:
    """The same as `conv2d` for x of shape [N, C, L] or [C, L], and w of shape [K, C / groups, S].

    `padding` is an integer, (left, right), "same" or "valid".
    """
    parameters = (stride, padding, dilation, groups, input_dilation, flip, algorithm)
    call = CONV1D.bind(x, w, bias, parameters, epilogue, out, out_dtype, config)
    return call.run(_core.conv1d)


@overload
def conv_transpose2d(
    x: ArrayT,
    w: Filter,
    bias: Array | None = None,
    *,
    epilogue: OneResult | None = None,
    **keywords: Unpack[_Transposed],
) -> ArrayT: ...
@overload
def conv_transpose2d(
    x: ArrayT,
    w: Filter,
    bias: Array | None = None,
    *,
    epilogue: SeveralResults,
    **keywords: Unpack[_Transposed],
) -> tuple[ArrayT, ...]: ...
def conv_transpose2d(
    x: Array,
    w: Filter,
    bias: Array | None = None,
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    output_padding: Steps = 0,
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = False,
    algorithm: Algorithm = "auto",
    epilogue: Epilogue | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> Any:
    """The transpose of `conv2d` as PyTorch defines it, for w of shape [C, K / groups, R, S].

    `padding` is taken off the result and cannot be "same". `output_padding`, which is less than the
    stride or the dilation, is added at the bottom and on the right. The rest is as for `conv2d`.
    """
    parameters = (stride, padding, output_padding, dilation, groups, flip, algorithm)
    call = CONV_TRANSPOSE2D.bind(x, w, bias, parameters, epilogue, out, out_dtype, config)
    return call.run(_core.conv_transpose2d)
