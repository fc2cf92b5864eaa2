"""Normalisation over the last axis."""

from typing import Any, overload

from sateen import _core
from sateen._arrays import Array
from sateen._call import ArrayT, Call, DTypeLike
from sateen._epilogue import Epilogue, OneResult, SeveralResults, SparseResult
from sateen._sparse_tensor import SparseTensor


@overload
def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    epilogue: SparseResult,
    out: SparseTensor | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> SparseTensor: ...
@overload
def layer_norm(
    x: ArrayT,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    epilogue: OneResult | None = None,
    out: ArrayT | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> ArrayT: ...
@overload
def layer_norm(
    x: ArrayT,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    epilogue: SeveralResults,
    out: tuple[ArrayT | None, ...] | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> tuple[ArrayT, ...]: ...
def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    epilogue: Epilogue | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> Any:
    """Computes `epilogue((x - mean) / sqrt(variance + eps) * weight + bias)` over the last axis.

    Args:
        x: A NumPy, PyTorch or CuPy array of shape [..., N], with any strides.
        weight, bias: Arrays of shape [N], of any of the three types.
        eps: Finite, and not negative.
        epilogue, out, out_dtype, config: As for `linear`. `out` may be the very same view as x.

    Returns:
        `out`, or a new contiguous array of x's kind and on its device; a tuple of them if the
        epilogue returns a tuple. All is computed in float32 and rounded once. GPU work is queued on
        the framework's current stream and not waited for.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
        DeviceError: The GPU, its driver or NVRTC is missing or has failed.
    """
    call = bind_layer_norm(x, weight, bias, eps, epilogue, out, out_dtype, config)
    return call.run(_core.layer_norm)


@overload
def rms_norm(
    x: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    epilogue: SparseResult,
    out: SparseTensor | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> SparseTensor: ...
@overload
def rms_norm(
    x: ArrayT,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    epilogue: OneResult | None = None,
    out: ArrayT | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> ArrayT: ...
@overload
def rms_norm(
    x: ArrayT,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    epilogue: SeveralResults,
    out: tuple[ArrayT | None, ...] | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> tuple[ArrayT, ...]: ...
def rms_norm(
    x: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    epilogue: Epilogue | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> Any:
    """Computes `epilogue(x / sqrt(mean(x * x) + eps) * weight)` over the last axis.

    The arguments, the result and the errors are as for `layer_norm`.
    """
    return bind_rms_norm(x, weight, eps, epilogue, out, out_dtype, config).run(_core.rms_norm)


def bind_layer_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    epilogue: Epilogue | None,
    out: Array | None,
    out_dtype: DTypeLike | None,
    config: str | None,
) -> Call:
    """Prepares `layer_norm`'s arguments for running or for explaining."""
    call = Call("layer_norm", "x", x)
    rows = call.dense_first("x")
    inputs = (
        rows,
        None if weight is None else call.view("weight", weight),
        None if bias is None else call.view("bias", bias),
        call.number("eps", eps),
    )
    call.bind(inputs, rows.shape, epilogue, out, out_dtype, config)
    return call


def bind_rms_norm(
    x: Array,
    weight: Array | None,
    eps: float,
    epilogue: Epilogue | None,
    out: Array | None,
    out_dtype: DTypeLike | None,
    config: str | None,
) -> Call:
    """Prepares `rms_norm`'s arguments for running or for explaining."""
    call = Call("rms_norm", "x", x)
    rows = call.dense_first("x")
    inputs = (
        rows,
        None if weight is None else call.view("weight", weight),
        call.number("eps", eps),
    )
    call.bind(inputs, rows.shape, epilogue, out, out_dtype, config)
    return call
