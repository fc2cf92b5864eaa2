"""The linear layer."""

from typing import Any, TypeAlias, overload

from sateen import _core
from sateen._arrays import Array
from sateen._call import ArrayT, Call, DTypeLike
from sateen._epilogue import Epilogue, OneResult, SeveralResults, SparseResult
from sateen._quantized_tensor import QuantizedTensor
from sateen._sparse_tensor import SparseTensor
from sateen._weight import PackedWeight

Weight: TypeAlias = Array | PackedWeight | SparseTensor | QuantizedTensor


@overload
def linear(
    x: Array | SparseTensor,
    w: Weight,
    bias: Array | None = None,
    *,
    epilogue: SparseResult,
    out: SparseTensor | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> SparseTensor: ...
@overload
def linear(
    x: SparseTensor,
    w: Array | PackedWeight,
    bias: Array | None = None,
    *,
    epilogue: Epilogue | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> Any: ...
@overload
def linear(
    x: ArrayT,
    w: Weight,
    bias: Array | None = None,
    *,
    epilogue: OneResult | None = None,
    out: ArrayT | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> ArrayT: ...
@overload
def linear(
    x: ArrayT,
    w: Weight,
    bias: Array | None = None,
    *,
    epilogue: SeveralResults,
    out: tuple[ArrayT | None, ...] | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> tuple[ArrayT, ...]: ...
def linear(
    x: Array,
    w: Weight,
    bias: Array | None = None,
    *,
    epilogue: Epilogue | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> Any:
    """Computes `epilogue(x @ w.T + bias)`, in float32 and rounded once.

    Args:
        x: A NumPy, PyTorch or CuPy array of shape [..., K], with any strides, or a `SparseTensor`.
        w: An array of shape [N, K] and of x's type, or the result of `pack`. If x is dense, also
            a `SparseTensor` of its type, or any `QuantizedTensor`.
        bias: An array of shape [N].
        epilogue: Work that runs inside the kernel: `lambda y: st.gelu(y) * c`. It may return a
            tuple of results.
        out: Where to write: an array, or a tuple with an array or None for each result. It may be
            the very same view as an operand of the epilogue, and overlaps no other input.
        out_dtype: The type of every result, or a tuple with a type or None for each. By default
            float32 for a reduction, and x's type otherwise.
        config: One of `explain`'s candidates, in place of the planner's choice.

    Returns:
        `out`, or a new contiguous array of x's kind and on its device; a tuple of them if the
        epilogue returns a tuple. A result of `sparsify` is a `SparseTensor`. The product has shape
        [..., N]. GPU work is queued on the framework's current stream and not waited for.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
        DeviceError: The GPU, its driver or NVRTC is missing or has failed.
    """
    return bind_linear(x, w, bias, epilogue, out, out_dtype, config).run(_core.linear)


def bind_linear(
    x: Array,
    w: Weight,
    bias: Array | None,
    epilogue: Epilogue | None,
    out: Array | None,
    out_dtype: DTypeLike | None,
    config: str | None,
) -> Call:
    """Prepares `linear`'s arguments for running or for explaining."""
    call = Call("linear", "x", x)
    weight = call.weight("w", w)
    inputs = (call.first, weight, None if bias is None else call.view("bias", bias))
    call.bind(inputs, _core.linear_shape(call.first, weight), epilogue, out, out_dtype, config)
    return call
