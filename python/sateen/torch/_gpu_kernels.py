"""What the rewrite asks of the GPU beyond the public operations."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from sateen import _core
from sateen._arrays.torch_adapter import ADAPTER
from sateen._weight import PackedWeight
from sateen.torch._handover import empty_feature_major
from sateen.torch._nodes import FLOATS


def normalize(
    x: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    eps: float,
    *,
    centred: bool,
    feature_major: bool,
) -> torch.Tensor:
    """LayerNorm over the last axis, or RMSNorm if not `centred`. All tensors have one type.

    The result is contiguous. `feature_major` asks for that layout instead, where a kernel has it.
    """
    if x.is_cuda and x.dtype in FLOATS and x.numel() > 0:
        rows = _view(x.reshape(-1, x.shape[-1]))
        vectors = [None if each is None else _view(each) for each in (weight, bias)]
        stream = ADAPTER.stream(x.get_device())
        for turned in (True, False) if feature_major else (False,):
            out = (
                empty_feature_major(x.shape, x.dtype, x.device) if turned else x.new_empty(x.shape)
            )
            to = _view(out.view(-1, x.shape[-1]))
            if _core.normalize(rows, to, vectors[0], vectors[1], eps, centred, stream):
                return out
    if centred:
        return F.layer_norm(x, x.shape[-1:], weight, bias, eps).contiguous()
    y = F.rms_norm(x, x.shape[-1:], weight, eps).contiguous()
    return y if bias is None else y + bias


def borrow(weight: torch.Tensor) -> PackedWeight | None:
    """The matrix itself as a packed weight, if its rows are laid out as one's. Keep it alive.

    A kernel reads it before its predecessor on the stream has ended, which must not write to it.
    """
    handle = _core.borrow(_view(weight)) if weight.is_cuda else None
    return None if handle is None else _Borrowed(weight, handle)


class _Borrowed(PackedWeight):
    __slots__ = ()

    def __init__(self, weight: torch.Tensor, handle: _core.Packed) -> None:
        gpu = weight.get_device()
        self._hold(handle, ADAPTER, gpu, ADAPTER.stream(gpu))
        self._channels_last = False
        self._dtype, self._device = weight.dtype, weight.device


def _view(tensor: torch.Tensor) -> _core.View:
    return ADAPTER.view(tensor, "optimize", "a tensor")
