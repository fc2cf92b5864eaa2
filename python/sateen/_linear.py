"""The linear layer."""

from typing import TypeVar

from sateen import _core
from sateen._arrays import Array
from sateen._call import Call, DTypeLike
from sateen._expr import Epilogue
from sateen._weight import PackedWeight

ArrayT = TypeVar("ArrayT")


def linear(
    x: ArrayT,
    w: Array | PackedWeight,
    bias: Array | None = None,
    *,
    epilogue: Epilogue | None = None,
    out: ArrayT | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> ArrayT:
    """Computes `epilogue(x @ w.T + bias)`, in float32 and rounded once.

    Args:
        x: A NumPy, PyTorch or CuPy array of shape [..., K], with any strides.
        w: An array of shape [N, K] and of x's type, or the result of `pack`.
        bias: An array of shape [N].
        epilogue: Element-wise work that runs inside the kernel: `lambda y: st.gelu(y) * c`.
        out: Where to write. It may be the very same view as an operand of the epilogue, and
            overlaps no other input.
        out_dtype: The result's type; by default x's.
        config: One of `explain`'s candidates, in place of the planner's choice.

    Returns:
        `out`, or a new contiguous array of shape [..., N], of x's kind and on its device. GPU work
        is queued on the framework's current stream and not waited for.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
        DeviceError: The GPU, its driver or NVRTC is missing or has failed.
    """
    result: ArrayT = bind_linear(x, w, bias, epilogue, out, out_dtype, config).run(_core.linear)
    return result


def bind_linear(
    x: Array,
    w: Array | PackedWeight,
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
