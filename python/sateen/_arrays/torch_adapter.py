"""PyTorch tensors. A warm GPU call takes a few microseconds, so each step is the cheapest known."""

import functools
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from sateen import _core
from sateen._arrays.adapter import Adapter, Array, unsupported_type


def version_error(missing: Exception) -> ImportError:
    """The error for a PyTorch that lacks one of the private parts that Sateen uses."""
    return ImportError(
        f"Sateen does not work with PyTorch {torch.__version__}, which lacks a part that it needs "
        f"({missing}); it is tested with 2.11 and 2.16"
    )


# These are not in sateen.torch._private, whose import of torch.compile would delay a first call.
try:
    _is_jit_tracing, _dispatch_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
    _dispatch_mode, _PROXY = torch._C._get_dispatch_mode, torch._C._TorchDispatchModeKey.PROXY
    # These two are read in each call, and only checked here.
    _ = forward_ad._current_level, torch.version.cuda and torch._C._cuda_getCurrentRawStream
except AttributeError as missing:
    raise version_error(missing) from missing


def needs_gradient(tensor: torch.Tensor) -> bool:
    """Whether autograd follows the tensor, in reverse or in forward mode."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    unpack: Any = forward_ad.unpack_dual
    return forward_ad._current_level >= 0 and unpack(tensor).tangent is not None


def _is_in_make_fx() -> bool:
    return _dispatch_mode(_PROXY) is not None


def gradient_error(operation: str, name: str) -> ValueError:
    """The error for a tensor that needs a gradient."""
    return ValueError(
        f"{operation}: {name} requires a gradient, which Sateen does not compute; call it under "
        "torch.no_grad() or torch.inference_mode(), or pass the tensor's .detach()"
    )


def _diagnose(tensor: torch.Tensor, error: Exception, operation: str, name: str) -> Exception:
    """Says why a tensor could not be described, which spares good tensors these checks."""
    if tensor.is_nested:
        return TypeError(f"{operation}: {name} is a nested tensor; pad it, or pass its .values()")
    if tensor.layout != torch.strided:
        return TypeError(f"{operation}: {name} has layout {tensor.layout}; pass its .to_dense()")
    if tensor.device.type not in ("cpu", "cuda"):
        return ValueError(f"{operation}: {name} is on {tensor.device}; move it to cpu or cuda")
    if str(tensor.dtype).removeprefix("torch.") not in _core.DType.__members__:
        return unsupported_type(tensor.dtype, operation, name)
    return ValueError(f"{operation}: {name} cannot be used: {error}")


@functools.lru_cache(maxsize=1024)
def _permuted_strides(shape: tuple[int, ...], innermost: int) -> tuple[int, ...]:
    strides = [1] * len(shape)
    extent = shape[innermost]
    for axis in reversed(range(len(shape))):
        if axis != innermost:
            strides[axis] = extent
            extent *= shape[axis]
    return tuple(strides)


class _TorchAdapter(Adapter):
    framework = "PyTorch"
    devices = ("cpu", "cuda")

    def any_view(self, array: Array, operation: str, name: str) -> _core.View:
        if needs_gradient(array):
            raise gradient_error(operation, name)
        # A tracer would record the result's allocation, and nothing that fills it.
        if _is_jit_tracing() or (_dispatch_modes() and _is_in_make_fx()):
            raise TypeError(
                f"{operation}: {name} is being traced by torch.jit.trace or make_fx, which cannot "
                "record this call; import sateen.torch and use the operators in torch.ops.sateen"
            )
        if array.is_neg():
            raise ValueError(
                f"{operation}: {name} is a lazily negated view; pass its .resolve_neg()"
            )
        try:
            return _core.from_dlpack(to_dlpack(array))
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise _diagnose(array, error, operation, name) from None

    def empty(self, like: Array, shape: tuple[int, ...], dtype: str | None) -> Array:
        # PyTorch parses the shape faster as a keyword than as a positional tuple.
        if dtype is None:
            return like.new_empty(size=shape)
        return like.new_empty(size=shape, dtype=getattr(torch, dtype))

    def empty_permuted(
        self, like: Array, shape: tuple[int, ...], dtype: str | None, axis: int
    ) -> Array:
        strides = _permuted_strides(shape, axis)
        if dtype is None:
            return like.new_empty_strided(shape, strides)
        return like.new_empty_strided(shape, strides, dtype=getattr(torch, dtype))

    def prototype(self, dtype: str, gpu: int | None) -> Array:
        device = "cpu" if gpu is None else f"cuda:{gpu}"
        return torch.empty(0, dtype=getattr(torch, dtype), device=device)

    def is_plain(self, cls: Any) -> bool:
        # Fake, distributed and quantised tensors override this, and keep their values elsewhere.
        return cls.__torch_dispatch__ is torch.Tensor.__torch_dispatch__

    def scalar(self, array: Array, operation: str, name: str) -> float | None:
        if array.ndim != 0 or not array.is_cpu or array.is_complex():
            return None
        if needs_gradient(array):
            raise gradient_error(operation, name)
        return float(array.item())

    def mark_written(self, array: Array) -> None:
        increment_version(array)

    def current_gpu(self) -> int:
        return torch.cuda.current_device()

    def stream(self, gpu: int) -> int:
        # torch.cuda.current_stream builds a Stream object, which takes microseconds.
        return torch._C._cuda_getCurrentRawStream(gpu)

    def allocate(self, nbytes: int, gpu: int) -> tuple[Any, int]:
        block = torch.empty(nbytes, dtype=torch.uint8, device=torch.device("cuda", gpu))
        return block, block.data_ptr()

    def record_stream(self, block: Any, gpu: int) -> None:
        block.record_stream(torch.cuda.current_stream(gpu))


ADAPTER = _TorchAdapter()
