"""Scaled dot-product attention."""

from typing import Any, overload

from sateen import _core
from sateen._arrays import Array
from sateen._call import ArrayT, Call, DTypeLike
from sateen._epilogue import Epilogue, OneResult, SeveralResults, SparseResult
from sateen._sparse_tensor import SparseTensor


@overload
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Array | None = None,
    causal: bool = False,
    key_lengths: Array | None = None,
    scale: float | None = None,
    epilogue: SparseResult,
    out: SparseTensor | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> SparseTensor: ...
@overload
def attention(
    q: ArrayT,
    k: Array,
    v: Array,
    *,
    mask: Array | None = None,
    causal: bool = False,
    key_lengths: Array | None = None,
    scale: float | None = None,
    epilogue: OneResult | None = None,
    out: ArrayT | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> ArrayT: ...
@overload
def attention(
    q: ArrayT,
    k: Array,
    v: Array,
    *,
    mask: Array | None = None,
    causal: bool = False,
    key_lengths: Array | None = None,
    scale: float | None = None,
    epilogue: SeveralResults,
    out: tuple[ArrayT | None, ...] | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> tuple[ArrayT, ...]: ...
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Array | None = None,
    causal: bool = False,
    key_lengths: Array | None = None,
    scale: float | None = None,
    epilogue: Epilogue | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    config: str | None = None,
) -> Any:
    """Computes `epilogue(softmax(scale * q @ k.T + mask) @ v)`. The scores are never stored.

    Args:
        q: A NumPy, PyTorch or CuPy array of shape [..., heads, queries, features], with any
            strides. A head has 1 to 256 features.
        k: [..., key heads, keys, features], of q's type. The key heads divide the heads, and
            consecutive heads share one. The axes before the heads broadcast.
        v: [..., key heads, keys, value features], of q's type.
        mask: Broadcasts to [..., heads, queries, keys]. A boolean one hides the keys where it is
            false, and a floating-point one is added to the scaled scores.
        causal: The last query sees the last valid key, and each earlier query one key fewer.
        key_lengths: An int32 array on q's device that broadcasts to the axes before the heads.
            Only that many keys are valid, and later ones are never read. A length is clamped to
            between 0 and the keys.
        scale: By default 1 / sqrt(features).
        epilogue, out, out_dtype, config: As for `linear`.

    Returns:
        `out`, or a new contiguous array of q's kind and on its device; a tuple of them if the
        epilogue returns a tuple. The epilogue sees [..., heads, queries, value features], with
        zeros for a query that sees no key. GPU work is queued on the framework's current stream
        and not waited for.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
        DeviceError: The GPU, its driver or NVRTC is missing or has failed.
    """
    call = bind_attention(
        q, k, v, mask, causal, key_lengths, scale, epilogue, out, out_dtype, config
    )
    return call.run(_core.attention)


def bind_attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    causal: bool,
    key_lengths: Array | None,
    scale: float | None,
    epilogue: Epilogue | None,
    out: Array | None,
    out_dtype: DTypeLike | None,
    config: str | None,
) -> Call:
    """Prepares `attention`'s arguments for running or for explaining."""
    call = Call("attention", "q", q)
    if not isinstance(causal, bool):
        raise TypeError(f"attention: causal is {causal!r}; pass True or False")
    queries, keys, values = call.dense_first("q"), call.view("k", k), call.view("v", v)
    inputs = (
        queries,
        keys,
        values,
        None if mask is None else call.view("mask", mask),
        causal,
        None if key_lengths is None else call.view("key_lengths", key_lengths, int32=True),
        None if scale is None else call.number("scale", scale),
    )
    shape = _core.attention_shape(queries.shape, keys.shape, values.shape)
    call.bind(inputs, shape, epilogue, out, out_dtype, config)
    return call
