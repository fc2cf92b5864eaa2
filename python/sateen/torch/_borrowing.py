"""A GPU's parameters as packed weights in the same memory, which a kernel may read early."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

import sateen as st
from sateen import _core
from sateen._arrays.torch_adapter import ADAPTER
from sateen.torch._changes import address

# Borrowing counts as a write to the weight, so all graphs share one for as long as it stays put.
_BORROWED: Any = WeakIdKeyDictionary()


def borrowed(weight: torch.Tensor) -> st.PackedWeight | None:
    """None if `weight` is no parameter, or is not laid out as a packed weight."""
    if not isinstance(weight, torch.nn.Parameter):
        return None
    place = address(weight), weight.shape, weight.stride(), weight.dtype
    known: tuple[object, st.PackedWeight | None] | None = _BORROWED.get(weight)
    if known is None or known[0] != place:
        packed = borrow(weight.detach())
        # Memory that was shared copy-on-write has moved by now.
        known = _BORROWED[weight] = (address(weight), *place[1:]), packed
    return known[1]


def borrow(weight: torch.Tensor) -> st.PackedWeight | None:
    """The matrix itself as a packed weight, if its rows are laid out as one's. Keep it alive.

    A kernel reads it before its predecessor on the stream has ended, which must not write to it.
    """
    handle = _core.borrow(ADAPTER.view(weight, "optimize", "a weight")) if weight.is_cuda else None
    return None if handle is None else _Borrowed(weight, handle)


class _Borrowed(st.PackedWeight):
    __slots__ = ()

    def __init__(self, weight: torch.Tensor, handle: _core.Packed) -> None:
        gpu = weight.get_device()
        self._hold(handle, ADAPTER, gpu, ADAPTER.stream(gpu))
        self._channels_last = False
        self._dtype, self._device = weight.dtype, weight.device
