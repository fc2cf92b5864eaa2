"""The broadcasting matrix product."""

from typing import Any, overload

from sateen import _core
from sateen._arrays import Array
from sateen._call import ArrayT, Call, DTypeLike
from sateen._epilogue import Epilogue, OneResult, SeveralResults, SparseResult
from sateen._sparse_tensor import SparseTensor


@overload
def matmul(
    a: Array,
    b: Array,
    *,
    epilogue: SparseResult,
    out: SparseTensor | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> SparseTensor: ...
@overload
def matmul(
    a: ArrayT,
    b: Array,
    *,
    epilogue: OneResult | None = None,
    out: ArrayT | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> ArrayT: ...
@overload
def matmul(
    a: ArrayT,
    b: Array,
    *,
    epilogue: SeveralResults,
    out: tuple[ArrayT | None, ...] | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> tuple[ArrayT, ...]: ...
def matmul(
    a: Array,
    b: Array,
    *,
    epilogue: Epilogue | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> Any:
    """Computes `epilogue(a @ b)` by numpy.matmul's rules, in float32 and rounded once.

    Args:
        a: A NumPy, PyTorch or CuPy array of shape [..., M, K] or [K], with any strides.
        b: An array of shape [..., K, N] or [K] and of a's type. The axes before the last two
            broadcast against a's, and neither array is expanded.
        epilogue, out, out_dtype, config: As for `linear`.

    Returns:
        `out`, or a new contiguous array of a's kind and on its device; a tuple of them if the
        epilogue returns a tuple. The product has shape [..., M, N], less the axis that a vector
        lacks. GPU work is queued on the framework's current stream and not waited for.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
        DeviceError: The GPU, its driver or NVRTC is missing or has failed.
    """
    return bind_matmul(a, b, epilogue, out, out_dtype, config).run(_core.matmul)


def bind_matmul(
    a: Array,
    b: Array,
    epilogue: Epilogue | None,
    out: Array | None,
    out_dtype: DTypeLike | None,
    config: str | None,
) -> Call:
    """Prepares `matmul`'s arguments for running or for explaining."""
    call = Call("matmul", "a", a)
    if not isinstance(call.first, _core.View):
        raise TypeError("matmul: a has type SparseTensor; use linear, or pass its .to_dense()")
    inputs = (call.first, call.view("b", b))
    call.bind(inputs, _core.matmul_shape(*inputs), epilogue, out, out_dtype, config)
    return call
